"""What a run is made of and how it has gone. After a stop, this record identifies the run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import DarknetError
from ..formats.files import wrap_os_errors, write_bytes

Point = tuple[int, float]  # an iteration, and a value


@dataclass
class RunHistory:
    """The fields are the keys of the history file. A field that is None was not recorded."""

    start: str  # a digest of the weights that the run began from
    clear: bool  # whether the latest command had -clear
    seed: int
    given: str | None = None  # a digest of the weights file that the latest command named, as the run left it
    cfg: str | None = None  # a digest
    dialect: str | None = None
    data: str | None = None  # a digest of the training pictures and their labels
    benchmark: str | None = None  # a digest of the validation set and the settings behind `maps`
    is_finished: bool = False
    losses: list[Point] = field(default_factory=list)  # running means
    maps: list[Point] = field(default_factory=list)

    def __post_init__(self) -> None:
        """JSON has no tuples, so points arrive as lists."""
        self.losses = [(int(iteration), float(loss)) for iteration, loss in self.losses]
        self.maps = [(int(iteration), float(score)) for iteration, score in self.maps]

    @property
    def best(self) -> Point:
        """The highest mAP. Of equal scores, the latest is the best."""
        score, iteration = max((score, iteration) for iteration, score in self.maps)
        return iteration, score


def read_history(path: Path, last_weights: Path) -> RunHistory:
    try:
        with wrap_os_errors(path):
            return RunHistory(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DarknetError(f"{path} is damaged; delete it, and give {last_weights} to go on") from error


def write_history(path: Path, history: RunHistory) -> None:
    write_bytes(path, json.dumps(asdict(history)).encode())
