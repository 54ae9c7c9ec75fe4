"""What a run writes to its backup folder as it goes, and when."""

from contextlib import suppress
from pathlib import Path
from time import monotonic

from ..datasets.digests import file_digest
from ..export.weights import save_weights
from ..formats.data import DataFile
from ..formats.files import refuse_to_replace, write_bytes
from ..formats.lists import resolve
from ..layers.model import Model
from .backup import Backup
from .chart import draw_chart
from .history import RunHistory, write_history
from .resuming import keep_files_of_earlier_run, keep_weights_before_resuming

_CHART_SECONDS = 30
_SAVE_SECONDS = 300  # On a CPU, `savelast` iterations can take hours.


class CheckpointWriter:
    """Call `prepare_folder` before anything is saved."""

    def __init__(
        self, backup: Backup, history: RunHistory, data: DataFile, cfg_text: str, max_batches: int
    ) -> None:
        self._backup = backup
        self._history = history
        self._max_batches = max_batches
        self._numbered_interval = data.integer("saveweights") or (1000 if max_batches < 10_000 else 10_000)
        self._last_interval = data.integer("savelast") or 100
        self._saved_at = self._drawn_at = monotonic()
        self._start_weights: list[Path] = []  # the files in the folder that the run was given to start from

        # These files are written together with every weights file.
        self._companions = {backup.cfg: cfg_text.encode()}
        names = data.get("names")
        if names:
            with suppress(OSError):  # Training itself does not need the names.
                self._companions[backup.names] = Path(resolve(names, data.path)).read_bytes()

    def prepare_folder(self, start_weights: Path | None, iteration: int, is_resumed: bool) -> None:
        """Keep every file that the run might otherwise destroy, and draw the first chart."""
        backup = self._backup
        self._start_weights = backup.aliases(start_weights)
        if is_resumed:
            for path in backup.last, backup.best, backup.final, backup.history, *self._companions:
                refuse_to_replace(path)
            for path, contents in self._companions.items():
                if not path.exists():  # A run from an earlier release did not write these files.
                    write_bytes(path, contents)
            keep_weights_before_resuming(
                backup, self._start_weights, self._history, iteration, self._max_batches
            )
        else:
            refuse_to_replace(backup.cfg)
            keep_files_of_earlier_run(backup, self._start_weights)
        self.update_chart(force=True)

    def is_numbered_due(self, iteration: int) -> bool:
        return iteration % self._numbered_interval == 0

    def is_last_due(self, iteration: int) -> bool:
        is_late = monotonic() > self._saved_at + _SAVE_SECONDS
        return is_late or iteration % self._last_interval == 0 or iteration >= self._max_batches

    def save(self, model: Model, label: str | int) -> None:
        path = self._backup.weights(label)
        save_weights(path, model, self._companions)
        if path in self._start_weights:  # The command that names this file must still resume this run.
            self._history.given = file_digest(path)

    def save_last(self, model: Model, is_finished: bool) -> None:
        """Save all that is needed to resume."""
        self._history.is_finished = is_finished
        self.save(model, "last")
        write_history(self._backup.history, self._history)
        self._saved_at = monotonic()

    def update_chart(self, force: bool = False) -> None:
        if force or monotonic() > self._drawn_at + _CHART_SECONDS:
            draw_chart(self._backup.chart, self._history, self._max_batches, self._backup.stem)
            self._drawn_at = monotonic()
