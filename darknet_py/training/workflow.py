"""`train`: the loop over a run's iterations, and the records that it reports."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from ..errors import Size, checked_call, checked_callback, import_extra
from ..formats.data import DataFile
from ..formats.files import PathLike
from ..formats.pinning import pin_data_file, pin_input
from .interrupts import defer_interrupt
from .settings import TrainingSettings

if TYPE_CHECKING:
    from .run import TrainingRun

log = logging.getLogger(__name__)

_IOU_THRESH = 0.5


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
    iou_thresh: float = _IOU_THRESH,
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
    callback, saves the run and is then raised again. The same call then resumes the run. If the run has
    finished, the same call returns its record and changes no file, unless `clear` starts it again.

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

    Paths keep the meaning that they have when the call begins, and the result's paths are absolute. Under
    torchrun, only the process of rank 0 calls the callbacks.
    """
    settings = TrainingSettings(
        measures_map=map,
        map_epochs=mAP_epochs,
        iou_thresh=iou_thresh,
        clear=clear,
        seed=seed,
        dialect=dialect,
        threads=threads,
        size=size,
        device=device,
        half=half,
        refuses_finished_run=False,
    )
    report_progress = checked_callback("on_progress", on_progress)
    report_map = checked_callback("on_map", on_map)
    cfg = pin_input(cfg)
    if weights is not None:
        weights = pin_input(weights)
    data_file = pin_data_file(data, ["train", "valid", "difficult"] if settings.measures_map else ["train"])
    if not settings.measures_map:
        is_given = {
            "mAP_epochs": mAP_epochs is not None,
            "iou_thresh": settings.iou_thresh != _IOU_THRESH,
            "on_map": on_map is not None,
        }
        for name in is_given:
            if is_given[name]:
                log.warning("%s has no effect without map=True", name)
    return run_training(data_file, cfg, weights, settings, report_progress, report_map)


def run_training(
    data: PathLike | DataFile,
    cfg: PathLike,
    weights: PathLike | None,
    settings: TrainingSettings,
    report_progress: Callable[[TrainingProgress], object],
    report_map: Callable[[int, float], object],
) -> TrainingResult:
    """Do the work of `train`. The paths are used as they are given, in messages and in the result too."""
    import_extra("torch", "train")
    import_extra("matplotlib", "train")
    from .run import open_run

    with open_run(data, cfg, weights, settings) as run:
        if run.is_repeated:
            log.warning(
                "the run in %s has finished already, so this is its record; to train on, raise max_batches, "
                "or to start again, give clear=True",
                run.backup.folder,
            )
        else:
            log.info("seed: %d\nchart: %s", run.history.seed, run.backup.chart)
            with _saving_after_stop(run):
                _iterate(run, report_progress, report_map)
        # The other processes wait here for the files, and only the main process has the whole history.
        result = run.processes.broadcast(_make_result(run, settings) if run.processes.is_main else None)
        assert result is not None
        return replace(result, rank=run.processes.rank, device=str(run.processes.device))


def _iterate(
    run: "TrainingRun",
    report_progress: Callable[[TrainingProgress], object],
    report_map: Callable[[int, float], object],
) -> None:
    def checkpoint() -> None:
        score = run.checkpoint()
        if score is not None:
            report_map(run.iteration, score)

    if run.has_all_iterations:  # The run was stopped between its last iteration and its last checkpoint.
        checkpoint()
    schedule = run.schedule
    first_iteration = run.iteration
    run_start = perf_counter()
    while not run.has_all_iterations:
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
        checkpoint()


@contextmanager
def _saving_after_stop(run: "TrainingRun") -> Iterator[None]:
    from .run import DivergedError

    try:
        yield
    except DivergedError:
        raise
    except KeyboardInterrupt:
        _save_after_stop(run)  # A user who interrupts a second time does not want to wait for this.
        raise
    except BaseException:
        with defer_interrupt():
            _save_after_stop(run)
        raise


def _save_after_stop(run: "TrainingRun") -> None:
    if run.save_after_stop():
        outlook = "the run is finished" if run.history.is_finished else "the same command goes on"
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
