import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from ..errors import Size
from . import declare
from .arguments import Files, starts_with_data
from .console import echo, log, progress, shell_line

if TYPE_CHECKING:
    from ..training.workflow import TrainingProgress, TrainingResult

_IOU_THRESH = 0.5  # the default of `detector map` too


@declare.command("DATA CFG [WEIGHTS]")
@declare.flag("-map", "Measure mAP on `valid` as it goes, and keep the best weights.")
@declare.option(
    "-mAP_epochs N",
    click.IntRange(min=1),
    "Epochs between measurements. Default: 4, and at least 100 iterations.",
    "mAP_epochs",
)
@declare.option(
    "-iou_thresh", declare.FRACTION, "Overlap that a match exceeds, for -map.", default=_IOU_THRESH
)
@declare.flag("-clear", "Count iterations from 0, whatever WEIGHTS have been through.")
@declare.option("-seed N", click.IntRange(min=0), "Repeat a run on a CPU. Default: another each time.")
@declare.dialect_option
@declare.threads_option
@declare.size_option
@declare.option("-device cuda[:N]|mps|cpu", str, "Default: cuda if there is one, or else cpu.")
@declare.gpu_option
@declare.flag("-half", "Compute in bfloat16; the weights stay float32.")
@click.option("-nogpu", is_flag=True, hidden=True)
@click.option("-gpus", hidden=True)
def command(files: Files, gpu: int | None, nogpu: bool, gpus: str | None, **flags: Any) -> None:
    """Train a detector with [yolo] heads on the labelled pictures that `train` in DATA lists.

    `darknet init` writes DATA, CFG and WEIGHTS. Weights and a chart go to the `backup` folder in DATA.
    After a stop, the same command goes on from there. A new run first moves the old one's files aside.

    Examples:
      darknet detector train run/obj.data run/obj.cfg run/start.weights -map
      torchrun --nproc-per-node 4 -m darknet_py detector train run/obj.data run/obj.cfg run/start.weights
    """
    from ..training.settings import TrainingSettings
    from ..training.workflow import run_training

    if len(files) not in (2, 3) or not starts_with_data(files):
        raise click.UsageError("give the .data file, then CFG, and WEIGHTS if there are any")
    flags["device"] = flags["device"] or _device(gpu, gpus, nogpu)
    if os.environ.get("LOCAL_RANK", "0") != "0":  # One process on each machine is enough for the log.
        log.setLevel(logging.ERROR)

    def print_map(_iteration: int, score: float) -> None:
        echo(f" mean_average_precision (mAP@{flags['iou_thresh']:0.2f}) = {score:f} ")

    settings = TrainingSettings(
        measures_map=flags.pop("map"), map_epochs=flags.pop("mAP_epochs"), refuses_finished_run=True, **flags
    )
    weights = files[2] if len(files) == 3 else None
    with _ProgressPrinter() as printer:
        result = run_training(files[0], files[1], weights, settings, printer.show, print_map)
    if result.rank == 0:
        _say_how_to_measure(result, files[0], files[1], flags["size"], flags["iou_thresh"])


class _ProgressPrinter(ExitStack):
    """Shows a bar on a terminal, and prints a line for each iteration into a file or a pipe."""

    def __init__(self) -> None:
        super().__init__()
        self._advance: Callable[..., object] | None = None
        self._prints_lines = not (sys.stdout.isatty() and sys.stderr.isatty())

    def show(self, state: "TrainingProgress") -> None:
        if self._advance is None:  # The first report says where the run starts and ends.
            bar = progress(state.max_batches, "step", initial=state.iteration - 1)
            self._advance = self.enter_context(bar)
        self._advance(note=f"loss {state.average_loss:.3f}")
        if self._prints_lines:
            # The wording is AlexeyAB's, which scripts that plot a log look for.
            echo(
                f" {state.iteration}: {state.loss:f}, {state.average_loss:f} avg loss, "
                f"{state.learning_rate:f} rate, {state.seconds:f} seconds, {state.pictures_seen} images, "
                f"{state.seconds_left / 3600:f} hours left"
            )


def _say_how_to_measure(
    result: "TrainingResult", data: str, cfg: str, size: Size | None, iou_thresh: float
) -> None:
    """The command that is shown has every flag that the run's own measurements depend on."""
    flags: list[object] = []
    if size:
        flags += ["-size", "{}x{}".format(*size)]
    if not result.dialect_inferred:
        flags += ["-dialect", result.dialect]
    if iou_thresh != _IOU_THRESH:
        flags += ["-iou_thresh", iou_thresh]
    if result.device != "cpu":
        flags += ["-device", result.device]
    line = shell_line("detector map", data, cfg, result.weights, *flags, "-report", result.backup / "report")
    if result.best_map is None:
        log.info("Trained. To see how well:\n  %s", line)
    else:
        best = f"at iteration {result.best_iteration}: {result.best_map:f}"
        log.info("Trained. mAP was best %s. To see more:\n  %s", best, line)


def _device(gpu: int | None, gpus: str | None, nogpu: bool) -> str | None:
    """Return the device that the C programs' flags ask for."""
    if gpus and not gpus.isdecimal():
        raise click.UsageError(
            "for several GPUs, leave out -gpus: torchrun --nproc-per-node N -m darknet_py ..."
        )
    if gpus:
        gpu = int(gpus)
    if nogpu:
        return "cpu"
    if gpu is None:
        return None
    if gpu < 0:
        return "cpu"
    return declare.gpu_device(gpu) or "cpu"
