"""The backup folder: the C program's weights files, and the history by which a run resumes."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import DarknetError
from ..formats.data import DataFile
from ..formats.files import locate, wrap_os_errors, write_bytes
from ..formats.lists import resolve

Point = tuple[int, float]  # an iteration, and a value


@dataclass
class History:
    start: str  # the digest of the weights that the run was given
    clear: bool
    seed: int
    is_finished: bool = False
    losses: list[Point] = field(default_factory=list)  # running means
    maps: list[Point] = field(default_factory=list)

    def __post_init__(self) -> None:
        """JSON has no tuples."""
        self.losses, self.maps = (
            [(int(at), float(y)) for at, y in each] for each in (self.losses, self.maps)
        )


class Backup:
    def __init__(self, data: DataFile, cfg: str) -> None:
        self.folder = Path(resolve(data.get("backup") or "backup", data.path))
        self.stem = Path(cfg).stem
        self.last, self.chart = self.weights("last"), self.folder / f"chart_{self.stem}.png"
        self._history = self.folder / f"{self.stem}_history.json"

    def weights(self, label: str | int) -> Path:
        return self.folder / f"{self.stem}_{label}.weights"

    def may_write(self, path: str) -> bool:
        label = Path(path).stem.removeprefix(f"{self.stem}_")
        is_ours = label in ("last", "best", "final") or label.isdecimal()
        return is_ours and Path(path).resolve() == self.weights(label).resolve()

    def save_history(self, history: History) -> None:
        write_bytes(self._history, json.dumps(asdict(history)).encode())

    def to_resume(self, weights: str | None, clear: bool, seed: int | None) -> History | None:
        """The history of the run here, if the command is the one that began it, or names its last weights.

        So -clear starts again, unless it began a run that has yet to finish.
        """
        if not (self.last.exists() and self._history.exists()):
            return None
        try:
            with wrap_os_errors(self._history):
                history = History(**json.loads(self._history.read_bytes()))
        except (ValueError, TypeError) as error:
            raise DarknetError(
                f"{self._history} is damaged; delete it, and give {self.last} to go on"
            ) from error
        start = digest(weights)
        if seed not in (None, history.seed):
            return None
        if clear:
            return history if history.clear and start == history.start and not history.is_finished else None
        return history if start in (history.start, digest(self.last)) else None


def digest(weights: str | os.PathLike[str] | None) -> str:
    if weights is None:
        return ""
    with wrap_os_errors(weights):
        return hashlib.sha256(locate(weights).read_bytes()).hexdigest()
