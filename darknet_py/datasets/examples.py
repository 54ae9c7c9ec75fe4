"""From pictures and their labels to what is trained on. Every picture is opened, and every box checked."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import DarknetError, Size
from ..formats.labels import Truths
from ..vision.boxes import from_corners
from ..vision.pictures import as_picture
from .account import BOXES, FAULTY, LABELS, NO_AREA, NOT_READ, SCALED, UsageRecord, WarningLimit
from .annotations import FORMATS, UNREAD, Annotation
from .class_lists import ClassList
from .digests import file_digest
from .geometry import fractions, have_area, is_scaled
from .merging import merge_labels

_MOST_READERS = 8


class PictureInfo(NamedTuple):
    size: Size
    digest: str


class Example(NamedTuple):
    """A picture with its checked boxes."""

    picture: Path
    size: Size
    digest: str
    truths: Truths


def open_pictures(
    pictures: Iterable[Path], advance: Callable[[], object]
) -> dict[Path, PictureInfo | DarknetError]:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS))
    opened = {}
    reader_log = logging.getLogger(as_picture.__module__)
    limit = WarningLimit()
    reader_log.addFilter(limit)
    try:
        futures = {picture: pool.submit(_open, picture) for picture in pictures}
        for picture, future in futures.items():
            opened[picture] = future.result()
            advance()
    finally:
        pool.shutdown(cancel_futures=True)
        reader_log.removeFilter(limit)
    limit.report()
    return opened


def _open(picture: Path) -> PictureInfo | DarknetError:
    try:
        height, width, _ = as_picture(picture).shape
        return PictureInfo((width, height), file_digest(picture))
    except DarknetError as error:
        return error


def preferred_formats(labels: Collection[Sequence[Annotation]], numbers_have_names: bool) -> list[str]:
    """Order the formats by how many pictures each labels. Darknet's is last if only others have names."""
    counts = Counter(name for annotations in labels for name in {each.format for each in annotations})
    if not numbers_have_names and is_darknet_redundant(labels):
        counts["darknet"] = -1
    return sorted(FORMATS, key=lambda name: -counts[name])


def is_darknet_redundant(labels: Iterable[Sequence[Annotation]]) -> bool:
    """Return whether every picture with a Darknet label has a label in another format too."""
    return all({each.format for each in annotations} != {"darknet"} for annotations in labels)


def choose_labels(
    picture: Path, size: Size, labels: Sequence[Annotation], formats: Sequence[str], main: ClassList | None
) -> list[Annotation]:
    """Choose labels that cover a picture once. Dropping only a faulty box would make it background."""
    # Files of many pictures may each have some of the classes, so a fault in one rules out the others.
    faulty_formats = {each.format for each in labels if each.faults and each.subset is not None}
    usable = [
        each
        for name in formats
        if name not in faulty_formats
        for each in labels
        if each.format == name and not each.faults
    ]
    return merge_labels(picture, size, usable, main.names if main else ())


def class_numbers(names: Sequence[str]) -> dict[str, int]:
    """Map each name to its number. A name that is repeated gets its first number."""
    return {name: number for number, name in reversed(list(enumerate(names)))}


def mark_unknown_names(
    labels: Iterable[Annotation], numbers: Mapping[str, int], main: ClassList | None
) -> None:
    """Add a fault to each label that has a class outside the set's list."""
    for label in labels:
        for place, name, *_ in label.boxes:
            if main and isinstance(name, str) and name not in numbers:
                label.faults.append(f"{place}: '{name}' is not among the names in {main.file}")


def truths_of(labels: Sequence[Annotation], size: Size, numbers: Mapping[str, int]) -> Truths:
    class_ids = []
    edges = []
    for label in labels:
        corners = fractions(label, size)
        for at in np.flatnonzero(have_area(corners, size)):
            name = label.boxes[at].label
            class_ids.append(numbers[name] if isinstance(name, str) else name)
            edges.append(corners[at])
    return Truths(np.array(class_ids, np.intp), from_corners(np.array(edges, np.float32).reshape(-1, 4)))


def account_for_used(label: Annotation, size: Size, account: UsageRecord) -> None:
    if is_scaled(label, size):
        account.use(LABELS, label.origin, SCALED)
    else:
        account.use(LABELS, label.origin)
    for at in np.flatnonzero(~have_area(fractions(label, size), size)):
        place = label.boxes[at].place
        account.leave_out(BOXES, place, NO_AREA, f"{place}: the box covers none of the picture")
    for reason, place in label.skipped:
        account.leave_out(BOXES, place, reason)


def account_for_unused(label: Annotation, reason: str, account: UsageRecord) -> None:
    if label.faults:
        reason = NOT_READ if label.format == UNREAD else FAULTY
    account.leave_out(LABELS, label.origin, reason, *label.faults)
