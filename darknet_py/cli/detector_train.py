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
    from ..training.run import Run

# AlexeyAB's, which scripts that plot a log look for.
_LINE = " {}: {:f}, {:f} avg loss, {:f} rate, {:f} seconds, {} images, {:f} hours left"
_MAP_LINE = " mean_average_precision (mAP@{:0.2f}) = {:f} "


@declare.command("DATA CFG [WEIGHTS]")
@declare.flag("-map", "Measure mAP on `valid` as it goes, and keep the best weights.", "measures_map")
@declare.option(
    "-mAP_epochs N", click.IntRange(min=1), "Epochs between measurements.", "map_epochs", default=4
)
@declare.option("-iou_thresh", declare.FRACTION, "Overlap that a match exceeds, for -map.", default=0.5)
@declare.flag("-clear", "Count iterations from 0, whatever WEIGHTS have been through.")
@declare.option("-seed N", click.IntRange(min=0), "Repeat a run on a CPU. Default: another each time.")
@declare.dialect_option
@declare.threads_option
@declare.size_option
@declare.option("-device cuda[:N]|mps|cpu", str, "Default: a GPU if there is one.")
@declare.gpu_option
@declare.flag("-half", "Compute in bfloat16; the weights stay float32.")
@click.option("-nogpu", is_flag=True, hidden=True)
@click.option("-gpus", hidden=True)
def command(files: Files, gpu: int | None, nogpu: bool, gpus: str | None, **flags: Any) -> None:
    """Train a detector with [yolo] heads on the labelled pictures that `train` in DATA lists.

    `darknet init` writes DATA, CFG and WEIGHTS. Weights and a chart go to the `backup` folder in DATA.
    After a stop, the same command goes on from there.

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

    with training(data, cfg, weights, Settings(**flags)) as run:
        log.info("seed: %d\nchart: %s", run.history.seed, run.backup.chart)
        try:
            _iterate(run, flags["iou_thresh"])
        except DivergedError:
            raise
        except BaseException:
            with uninterrupted():
                if saved := run.save_last():
                    log.info("iteration %d is saved in %s; the same command goes on", run.iteration, saved)
            raise
        if run.team.leads:
            trained = run.backup.weights("best" if flags["measures_map"] else "final")
            report = shell_line("detector map", data, cfg, trained, "-report", run.backup.folder / "report")
            log.info("Trained. To see how well:\n  %s", report)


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
