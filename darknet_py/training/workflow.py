"""`train`: the loop over a run's iterations, and the records that it reports."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from ..errors import (
    Size,
    checked_call,
    checked_callback,
    checked_fraction,
    checked_size,
    checked_switch,
    checked_whole,
    import_extra,
)
from ..formats.files import PathLike, checked_path
from ..kernels import MAX_THREADS
from .interrupts import defer_interrupt
from .settings import TrainingSettings

if TYPE_CHECKING:
    from .run import TrainingRun

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingProgress:
    """The state of a run after one of its iterations."""

    iteration: int  # counts from 1, and goes on counting when a run resumes
    max_batches: int
    loss: float
    average_loss: float
    learning_rate: float
    pictures_seen: int
    seconds: float  # that this iteration took
    seconds_left: float


@dataclass(frozen=True)
class TrainingResult:
    """A finished run. `cfg` and `weights` are the arguments for `Detector`, `evaluate` and `quantize`."""

    data: Path
    cfg: Path  # the run's own copy, which has the size that it trained at; the class names are beside it
    weights: Path  # those with the best mAP if the run measured it, or else the final ones
    final_weights: Path
    backup: Path  # the folder that holds the run's files
    chart: Path
    iterations: int
    average_loss: float
    best_map: float | None
    best_iteration: int | None
    seed: int
    dialect: str
    dialect_inferred: bool  # If this is False, pass `dialect` on to whatever loads the weights.
    device: str
    rank: int  # of this process under torchrun, or else 0
    losses: list[tuple[int, float]] = field(repr=False)  # iterations, each with its average loss
    maps: list[tuple[int, float]] = field(repr=False)  # iterations, each with its mAP


@checked_call
def train(
    data: PathLike,
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    map: bool = False,
    mAP_epochs: int | None = None,
    iou_thresh: float = 0.5,
    clear: bool = False,
    seed: int | None = None,
    dialect: str = "auto",
    threads: int | None = None,
    size: Size | None = None,
    device: str | None = None,
    half: bool = False,
    on_progress: Callable[[TrainingProgress], object] | None = None,
    on_map: Callable[[int, float], object] | None = None,
) -> TrainingResult:
    """Train a detector on the pictures that `train` in `data` lists, as `darknet detector train` does.

    Weights and a chart go to the `backup` folder in `data`. A KeyboardInterrupt, or an exception from a
    callback, saves the run and is then raised again. The same call then resumes the run.

    map          measure mAP on `valid` as the run goes, and keep the best weights
    mAP_epochs   epochs between measurements; by default 4, and at least 100 iterations
    iou_thresh   the overlap that a match exceeds, for mAP
    clear        count iterations from 0, whatever `weights` have been through
    seed         repeats a run on a CPU; by default each run has another
    dialect      "pjreddie", "alexeyab" or "auto": the program that the weights are for
    threads      by default, as many as torch uses
    size         (width, height), in place of the cfg's
    device       "cuda[:N]", "mps" or "cpu"; by default cuda if there is one, or else cpu
    half         compute in bfloat16; the weights stay float32
    on_progress  is called after each iteration, with a TrainingProgress
    on_map       is called after each measurement, with the iteration and its mAP

    Under torchrun, only the process of rank 0 calls the callbacks.
    """
    checked_path(data)
    checked_path(cfg)
    settings = TrainingSettings(
        measures_map=checked_switch("map", map),
        map_epochs=None if mAP_epochs is None else checked_whole("mAP_epochs", mAP_epochs, 1),
        iou_thresh=checked_fraction("iou_thresh", iou_thresh),
        clear=checked_switch("clear", clear),
        seed=None if seed is None else checked_whole("seed", seed, 0),
        dialect=dialect,
        threads=None if threads is None else checked_whole("threads", threads, 1, MAX_THREADS),
        size=checked_size(size),
        device=None if device is None else str(device),
        half=checked_switch("half", half),
    )
    report_progress = checked_callback("on_progress", on_progress)
    report_map = checked_callback("on_map", on_map)
    import_extra("torch", "train")
    import_extra("matplotlib", "train")
    from .run import DivergedError, open_run

    with open_run(data, cfg, weights, settings) as run:
        log.info("seed: %d\nchart: %s", run.history.seed, run.backup.chart)
        try:
            _iterate(run, report_progress, report_map)
        except DivergedError:
            raise
        except KeyboardInterrupt:
            _save_after_stop(run)  # A user who interrupts a second time does not want to wait for this.
            raise
        except BaseException:
            with defer_interrupt():
                _save_after_stop(run)
            raise
        # The other processes wait here for the files, and only the main process has the whole history.
        result = run.processes.broadcast(_make_result(run, settings) if run.processes.is_main else None)
        assert result is not None
        return replace(result, rank=run.processes.rank, device=str(run.processes.device))


def _iterate(
    run: "TrainingRun",
    report_progress: Callable[[TrainingProgress], object],
    report_map: Callable[[int, float], object],
) -> None:
    schedule = run.schedule
    first_iteration = run.iteration
    run_start = perf_counter()
    while not run.is_finished:
        iteration_start = perf_counter()
        loss = run.backpropagate()
        with defer_interrupt():
            run.update()
        now = perf_counter()
        mean_seconds = (now - run_start) / (run.iteration - first_iteration)
        progress = TrainingProgress(
            iteration=run.iteration,
            max_batches=schedule.max_batches,
            loss=loss,
            average_loss=run.average_loss,
            learning_rate=schedule.rate(run.iteration),
            pictures_seen=run.iteration * schedule.batch,
            seconds=now - iteration_start,
            seconds_left=mean_seconds * (schedule.max_batches - run.iteration),
        )
        if run.processes.is_main:
            report_progress(progress)
        score = run.checkpoint()
        if score is not None:
            report_map(run.iteration, score)


def _save_after_stop(run: "TrainingRun") -> None:
    if run.save_last():
        outlook = "the run is finished" if run.is_finished else "the same command goes on"
        log.info("iteration %d is saved in %s; %s", run.iteration, run.backup.last, outlook)


def _make_result(run: "TrainingRun", settings: TrainingSettings) -> TrainingResult:
    best_iteration, best_map = run.history.best if settings.measures_map else (None, None)
    return TrainingResult(
        data=run.data.path,
        cfg=run.backup.cfg,
        weights=run.backup.best if settings.measures_map else run.backup.final,
        final_weights=run.backup.final,
        backup=run.backup.folder,
        chart=run.backup.chart,
        iterations=run.iteration,
        average_loss=run.average_loss,
        best_map=best_map,
        best_iteration=best_iteration,
        seed=run.history.seed,
        dialect=run.model.dialect.name,
        dialect_inferred=run.model.dialect_inferred,
        device=str(run.processes.device),
        rank=run.processes.rank,
        losses=run.history.losses,
        maps=run.history.maps,
    )
