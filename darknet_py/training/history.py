"""What a run is made of and how it has gone: the record by which it is known again after a stop."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import DarknetError
from ..formats.files import wrap_os_errors, write_bytes

Point = tuple[int, float]  # an iteration, and a value


@dataclass
class History:
    """The strings are digests, but for `dialect`. One that is None was not recorded."""

    start: str  # the weights that the run began from
    clear: bool  # whether its latest command had -clear
    seed: int
    given: str | None = None  # the weights file that its latest command named, as the run left that file
    cfg: str | None = None
    dialect: str | None = None
    data: str | None = None
    benchmark: str | None = None  # what `maps` were measured on, and how
    is_finished: bool = False
    losses: list[Point] = field(default_factory=list)  # running means
    maps: list[Point] = field(default_factory=list)

    def __post_init__(self) -> None:
        """JSON has no tuples."""
        self.losses, self.maps = (
            [(int(at), float(y)) for at, y in each] for each in (self.losses, self.maps)
        )

    @property
    def best(self) -> Point:
        """Of equal scores, the latest."""
        return max(self.maps, key=lambda point: point[::-1])


def read_history(path: Path, last: Path) -> History:
    try:
        with wrap_os_errors(path):
            return History(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DarknetError(f"{path} is damaged; delete it, and give {last} to go on") from error


def write_history(path: Path, history: History) -> None:
    write_bytes(path, json.dumps(asdict(history)).encode())
