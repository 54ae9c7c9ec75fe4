"""The label file that goes with a picture: one `class x y width height` a line, as fractions of it."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .files import PathLike, read_text
from .lists import split_lines

MAX_LABELS_BYTES = 16 << 20

_LARGEST_FRACTION = 2  # A box may overhang its picture, but a larger number must be in pixels.
# With edges on a grid of this many steps, four decimals hold a centre exactly, so no box leaves the picture.
_STEPS = 5000


class Truths(NamedTuple):
    """The labelled objects of a picture."""

    class_id: NDArray[np.intp]
    boxes: NDArray[np.float32]  # [rows, 4]: centre x, centre y, width and height

    def only(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Truths":
        return Truths(self.class_id[rows], self.boxes[rows])


NO_TRUTHS = Truths(np.zeros(0, np.intp), np.zeros((0, 4), np.float32))


def concatenate_truths(parts: Iterable[Truths]) -> Truths:
    return Truths(*map(np.concatenate, zip(NO_TRUTHS, *parts, strict=True)))


def read_labels(path: PathLike, classes: int) -> Truths:
    rows = [parse_label(words, classes, place) for place, words in label_lines(path)]
    table = np.array(rows).reshape(-1, 5)
    return Truths(table[:, 0].astype(np.intp), table[:, 1:].astype(np.float32))


def labels_text(class_ids: list[int], corners: NDArray[np.float32]) -> str:
    """Format boxes, given as left, top, right and bottom fractions. They are clipped to the picture."""
    steps = np.rint(corners.clip(0, 1) * _STEPS).astype(int).tolist()
    lines = []
    for class_id, (left, top, right, bottom) in zip(class_ids, steps, strict=True):
        if left < right and top < bottom:
            box = np.divide([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], _STEPS)
            lines.append("{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(class_id, *box))
    return "".join(lines)


def label_lines(path: PathLike) -> Iterator[tuple[str, list[str]]]:
    """Yield each line's place, for messages, and its words."""
    for number, line in enumerate(split_lines(read_text(path, MAX_LABELS_BYTES)), 1):
        if words := line.partition("#")[0].rstrip(", \t").split():
            yield f"{path}:{number}", words


def parse_label(words: list[str], classes: int | None, place: str) -> list[float]:
    """Parse one line. A box that was dragged from right to left has a negative size, which is corrected."""
    try:
        numbers = [float(word.rstrip(",")) for word in words]
    except ValueError:
        numbers = []
    if len(numbers) != 5 or not all(map(math.isfinite, numbers)):
        raise DarknetError(
            f"{place}: expected five numbers, `class x y width height`, not {' '.join(words)[:60]!r}"
        )
    class_id, *box = numbers
    if classes is None and not (class_id.is_integer() and class_id >= 0):
        raise DarknetError(f"{place}: a class is a whole number from 0 up, not {words[0]}")
    if classes is not None and not (class_id.is_integer() and 0 <= class_id < classes):
        raise DarknetError(f"{place}: this model has no class {words[0]}; its classes are 0 to {classes - 1}")
    if max(map(abs, box)) > _LARGEST_FRACTION:
        raise DarknetError(f"{place}: the box seems to be in pixels; divide it by the picture's size")
    x, y, width, height = box
    return [class_id, x, y, abs(width), abs(height)]
