"""A training run: where it starts, its iterations, and what it saves as it goes."""

import logging
import math
import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import torch

from ..backends.torch.devices import reporting_exhaustion
from ..errors import DarknetError, Size
from ..export.weights import new_header, save_weights
from ..formats.data import read_data
from ..formats.files import make_folder
from ..layers.model import Model
from ..network import Network, backend_starter
from ..tasks.evaluation import ValidationSet, evaluate, true_boxes
from .backup import Backup, History, digest
from .batches import Batches
from .chart import draw_chart
from .learner import Learner
from .processes import Team, joined
from .schedule import Schedule
from .start import open_start
from .unapplied import warn_of_unapplied

log = logging.getLogger(__name__)

_CHART_SECONDS, _SAVE_SECONDS = 30, 300  # on a CPU, `savelast` iterations can take hours
_PASS = "pass (more subdivisions in the cfg)"
_CHART_POINTS = 2000
_LEAST_BETWEEN_MAPS = 100  # iterations


@dataclass(frozen=True)
class Settings:
    """The flags of `detector train`."""

    clear: bool = False
    seed: int | None = None
    measures_map: bool = False
    map_epochs: int = 4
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
    threads = torch.get_num_threads()
    with joined(settings.device) as team, reporting_exhaustion(team.device, "for training", _PASS):
        torch.set_num_threads(settings.threads or threads)
        try:
            with closing(Run(data, cfg, weights, settings, team)) as run:
                yield run
        finally:
            torch.set_num_threads(threads)


class Run:
    """Call `backpropagate`, `update` and `record` for each iteration, until `is_finished`.

    A stop inside `update` would leave only some layers changed. Anywhere else, `save_last` may follow.
    """

    def __init__(self, data: str, cfg: str, weights: str | None, settings: Settings, team: Team) -> None:
        self.team, self._settings = team, settings
        self._data = read_data(data)
        self.backup = Backup(self._data, cfg)
        self._model, self.history, seen = self._begin(cfg, weights)
        self.schedule = schedule = Schedule(self._model.sections[0])
        self.iteration = self._saved = team.leaders(seen // schedule.batch)
        if self.is_finished:
            raise DarknetError(
                f"{self._last_good} has already been trained for {self.iteration} iterations, and "
                f"max_batches is {schedule.max_batches}; raise that to go on, or give -clear to count from 0"
            )
        warn_of_unapplied(self._model)
        self._save_every = self._data.integer("saveweights") or (
            1000 if schedule.max_batches < 10_000 else 10_000
        )
        self._save_last_every = self._data.integer("savelast") or 100

        pictures, classes = self._data.pictures("train"), min(head.classes for head in self._model.heads)
        if not pictures:
            raise DarknetError(f"{self._data.file('train')} lists no pictures")
        if (declared := self._data.integer("classes", classes)) != classes:
            log.warning("%s: classes=%s, but the cfg has %d", self._data.place("classes"), declared, classes)
        batches = Batches(pictures, true_boxes(pictures, classes), self._model, schedule, self.history.seed)
        if settings.measures_map and team.leads:  # a fault there should not wait for the first measurement
            true_boxes(ValidationSet(data).pictures, classes)
        self._map_every = max(settings.map_epochs * len(pictures) // schedule.batch, _LEAST_BETWEEN_MAPS)
        if schedule.batch % team.size:
            raise self._model.sections[0].fault(
                "batch", f"batch must be a multiple of the {team.size} processes"
            )

        self._learner = Learner(self._model, schedule, team, settings.half)
        self.average_loss = self.history.losses[-1][1] if self.history.losses else math.nan
        self._saved_at = monotonic()
        if team.leads:
            make_folder(self.backup.folder)
            self._draw()
        share = schedule.batch // team.size
        self._batches = batches.after(self.iteration, slice(team.rank * share, (team.rank + 1) * share))

    def _begin(self, cfg: str, weights: str | None) -> tuple[Model, History, int]:
        """The model, the history so far, and the number of pictures that have been seen."""
        settings, last = self._settings, self.backup.last
        resumed = self.backup.to_resume(weights, settings.clear, settings.seed) if self.team.leads else None
        if settings.clear and not resumed and weights and self.backup.may_write(weights):
            raise DarknetError(
                f"the new run would replace {weights}; copy it out of that folder, and give the copy"
            )
        if resumed:
            log.info("resuming from %s; to start again, delete that file", weights := str(last))
        seed = random.randrange(1 << 31) if settings.seed is None else settings.seed
        seed = self.team.leaders(resumed.seed if resumed else seed)
        model, _ = open_start(cfg, weights, seed, settings.dialect, settings.size)
        if self.team.leads and last.exists() and not resumed and digest(last) != digest(weights):
            log.warning("%s is another run's, and will be replaced", last)
        self._last_good = weights
        seen = model.header.seen if model.header and (resumed or not settings.clear) else 0
        return model, resumed or History(digest(weights), settings.clear, seed), seen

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
        if self.is_finished:
            self._save("final")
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
        self._save("last")
        self.backup.save_history(self.history)
        self._last_good, self._saved, self._saved_at = str(self.backup.last), self.iteration, monotonic()
        self._draw()
        return self.backup.last

    def close(self) -> None:
        self._batches.close()

    @property
    def _map_is_due(self) -> bool:
        previous = self.history.maps[-1][0] if self.history.maps else 0
        return self.is_finished or self.iteration >= max(previous + self._map_every, self.schedule.burn_in)

    def _measure(self) -> float:
        device = None if self.team.device.type == "cpu" else str(self.team.device)
        start = backend_starter("auto", None, self._settings.threads, device, half=False)
        network = Network(self._trained(), lambda model: start(model, model.default_outputs), _never_pickled)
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
        model = self._model.resized((self._model.input_shape[2], self._model.input_shape[1]))
        model.bind(self._learner.network.read)
        return replace(model, header=new_header(model)._replace(seen=self.iteration * self.schedule.batch))

    def _save(self, label: str | int) -> None:
        save_weights(self.backup.weights(label), self._trained(), {})

    def _draw(self) -> None:
        draw_chart(self.backup.chart, self.history, self.schedule.max_batches, self.backup.stem)
        self._drawn_at = monotonic()

    def _diverged(self, what: str, iteration: int) -> DivergedError:
        kept = f"; the last good weights are in {self._last_good}" if self._last_good else ""
        return DivergedError(
            f"{what} is NaN or infinite at iteration {iteration}{kept}\n"
            f"Lower learning_rate or raise burn_in in {self._model.cfg_path}, and run this again."
        )


def _never_pickled() -> Network:
    raise NotImplementedError
