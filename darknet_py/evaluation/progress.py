"""Telling a caller how far a long job has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

OnProgress = Callable[[str, int, int], object]  # the stage, the items that are done, and their total
_Item = TypeVar("_Item")


def with_progress(
    items: Iterable[_Item], total: int, stage: str, on_progress: OnProgress | None
) -> Iterator[_Item]:
    """Yield the items. Call `on_progress` before the first, and after the caller has dealt with each."""
    if on_progress is not None:
        on_progress(stage, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        if on_progress is not None:
            on_progress(stage, done, total)
