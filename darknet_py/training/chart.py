"""The chart of a run's loss and mAP."""

from pathlib import Path

from ..errors import import_extra
from ..formats.files import atomic_write
from .history import RunHistory


def draw_chart(path: Path, history: RunHistory, max_batches: int, title: str) -> None:
    ticker = import_extra("matplotlib.ticker", "train")
    figure = import_extra("matplotlib.figure", "train").Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="iteration", xlim=(0, max_batches), yscale="log")
    axes.set_ylabel("average loss", color="C0")
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.92")
    if history.losses:
        axes.plot(*zip(*history.losses, strict=True), color="C0")
        iteration, loss = history.losses[-1]
        title += f": loss {loss:.3g} at iteration {iteration}"
    if history.maps:
        map_axes = axes.twinx()
        map_axes.plot(*zip(*history.maps, strict=True), "o-", color="C3", markersize=4, clip_on=False)
        map_axes.set_ylim(0, 1)
        map_axes.set_ylabel("mAP", color="C3")
        map_axes.yaxis.set_major_formatter("{x:.0%}")
        iteration, score = history.best
        title += f", best mAP {score:.1%} at {iteration}"
    axes.set_title(title, parse_math=False)
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=110)
