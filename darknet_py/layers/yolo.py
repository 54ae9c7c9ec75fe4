"""The heads of YOLOv3 and its successors. `heads/yolo.py` describes their layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..formats.cfg import Section
from ..graph import Node, Tracer, op
from ..heads.yolo import GaussianYoloHead, YoloHead
from ..ops import Tensor, as_image
from .base import ForwardContext, Site
from .heads import MAX_ANCHORS, Head, anchor_pairs

# How far the box's centre is from the point that the network predicts, in box sizes.
_CENTRE_SHIFTS = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}


class Yolo(Head):
    type = "yolo"
    objectness_entry = YoloHead.objectness_entry
    record: YoloHead

    def configure(self, section: Section, site: Site) -> None:
        self.classes = section.integer("classes", 20)
        self._choose_anchors(section, site)
        self.entries = self.objectness_entry + 1 + self.classes
        self.require_channels(site, len(self.mask), self.entries)
        self.scale_x_y = section.number("scale_x_y", 1.0)
        self.new_coords = section.flag("new_coords") and self.type == "yolo"
        kind = section.choice("nms_kind", "default", ("default", "greedynms", "diounms", "cornersnms"))
        self.nms_exponent = {"greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}.get(kind)
        self._warn_of_contradictions(section, site)
        self.record = self._make_record(
            index=self.index,
            source=self.sources[0],
            input_shape=self.input_shape,
            classes=self.classes,
            anchors=anchor_pairs(self.anchors),
            scale_x_y=self.scale_x_y,
            new_coords=self.new_coords,
        )

    def _make_record(self, **fields: Any) -> YoloHead:
        return YoloHead(**fields)

    def _choose_anchors(self, section: Section, site: Site) -> None:
        """The cfg gives anchors in pixels. The layer keeps them as fractions of the network's input."""
        count = section.integer("num", 1, high=MAX_ANCHORS)
        anchors = self.read_anchors(count)
        self.mask = section.integers("mask") or list(range(count))
        if not all(0 <= index < len(anchors) for index in self.mask):
            raise section.fault("mask", f"mask must choose from anchors 0 to {len(anchors) - 1}")
        _, height, width = as_image(site.network_input)
        anchors /= np.array([width, height], np.float32)
        self.all_anchors = anchors[: max(count, max(self.mask) + 1)]
        self.anchors = anchors[self.mask]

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

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return self.record.activate(inputs[0])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        is_logistic, gain, offset = self.record.entry_activation
        count = len(self.anchors)
        squash = op.SquashOp(np.tile(is_logistic, count), np.tile(gain, count), np.tile(offset, count))
        return Node(squash, self.output_shape, *inputs)


class GaussianYolo(Yolo):
    type = "gaussian_yolo"
    objectness_entry = GaussianYoloHead.objectness_entry

    def _make_record(self, **fields: Any) -> YoloHead:
        point = self.section.choice("yolo_point", "center", _CENTRE_SHIFTS)
        return GaussianYoloHead(centre_shift=_CENTRE_SHIFTS[point], **fields)

    def rows(self) -> Iterator[str]:
        yield "Gaussian_yolo"
