"""What the detection heads have in common."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from ..graph import Node, concat
from ..ops import Tensor
from .base import ForwardContext, Layer, Site

MAX_ANCHORS = 1 << 12
LARGEST_EXPONENT = 80  # of a box's size, so that it stays finite


class Candidates(NamedTuple):
    """Boxes before suppression, in Darknet's order."""

    boxes: Tensor  # [n, 4]: centre x, centre y, width and height, as fractions of the network's input
    objectness: Tensor  # [n]
    scores: Tensor  # [n, classes], zero unless above the threshold

    @classmethod
    def concatenate(cls, parts: Sequence["Candidates"]) -> "Candidates":
        classes = max(part.scores.shape[1] for part in parts)
        boxes, objectness, scores = zip(*parts, strict=True)
        wide = [np.pad(x, [(0, 0), (0, more)]) if (more := classes - x.shape[1]) else x for x in scores]
        return cls(*map(np.concatenate, (boxes, objectness, wide)))


class Head(Layer):
    type_id: ClassVar[int]  # its number in AlexeyAB's " Detection layer" line
    undoes_letterbox: ClassVar[bool] = True
    needs_float32 = True
    classes: int
    nms_exponent: float | None = None  # of Distance-IoU; None means plain IoU

    def decode(self, output: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        """The boxes in this layer's output."""
        raise NotImplementedError

    def decode_input(self, x: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        """The same from this layer's input, which may be a view with any strides."""
        return self.decode(self.forward(ForwardContext(), np.ascontiguousarray(x)), thresh, hier)

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        """Every box, [boxes, 4], and its scores, [boxes, classes]: `decode` with no threshold."""
        raise NotImplementedError

    def read_anchors(self, count: int) -> Tensor:
        """[at least `count`, 2] widths and heights."""
        values = self.section.numbers("anchors")
        if 0 < len(values) < 2 * count:
            self.section.warn(
                "anchors", f"{2 * count} numbers are needed, not {len(values)}; the rest are 0.5"
            )
        values += [0.5] * max(2 * count - len(values), len(values) % 2)
        return np.array(values, np.float32).reshape(-1, 2)

    def require_channels(self, site: Site, anchors: int, entries: int) -> None:
        if (channels := self.take_image(site)[0]) == anchors * entries:
            return
        section = site.earlier[-1].section if site.earlier else self.section
        raise section.fault(
            "filters",
            f"[{self.type}] on line {self.section.line} gets {channels} channels, but classes={self.classes} "
            f"needs {anchors} anchors x {entries} values; "
            f"set filters={anchors * entries} in the layer before it",
        )


def above(scores: Tensor, thresh: float) -> Tensor:
    """Zero, in place, the scores that do not pass the threshold."""
    scores[~(scores > thresh)] = 0
    return scores


def by_cell(planes: Node, entries: int) -> Node:
    """[anchors * entries, rows, columns] -> [rows * columns * anchors, entries]"""
    return planes.transpose(1, 2, 0).reshape(-1, entries)


def stacked(tables: Sequence[Node]) -> Node:
    """The heads' tables, one below another. Narrower ones end in zeros."""
    width = max(table.shape[1] for table in tables)
    return concat([table.pad((0, 0), (0, width - table.shape[1])) for table in tables])


def image_centres(offsets: Node, height: int, width: int) -> Node:
    """From within each cell to within the image, for boxes in `by_cell` order."""
    rows, columns, _ = np.indices((height, width, len(offsets) // (height * width))).reshape(3, -1)
    return offsets.scaled((1 / width, 1 / height), np.stack([columns / width, rows / height], axis=1))


def anchored_sizes(raw: Node, anchors: np.ndarray, squared: bool = False) -> Node:
    growth = 4 * raw * raw if squared else raw.map("clip", -LARGEST_EXPONENT, LARGEST_EXPONENT).map("exp")
    return growth * np.tile(anchors, (len(raw) // len(anchors), 1))
