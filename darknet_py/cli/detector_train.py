import logging
import os
import sys
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from ..errors import import_extra
from . import declare
from .arguments import Files, starts_with_data
from .console import echo, log, progress, shell_line
from .signals import uninterrupted

if TYPE_CHECKING:
    from ..training.run import Run, Settings

_IOU_THRESH = 0.5  # the default of `detector map` too

# AlexeyAB's, which scripts that plot a log look for.
_LINE = " {}: {:f}, {:f} avg loss, {:f} rate, {:f} seconds, {} images, {:f} hours left"
_MAP_LINE = " mean_average_precision (mAP@{:0.2f}) = {:f} "


@declare.command("DATA CFG [WEIGHTS]")
@declare.flag("-map", "Measure mAP on `valid` as it goes, and keep the best weights.", "measures_map")
@declare.option(
    "-mAP_epochs N",
    click.IntRange(min=1),
    "Epochs between measurements. Default: 4, and at least 100 iterations.",
    "map_epochs",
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
    if len(files) not in (2, 3) or not starts_with_data(files):
        raise click.UsageError("give the .data file, then CFG, and WEIGHTS if there are any")
    data, cfg, weights = files[0], files[1], files[2] if files[2:] else None
    flags["device"] = flags["device"] or _device(gpu, gpus, nogpu)
    if os.environ.get("LOCAL_RANK", "0") != "0":  # one process on each machine is enough to say things
        log.setLevel(logging.ERROR)
    for module in ("torch", "matplotlib"):
        import_extra(module, "train")
    from ..training.run import DivergedError, Settings, training

    settings = Settings(**flags)
    with training(data, cfg, weights, settings) as run:
        log.info("seed: %d\nchart: %s", run.history.seed, run.backup.chart)
        try:
            _iterate(run, settings.iou_thresh)
        except DivergedError:
            raise
        except BaseException:
            with uninterrupted():
                if saved := run.save_last():
                    outlook = "the run is finished" if run.is_finished else "the same command goes on"
                    log.info("iteration %d is saved in %s; %s", run.iteration, saved, outlook)
            raise
        if run.team.leads:
            _say_how_to_measure(run, data, cfg, settings)


def _say_how_to_measure(run: "Run", data: str, cfg: str, settings: "Settings") -> None:
    """With every flag that the run's own measurements depend on."""
    flags: list[object] = []
    if settings.size:
        flags += ["-size", "{}x{}".format(*settings.size)]
    if not run.model.dialect_inferred:
        flags += ["-dialect", run.model.dialect]
    if settings.iou_thresh != _IOU_THRESH:
        flags += ["-iou_thresh", settings.iou_thresh]
    if run.team.device.type != "cpu":
        flags += ["-device", run.team.device]
    weights = run.backup.best if settings.measures_map else run.backup.final
    line = shell_line("detector map", data, cfg, weights, *flags, "-report", run.backup.folder / "report")
    if settings.measures_map:
        log.info("Trained. mAP was best at iteration %d: %f. To see more:\n  %s", *run.history.best, line)
    else:
        log.info("Trained. To see how well:\n  %s", line)


def _device(gpu: int | None, gpus: str | None, nogpu: bool) -> str | None:
    """What the C programs' flags ask for."""
    if gpus and not gpus.isdecimal():
        raise click.UsageError(
            "for several GPUs, leave out -gpus: torchrun --nproc-per-node N -m darknet_py ..."
        )
    gpu = int(gpus) if gpus else gpu
    if gpu is None or nogpu:
        return "cpu" if nogpu else None
    return (gpu >= 0 and declare.gpu_device(gpu)) or "cpu"


def _iterate(run: "Run", iou_thresh: float) -> None:
    schedule, first, started = run.schedule, run.iteration, perf_counter()
    has_lines = run.team.leads and not (
        sys.stdout.isatty() and sys.stderr.isatty()
    )  # or else the bar will do
    with progress(schedule.max_batches, "step", run.team.leads, initial=first) as advance:
        while not run.is_finished:
            before, loss = perf_counter(), run.backpropagate()
            with uninterrupted():
                run.update()
            now, done = perf_counter(), run.iteration
            advance(note=f"loss {run.average_loss:.3f}")
            if has_lines:
                hours = (now - started) / (done - first) * (schedule.max_batches - done) / 3600
                rate, seen = schedule.rate(done), done * schedule.batch
                echo(_LINE.format(done, loss, run.average_loss, rate, now - before, seen, hours))
            if (measured := run.record()) is not None:
                echo(_MAP_LINE.format(iou_thresh, measured))
