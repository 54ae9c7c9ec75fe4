"""A training run: where it starts, its iterations, and what it saves as it goes."""

import logging
import math
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import torch

from ..backends.torch.devices import reporting_exhaustion
from ..datasets.digests import cfg_digest, data_digest, file_digest, value_digest
from ..errors import DarknetError, Size
from ..evaluation.validation import evaluate, true_boxes
from ..export.weights import new_header, save_weights
from ..formats.cfg import edited, parse_cfg
from ..formats.data import read_data
from ..formats.files import refuse_to_replace, write_bytes
from ..formats.lists import resolve
from ..formats.weights import WeightsFile
from ..layers.model import Model
from ..layers.storage import file_reader
from ..network import start_network
from .backup import Backup, backup_folder
from .batches import BatchLoader
from .cfg_keys import warn_of_unapplied_keys
from .chart import draw_chart
from .checks import check_new_run
from .history import History, write_history
from .learner import Learner
from .processes import Team, joined
from .resuming import make_way_for_new_run, make_way_for_resuming, run_to_resume
from .schedule import Schedule
from .start import open_start
from .training_set import listed_pictures, read_training_set

log = logging.getLogger(__name__)

_CHART_SECONDS, _SAVE_SECONDS = 30, 300  # on a CPU, `savelast` iterations can take hours
_PASS = "pass (more subdivisions in the cfg)"
_CHART_POINTS = 2000
_MAP_EPOCHS, _LEAST_BETWEEN_MAPS = 4, 100  # by default; the second is in iterations


@dataclass(frozen=True)
class Settings:
    """The flags of `detector train`."""

    clear: bool = False
    seed: int | None = None
    measures_map: bool = False
    map_epochs: int | None = None
    iou_thresh: float = 0.5
    dialect: str = "auto"
    size: Size | None = None
    device: str | None = None
    threads: int | None = None
    half: bool = False


class DivergedError(DarknetError):
    """The weights in memory are not worth saving."""


@contextmanager
def training(data: str, cfg: str, weights: str | None, settings: Settings) -> Iterator["Run"]:
    with (
        joined(settings.device) as team,
        reporting_exhaustion(team.device, "for training", _PASS),
        ExitStack() as cleanup,
    ):
        cleanup.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(settings.threads or threads)
        yield Run(data, cfg, weights, settings, team, cleanup)


class Run:
    """Call `backpropagate`, `update` and `record` for each iteration, until `is_finished`.

    A stop inside `update` would leave only some layers changed. Anywhere else, `save_last` may follow.
    """

    def __init__(
        self, data: str, cfg: str, weights: str | None, settings: Settings, team: Team, cleanup: ExitStack
    ) -> None:
        """Every check comes before anything in the backup folder moves."""
        self.team, self._settings, self._last_good = team, settings, weights
        self._data = read_data(data)
        self.backup = Backup(backup_folder(self._data), cfg)
        seed = team.leaders(random.randrange(1 << 31) if settings.seed is None else settings.seed)
        self.model = open_start(cfg, weights, seed, settings.dialect, settings.size)
        self.schedule = schedule = Schedule(self.model.sections[0])
        if schedule.batch % team.size:
            raise self.model.sections[0].fault(
                "batch", f"batch must be a multiple of the {team.size} processes"
            )
        self._classes = min(head.classes for head in self.model.heads)
        pictures, truths = read_training_set(self._data, self._classes)

        self.history, resumed = History("", settings.clear, seed), None
        seen = self.model.header.seen if self.model.header and not settings.clear else 0
        if team.leads:
            self.history = self._new_history(seed, data_digest(pictures, truths))
            remedy = f"give this one a copy of {self._data.path} with another `backup` folder"
            cleanup.enter_context(self.backup.locked(remedy))
            if resumed := run_to_resume(self.backup, self.history, self.model, settings.seed):
                self.history, seen = resumed, self._load_last()
            else:
                check_new_run(self.model, schedule)
        seed, self.iteration = team.leaders((self.history.seed, seen // schedule.batch))
        if self.is_finished:
            raise DarknetError(
                f"{self._last_good} has already been trained for {self.iteration} iterations, and "
                f"max_batches is {schedule.max_batches}; raise that to go on, or give -clear to count from 0"
            )

        warn_of_unapplied_keys(self.model)
        self._save_every = self._data.integer("saveweights") or (
            1000 if schedule.max_batches < 10_000 else 10_000
        )
        self._save_last_every = self._data.integer("savelast") or 100
        self._first_map, self._map_every = self._map_iterations(len(pictures))
        batches = BatchLoader(pictures, truths, self.model, schedule, seed)
        self._learner = Learner(self.model, schedule, team, settings.half)
        self.average_loss = self.history.losses[-1][1] if self.history.losses else math.nan
        self._saved, self._saved_at = self.iteration, monotonic()
        if team.leads:
            self._take_over_folder(resumed is not None)
        share = schedule.batch // team.size
        self._batches = batches.batches_after(
            self.iteration, slice(team.rank * share, (team.rank + 1) * share)
        )
        cleanup.callback(self._batches.close)

    def _new_history(self, seed: int, data: str) -> History:
        settings, model, benchmark = self._settings, self.model, None
        if settings.measures_map:  # and a fault in `valid` does not wait for the first measurement
            valid = listed_pictures(self._data, "valid")
            labelled = data_digest(valid, true_boxes(valid, self._classes))
            benchmark = value_digest((labelled, settings.iou_thresh, model.input_shape))
        start = file_digest(model.weights_path)
        cfg = cfg_digest(parse_cfg(self._cfg_as_trained(), str(model.cfg_path)))
        return History(start, settings.clear, seed, start, cfg, model.dialect.name, data, benchmark)

    def _load_last(self) -> int:
        """Returns the number of pictures that those weights have seen."""
        file = WeightsFile(self.backup.last)
        header = file.header(self.model.stored_bytes)
        self.model.bind(file_reader(self.model, file, header))
        self._last_good = str(self.backup.last)
        return header.seen

    def _map_iterations(self, pictures: int) -> tuple[int, int]:
        """The first iteration at which mAP may be measured, and how many lie between measurements."""
        if epochs := self._settings.map_epochs:
            return 0, max(epochs * pictures // self.schedule.batch, 1)
        return self.schedule.burn_in, max(_MAP_EPOCHS * pictures // self.schedule.batch, _LEAST_BETWEEN_MAPS)

    def _take_over_folder(self, is_resumed: bool) -> None:
        backup = self.backup
        self._companions = {backup.cfg: self._cfg_as_trained().encode()}
        if names := self._data.get("names"):
            with suppress(OSError):  # training itself has no need of them
                self._companions[backup.names] = Path(resolve(names, self._data.path)).read_bytes()
        self._given = backup.aliases(self.model.weights_path)
        if is_resumed:
            for path in backup.last, backup.best, backup.final, backup.history, *self._companions:
                refuse_to_replace(path)
            for path, contents in self._companions.items():
                if not path.exists():  # a run with no record of them has had these
                    write_bytes(path, contents)
            make_way_for_resuming(backup, self._given, self.history, self.iteration)
        else:
            refuse_to_replace(backup.cfg)
            make_way_for_new_run(backup, self._given)
        self._draw()

    def _cfg_as_trained(self) -> str:
        if self._settings.size is None:
            return self.model.cfg_text
        width, height = self._settings.size
        return edited(self.model.cfg_text, [(self.model.sections[0], {"width": width, "height": height})])

    @property
    def is_finished(self) -> bool:
        return self.iteration >= self.schedule.max_batches

    def backpropagate(self) -> float:
        """Returns the loss of the next batch."""
        if not math.isfinite(loss := self._learner.backpropagate(next(self._batches))):
            raise self._diverged("the loss", self.iteration + 1)
        self.average_loss = loss if math.isnan(self.average_loss) else 0.9 * self.average_loss + 0.1 * loss
        return loss

    def update(self) -> None:
        self._learner.update(self.iteration + 1)
        self.iteration += 1
        if self.is_finished or self.iteration % math.ceil(self.schedule.max_batches / _CHART_POINTS) == 0:
            self.history.losses.append((self.iteration, self.average_loss))

    def record(self) -> float | None:
        """Save, measure and draw what is due. Returns mAP, if that was."""
        if not self.team.leads:
            return None
        if self.iteration % self._save_every == 0:
            self._save(self.iteration)
        measured = self._measure() if self._settings.measures_map and self._map_is_due else None
        is_late = monotonic() > self._saved_at + _SAVE_SECONDS
        if self.is_finished or measured is not None or self.iteration % self._save_last_every == 0 or is_late:
            self.save_last()
        elif monotonic() > self._drawn_at + _CHART_SECONDS:
            self._draw()
        return measured

    def save_last(self) -> Path | None:
        """Returns the file, unless there was nothing new for it."""
        if not self.team.leads or self.iteration == self._saved:
            return None
        self.history.is_finished = self.is_finished
        if self.is_finished:
            self._save("final")
        self._save("last")
        write_history(self.backup.history, self.history)
        self._last_good, self._saved, self._saved_at = str(self.backup.last), self.iteration, monotonic()
        self._draw()
        return self.backup.last

    @property
    def _map_is_due(self) -> bool:
        previous = self.history.maps[-1][0] if self.history.maps else 0
        return self.is_finished or self.iteration >= max(previous + self._map_every, self._first_map)

    def _measure(self) -> float:
        device = None if self.team.device.type == "cpu" else str(self.team.device)
        so_far = replace(self._trained(), weights_path=None)  # or the start weights' names would apply
        network = start_network(so_far, threads=self._settings.threads, device=device)
        report = evaluate(
            self._data.path, network, iou_thresh=self._settings.iou_thresh, on_error=log.warning
        )
        if all(report["map"] >= earlier for _, earlier in self.history.maps):
            self._save("best")
        self.history.maps.append((self.iteration, report["map"]))
        return report["map"]

    def _trained(self) -> Model:
        if not all(tensor.isfinite().all() for tensor in self._learner.network.parameters()):
            raise self._diverged("a weight", self.iteration)
        model = self.model.resized((self.model.input_shape[2], self.model.input_shape[1]))
        model.bind(self._learner.network.read)
        return replace(model, header=new_header(model)._replace(seen=self.iteration * self.schedule.batch))

    def _save(self, label: str | int) -> None:
        save_weights(path := self.backup.weights(label), self._trained(), self._companions)
        if path in self._given:  # so that the command that names it is still known for this run's
            self.history.given = file_digest(path)

    def _draw(self) -> None:
        draw_chart(self.backup.chart, self.history, self.schedule.max_batches, self.backup.stem)
        self._drawn_at = monotonic()

    def _diverged(self, what: str, iteration: int) -> DivergedError:
        kept = f"; the last good weights are in {self._last_good}" if self._last_good else ""
        return DivergedError(
            f"{what} is NaN or infinite at iteration {iteration}{kept}\n"
            f"Lower learning_rate or raise burn_in in {self.model.cfg_path}, and run this again."
        )
