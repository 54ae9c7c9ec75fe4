"""What became of each picture, label and box of a set."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

log = logging.getLogger(__name__)

PICTURES = "pictures"
LABELS = "labels"
BOXES = "boxes"

USED = "used"
BACKGROUND = "used as background"
SCALED = "used, scaled to the picture's size"

# Why something is left out
LOST_PICTURE = "it has no picture"
NO_AREA = "it has no area"
NO_LABEL = "it has no label"
FAULTY = "the label is faulty"
NOT_READ = "the label's format is not read"
WITH_PICTURE = "its picture is left out"

_MOST_WARNINGS = 5  # for each reason


class AccountRow(NamedTuple):
    kind: str
    outcome: str
    items: list[str]  # Each item names a file first, and may go on to say what is wrong with it.


class UsageRecord:
    """A record of whether each picture, label and box was used, and if not, why."""

    def __init__(self) -> None:
        self._used: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._faults: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def use(self, kind: str, item: object, outcome: str = USED) -> None:
        self._used[kind, outcome].append(str(item))

    def leave_out(self, kind: str, item: object, reason: str, *faults: str) -> None:
        """Record an item that is not used. `faults` tell the user what to correct, if anything."""
        self._left_out[kind, reason].append(str(item))
        if faults:
            self._faults[kind, reason].update(dict.fromkeys(faults))

    def rows(self) -> Iterator[AccountRow]:
        for wanted in (PICTURES, LABELS, BOXES):
            for (kind, outcome), items in sorted(self._used.items()):
                if kind == wanted:
                    yield AccountRow(kind, outcome, items)
            for (kind, reason), items in self._left_out.items():
                if kind == wanted:
                    yield AccountRow(kind, f"left out: {reason}", items)

    def warn(self) -> None:
        """Log the first few faults of each kind, and the number of the others."""
        for (kind, reason), faults in self._faults.items():
            for fault in list(faults)[:_MOST_WARNINGS]:
                log.warning("%s", fault)
            more = len(faults) - _MOST_WARNINGS
            if more > 0:
                log.warning("and %d more like that (%s left out: %s)", more, kind, reason)

    def text(self) -> str:
        """List everything that was not simply used, with every fault. The text may be empty."""
        lines = []
        for kind, outcome, items in self.rows():
            if outcome != USED:
                faults = self._faults.get((kind, outcome.removeprefix("left out: ")), {})
                lines += [f"{kind}, {outcome} ({len(items)})", *(f"  {item}" for item in items)]
                lines += [f"  ! {fault}" for fault in faults]
        return "".join(f"{line}\n" for line in lines)


class WarningLimit(logging.Filter):
    """Lets the first few of a logger's warnings through, and counts the others."""

    def __init__(self) -> None:
        super().__init__()
        self._records: list[logging.LogRecord] = []

    def filter(self, record: logging.LogRecord) -> bool:
        self._records.append(record)
        return record in self._records[:_MOST_WARNINGS]

    def report(self) -> None:
        more = len(self._records) - _MOST_WARNINGS
        if more > 0:
            log.warning("and %d more such warnings", more)
