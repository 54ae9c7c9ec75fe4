"""Darknet's labels, which Ultralytics extends with outlines and key points: a text file for each picture."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import DarknetError
from ...formats.labels import label_lines, parse_label
from ..annotations import FRACTIONS, Annotation, Box, number
from . import unread

MOST_CLASSES = 10_000


class _LabelLine(NamedTuple):
    annotation: Annotation
    place: str
    words: list[str]

    @property
    def values(self) -> list[float]:
        """The numbers after the class."""
        return [number(word.rstrip(",")) for word in self.words[1:]]


def read(files: Iterable[Path], keypoint_values: Collection[int]) -> list[Annotation]:
    """Read label files. `keypoint_values` are how many numbers follow a box, for each `kpt_shape`."""
    annotations = []
    lines: list[_LabelLine] = []
    for file in files:
        annotation = Annotation(file, "darknet", frame=FRACTIONS)
        try:
            file_lines = [_LabelLine(annotation, *line) for line in label_lines(file)]
        except DarknetError as error:
            annotation.faults.append(str(error))
            file_lines = []
        if file_lines and (kind := unread.kind_of_lines([line.words for line in file_lines])):
            annotation = unread.annotation(file, kind)
            file_lines = []
        annotations.append(annotation)
        lines += file_lines
    with_keypoints = {5 + count for count in keypoint_values} or _lengths_with_keypoints(lines)
    for line in lines:
        words = line.words[:5] if len(line.words) in with_keypoints else _outline_as_box(line)
        try:
            class_id, x, y, width, height = parse_label(words, None, line.place)
        except DarknetError as error:
            line.annotation.faults.append(str(error))
            continue
        edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        line.annotation.boxes.append(Box(line.place, int(class_id), edges))
    return annotations


def _outline_as_box(line: _LabelLine) -> list[str]:
    """Turn an outline, `class x y x y x y ...`, into its bounding box. Any other line stays as it is."""
    if len(line.words) < 7 or len(line.words) % 2 == 0:
        return line.words
    values = line.values
    if not all(map(math.isfinite, values)):
        return line.words
    left, right = min(values[::2]), max(values[::2])
    top, bottom = min(values[1::2]), max(values[1::2])
    return [line.words[0], *map(str, [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top])]


def _lengths_with_keypoints(lines: Iterable[_LabelLine]) -> set[int]:
    """Return the lengths of the lines that have key points, where the set does not declare them.

    Every line of a pose set has one length. Only a visibility of 2 proves that a line is not an outline.
    """
    by_length = defaultdict(list)
    for line in lines:
        if len(line.words) >= 7:
            by_length[len(line.words)].append(line)
    lengths = set()
    for length, same_length in by_length.items():
        if any(_has_visibilities(line.values) for line in same_length):
            lengths.add(length)
        elif len(by_length) == 1 and _are_mostly_keypoints(same_length):
            raise DarknetError(
                f"{same_length[0].place} could be a box with key points, or an outline; for key points, "
                f"add `kpt_shape: [{(length - 5) // 2}, 2]` to the set's data.yaml"
            )
    return lengths


def _are_mostly_keypoints(lines: Sequence[_LabelLine]) -> bool:
    like_keypoints = [line for line in lines if _has_points_in_its_box(line.values)]
    return 2 * len(like_keypoints) > len(lines)


def _has_visibilities(values: Sequence[float]) -> bool:
    visibilities = values[6::3]
    return len(values) % 3 == 1 and 2 in visibilities and {0, 1, 2}.issuperset(visibilities)


def _has_points_in_its_box(values: Sequence[float]) -> bool:
    """Return whether a line reads as a box with key points inside it.

    In an outline, the second point, which is read here as the box's size, lies among the others.
    """
    x, y, width, height = values[:4]

    def is_inside(point: tuple[float, float]) -> bool:
        return abs(point[0] - x) <= 0.6 * width and abs(point[1] - y) <= 0.6 * height

    points = [point for point in zip(values[4::2], values[5::2], strict=False) if point != (0, 0)]
    return len(values) % 2 == 0 and all(map(is_inside, points)) and not is_inside((width, height))
