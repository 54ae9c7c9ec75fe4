"""The heads of YOLOv3 and its successors."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..formats.cfg import Section
from ..graph import Node, Tracer, concat, op
from ..ops import Tensor, as_image
from ..ops.activations import logistic
from . import heads
from .base import ForwardContext, Site
from .heads import MAX_ANCHORS, Candidates, Head


class Yolo(Head):
    """Each anchor has planes for x, y, width, height, objectness and then the classes."""

    type = "yolo"
    type_id = 28
    centre_entries, size_entries, objectness_entry = slice(0, 2), slice(2, 4), 4

    def configure(self, section: Section, site: Site) -> None:
        self.classes = section.integer("classes", 20)
        count = section.integer("num", 1, high=MAX_ANCHORS)
        anchors = self.read_anchors(count)
        self.mask = mask = section.integers("mask") or list(range(count))
        if not all(0 <= index < len(anchors) for index in mask):
            raise section.fault("mask", f"mask must choose from anchors 0 to {len(anchors) - 1}")
        anchors /= np.array(as_image(site.network_input)[:0:-1], np.float32)  # relative
        self.all_anchors, self.anchors = anchors[: max(count, max(mask) + 1)], anchors[mask]
        self.entries = self.objectness_entry + 1 + self.classes
        self.require_channels(site, len(mask), self.entries)
        self.scale_x_y = section.number("scale_x_y", 1.0)
        self.new_coords = section.flag("new_coords") and self.type == "yolo"
        kind = section.choice("nms_kind", "default", ("default", "greedynms", "diounms", "cornersnms"))
        self.nms_exponent = {"greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}.get(kind)
        self._warn_of_contradictions(section, site)

    def _warn_of_contradictions(self, section: Section, site: Site) -> None:
        """Logistic must apply once: here or, with new_coords, in the layer before."""
        before = getattr(site.earlier[-1], "activation", None) if site.earlier else None
        if self.new_coords and before not in ("logistic", None):
            section.warn("new_coords", f"new_coords=1 needs activation=logistic before it, not {before}")
        elif not self.new_coords and before == "logistic":
            section.warn(None, "without new_coords=1, the layer before needs activation=linear, not logistic")
        first = next((layer for layer in site.earlier if isinstance(layer, Yolo)), self)
        if first.classes != self.classes:
            section.warn(
                "classes", f"classes={self.classes} here, but {first.classes} in layer {first.index}"
            )

    @cached_property
    def transform(self) -> tuple[np.ndarray, Tensor, Tensor]:
        """For each of an anchor's entries: whether logistic applies, and then a gain and an offset."""
        squashed = np.full(self.entries, not self.new_coords)
        squashed[self.size_entries] = False
        gain, offset = np.ones(self.entries, np.float32), np.zeros(self.entries, np.float32)
        gain[self.centre_entries], offset[self.centre_entries] = self.scale_x_y, (1 - self.scale_x_y) / 2
        return squashed, gain, offset

    def _transformed(self, entries: Tensor) -> Tensor:
        squashed, gain, offset = self.transform
        return np.where(squashed, logistic(entries), entries) * gain + offset

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        planes = inputs[0].reshape(len(self.anchors), self.entries, -1)
        return self._transformed(planes.swapaxes(1, 2)).swapaxes(1, 2).reshape(self.output_shape)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        squash = op.SquashOp(*(np.tile(row, len(self.anchors)) for row in self.transform))
        return Node(squash, self.output_shape, *inputs)

    def decode(self, output: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        cells, entries = self._gather(output, thresh)
        return self.decode_entries(cells, entries, thresh)

    def decode_input(self, x: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        cells, entries = self._gather(x, self.raw_threshold(thresh))
        return self.decode_entries(cells, self._transformed(entries), thresh)

    def raw_threshold(self, thresh: float) -> float:
        """A bound that the input's objectness passes, at least, wherever the output's passes `thresh`."""
        if self.new_coords:
            return thresh
        return math.log(thresh / (1.0001 - thresh)) - 0.01 if 0 < thresh <= 1 else -math.inf

    def _gather(self, planes: Tensor, least_objectness: float) -> tuple[np.ndarray, Tensor]:
        """The [n, (row, column, anchor)] that pass, and their [n, entries]. The rest are never touched."""
        grid = planes.reshape(-1, self.entries, *self.input_shape[1:]).transpose(2, 3, 0, 1)
        found = (grid[..., self.objectness_entry] > least_objectness).nonzero()
        return np.array(found).T, grid[found]

    def decode_entries(self, cells: np.ndarray, entries: Tensor, thresh: float) -> Candidates:
        """Boxes from output entries, as `_gather` gives them."""
        if not (kept := entries[:, self.objectness_entry] > thresh).all():
            cells, entries = cells[kept], entries[kept]
        boxes = np.empty((len(cells), 4), np.float32)
        boxes[:, :2] = (cells[:, 1::-1] + entries[:, self.centre_entries]) / self.input_shape[:0:-1]
        sizes = entries[:, self.size_entries]
        growth = 4 * sizes * sizes if self.new_coords else np.exp(np.minimum(sizes, heads.LARGEST_EXPONENT))
        boxes[:, 2:] = growth * self.anchors[cells[:, 2]]
        objectness = entries[:, self.objectness_entry]
        scores = objectness[:, None] * entries[:, self.objectness_entry + 1 :]
        self._refine(boxes, scores, entries)
        return Candidates(boxes, objectness, heads.above(scores, thresh))

    def _refine(self, boxes: Tensor, scores: Tensor, entries: Tensor) -> None:
        pass

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        rows, first_class = heads.by_cell(output, self.entries), self.objectness_entry + 1
        centres = heads.image_centres(rows[:, self.centre_entries], *self.input_shape[1:])
        sizes = heads.anchored_sizes(rows[:, self.size_entries], self.anchors, self.new_coords)
        return concat([centres, sizes], 1), rows[:, first_class - 1 : first_class] * rows[:, first_class:]


class GaussianYolo(Yolo):
    """Each of x, y, width and height is followed by a plane for its uncertainty."""

    type = "gaussian_yolo"
    type_id = 29
    centre_entries, size_entries, objectness_entry = slice(0, 4, 2), slice(4, 8, 2), 8
    uncertainty_entries = slice(1, 8, 2)

    def configure(self, section: Section, site: Site) -> None:
        super().configure(section, site)
        shifts = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
        self.centre_shift = shifts[section.choice("yolo_point", "center", shifts)]  # in box sizes

    def _refine(self, boxes: Tensor, scores: Tensor, entries: Tensor) -> None:
        boxes[:, :2] += self.centre_shift * boxes[:, 2:]
        scores *= 1 - entries[:, self.uncertainty_entries].mean(axis=1, keepdims=True)

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        boxes, scores = super().decode_graph(output)
        doubt = heads.by_cell(output, self.entries)[:, self.uncertainty_entries].reduce("mean", 1)
        return boxes + (boxes[:, 2:] * self.centre_shift).pad((0, 0), (0, 2)), scores * doubt.scaled(-1, 1)

    def rows(self) -> Iterator[str]:
        yield "Gaussian_yolo"
