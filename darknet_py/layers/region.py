"""The heads of YOLOv2 and YOLOv1. `heads/region.py` and `heads/detection.py` describe their layouts."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..graph import Node, Tracer, concat
from ..heads.detection import DetectionHead
from ..heads.region import RegionHead
from ..heads.tables import by_cell
from ..ops import Tensor
from .base import ForwardContext, Site
from .heads import MAX_ANCHORS, Head, anchor_pairs
from .softmax import parents_of, read_class_tree, tree_softmax


class Region(Head):
    type = "region"
    record: RegionHead

    def configure(self, section: Section, site: Site) -> None:
        self.classes = section.integer("classes", 20)
        coords = section.integer("coords", 4, low=4)
        count = section.integer("num", 1, high=MAX_ANCHORS)
        self.entries = coords + 1 + self.classes
        self.require_channels(site, count, self.entries)
        _, height, width = self.input_shape
        # The cfg gives anchors in cells. The layer keeps them as fractions of the network's input.
        self.anchors = self.read_anchors(count)[:count]
        self.anchors /= np.array([width, height], np.float32)
        softmax = section.flag("softmax")
        background = section.flag("background")
        classfix = section.integer("classfix", 0, low=-1)
        self.tree = read_class_tree(section, self.classes)
        interleaved = self.dialect.region_interleaved
        if interleaved:
            self.output_shape = height, width, count * self.entries
        self.record = RegionHead(
            index=self.index,
            source=self.sources[0],
            input_shape=self.input_shape,
            classes=self.classes,
            anchors=anchor_pairs(self.anchors),
            coords=coords,
            softmax=softmax,
            logistic_classes=self.dialect.region_logistic_classes,
            background=background,
            least_objectness=0.5 if classfix == -1 and interleaved else 0.0,
            interleaved=interleaved,
            tree=parents_of(self.tree),
            descends_tree=self.dialect.region_descends_tree,
        )

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return self.record.activate(inputs[0])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        head = self.record
        rows = by_cell(inputs[0], head.entries)
        centre = rows[:, :2]
        geometry = rows[:, 2 : head.coords]
        objectness = rows[:, head.coords : head.coords + 1]
        classes = rows[:, head.coords + 1 :]
        if not head.background:
            objectness = objectness.activate("logistic")
        if self.tree:
            likelihoods = [objectness, tree_softmax(classes, self.tree)]
        elif head.softmax and head.background:
            likelihoods = [rows[:, head.coords :].softmax(1)]
        elif head.softmax:
            likelihoods = [objectness, classes.softmax(1)]
        else:
            likelihoods = [objectness, classes.activate("logistic" if head.logistic_classes else "linear")]
        if head.interleaved:
            return concat([centre, geometry, *likelihoods], 1)
        y = concat([centre.activate("logistic"), geometry, *likelihoods], 1)
        return y.reshape(-1, len(inputs[0])).transpose(1, 0)

    def rows(self) -> Iterator[str]:
        yield "detection"


class Detection(Head):
    type = "detection"
    record: DetectionHead

    def configure(self, section: Section, site: Site) -> None:
        self.classes = section.integer("classes", 1)
        self.record = DetectionHead(
            index=self.index,
            source=self.sources[0],
            input_shape=self.input_shape,
            classes=self.classes,
            boxes=section.integer("num", 1),
            side=section.integer("side", 7),
            coords=section.integer("coords", 4, low=4),
            softmax=section.flag("softmax"),
            sqrt=section.flag("sqrt"),
        )
        head = self.record
        self.output_shape = (head.side**2 * (head.classes + head.boxes * (1 + head.coords)),)
        if self.inputs != self.outputs:
            raise section.fault(
                "classes",
                f"[detection] gets {self.inputs} values, but its side, num and classes need {self.outputs}; "
                f"set output={self.outputs} in the layer before it",
            )

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return self.record.activate(inputs[0])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        flat = inputs[0].reshape(-1)
        if not self.record.softmax:
            return flat
        class_values = self.record.side**2 * self.classes
        classes = flat[:class_values].reshape(-1, self.classes).softmax(1)
        return concat([classes.reshape(-1), flat[class_values:]])

    def rows(self) -> Iterator[str]:
        yield "Detection Layer"
