"""What each format's reader gives: labels as their files have them, before any picture is opened."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

_MOST_NAMED = 10


class Mark(NamedTuple):
    place: str  # for messages
    label: str | int  # a class's name, or its number
    edges: Sequence[float]  # left, top, right and bottom


class Annotation(NamedTuple):
    picture: Path
    marks: list[Mark]
    frame: tuple[float, float]  # the picture's size in the marks' units; zeros if the file does not say
    source: Path | None = None  # a file of many pictures, whose name may tell their split


@dataclass
class Labels:
    names: list[str] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)
    refused: set[Path] = field(default_factory=set)

    def refuse(self, picture: Path, fault: object) -> None:
        """To drop only the faulty label would teach that its object is background."""
        log.warning("%s; the picture is left out", fault)
        self.refused.add(picture)

    def add(self, annotation: Annotation) -> None:
        if annotation.picture not in self.refused:
            self.annotations.append(annotation)


def one_line(name: object) -> str:
    """A class's name, as a .names file can hold it."""
    return " ".join(str(name).split())


def warn_of_many(what: str, paths: Sequence[Path]) -> None:
    if paths:
        more = f" and {len(paths) - _MOST_NAMED} more" * (len(paths) > _MOST_NAMED)
        log.warning("%s: %s%s", what, ", ".join(map(str, paths[:_MOST_NAMED])), more)
