"""Graph operations on tables that have a row for each box."""

from collections.abc import Sequence

import numpy as np

from ..graph import Node, concat
from .base import LARGEST_EXPONENT


def by_cell(planes: Node, entries: int) -> Node:
    """[anchors * entries, rows, columns] -> [rows * columns * anchors, entries]"""
    return planes.transpose(1, 2, 0).reshape(-1, entries)


def stacked(tables: Sequence[Node]) -> Node:
    """Put the heads' tables one below another. A table with fewer columns is padded with zeros."""
    width = max(table.shape[1] for table in tables)
    return concat([table.pad((0, 0), (0, width - table.shape[1])) for table in tables])


def image_centres(offsets: Node, height: int, width: int) -> Node:
    """Turn positions within each cell into positions within the image, for boxes in `by_cell` order."""
    rows, columns, _ = np.indices((height, width, len(offsets) // (height * width))).reshape(3, -1)
    return offsets.scaled((1 / width, 1 / height), np.stack([columns / width, rows / height], axis=1))


def anchored_sizes(raw: Node, anchors: np.ndarray, squared: bool = False) -> Node:
    """Turn the predicted widths and heights into fractions of the image, for boxes in `by_cell` order."""
    growth = 4 * raw * raw if squared else raw.map("clip", -LARGEST_EXPONENT, LARGEST_EXPONENT).map("exp")
    return growth * np.tile(anchors, (len(raw) // len(anchors), 1))
