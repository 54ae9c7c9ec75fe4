"""A picture of precision-recall curves. It needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DarknetError, import_extra
from ..formats.files import PathLike, atomic_write
from .average_precision import Curve

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_MOST_NAMED = 10  # matplotlib has this many colours; the other curves are grey


def check_plot(path: PathLike) -> None:
    """Raise now whatever would stop `plot_curves` after a long run."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise DarknetError(f"cannot plot to {path}; end the name in .png, .svg, .pdf or .jpg")
    if not Path(path).parent.is_dir():
        raise DarknetError(f"cannot write {path}: there is no folder {Path(path).parent}")
    import_extra("matplotlib.figure", "plot")


def plot_curves(path: PathLike, report: dict[str, Any], by_class: Sequence[Curve], model: str) -> None:
    """Draw the labelled classes' curves and their mean. The commonest few get a colour and a name."""
    commonest = sorted((row for row in report["classes"] if row["truths"]), key=lambda row: -row["truths"])
    curves = {"{class_id} {name}: {ap:.1%}".format(**row): by_class[row["class_id"]] for row in commonest}
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    recalls = np.linspace(0, 1, 1001)
    precisions = [curve.at(recalls) for curve in curves.values()]
    axes.plot(recalls, np.transpose(precisions[_MOST_NAMED:] or [recalls * np.nan]), color="0.87", lw=0.6)
    lines = [axes.plot(recalls, precision, lw=1.2)[0] for precision in precisions[:_MOST_NAMED]]
    labels = list(curves)[:_MOST_NAMED]
    if len(curves) > 1:
        lines += axes.plot(recalls, np.mean(precisions, axis=0), color="black", lw=2.5)
        labels.append(f"mean of {len(curves)} labelled classes")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title("{0}: mAP@{iou_thresh:.2f} = {map:.2%}".format(model, **report), parse_math=False)
    for text in figure.legend(lines, labels, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)  # a class may have dollar signs in its name
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=120)
