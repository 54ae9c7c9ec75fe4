"""The heads of YOLOv2 and YOLOv1."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..formats.tree import Tree
from ..graph import Node, Tracer, concat
from ..ops import Tensor
from ..ops.activations import logistic
from ..ops.softmax import path_products, softmax, softmax_by_group
from . import heads
from .base import ForwardContext, Site
from .heads import MAX_ANCHORS, Candidates, Head
from .softmax import read_class_tree, tree_softmax


class Region(Head):
    """Each anchor has x, y, width, height, any further coords, objectness and then the classes."""

    type = "region"
    type_id = 27

    def configure(self, section: Section, site: Site) -> None:
        self.classes = section.integer("classes", 20)
        self.coords = section.integer("coords", 4, low=4)
        count = section.integer("num", 1, high=MAX_ANCHORS)
        self.entries = self.coords + 1 + self.classes
        self.require_channels(site, count, self.entries)
        _, height, width = self.input_shape
        self.anchors = self.read_anchors(count)[:count] / np.array([width, height], np.float32)  # relative
        self.softmax = section.flag("softmax")
        self.background = section.flag("background")  # objectness is one more class
        classfix = section.integer("classfix", 0, low=-1)
        self.ignores_doubtful = classfix == -1 and self.dialect.region_interleaved
        self.tree = read_class_tree(section, self.classes)
        if self.dialect.region_interleaved:
            self.output_shape = height, width, count * self.entries

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        planes = inputs[0].reshape(len(self.anchors), self.entries, -1)
        y = planes.transpose(2, 0, 1).copy()  # [cell, anchor, entry]
        classes = y[..., self.coords + 1 :]
        if not self.dialect.region_interleaved:
            y[..., :2] = logistic(y[..., :2])
        if not self.background:
            y[..., self.coords] = logistic(y[..., self.coords])
        if self.tree:
            classes[:] = softmax_by_group(classes, self.tree.group_starts)
        elif self.softmax:
            rivals = y[..., self.coords :] if self.background else classes
            rivals[:] = softmax(rivals)
        elif self.dialect.region_logistic_classes:
            classes[:] = logistic(classes)
        return (y if self.dialect.region_interleaved else y.transpose(1, 2, 0)).reshape(self.output_shape)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        interleaved, rows = self.dialect.region_interleaved, heads.by_cell(inputs[0], self.entries)
        centre, geometry = rows[:, :2], rows[:, 2 : self.coords]
        objectness, classes = rows[:, self.coords : self.coords + 1], rows[:, self.coords + 1 :]
        if not self.background:
            objectness = objectness.activate("logistic")
        if self.tree:
            likelihoods = [objectness, tree_softmax(classes, self.tree)]
        elif self.softmax and self.background:
            likelihoods = [rows[:, self.coords :].softmax(1)]
        elif self.softmax:
            likelihoods = [objectness, classes.softmax(1)]
        else:
            squashing = "logistic" if self.dialect.region_logistic_classes else "linear"
            likelihoods = [objectness, classes.activate(squashing)]
        y = concat([centre if interleaved else centre.activate("logistic"), geometry, *likelihoods], 1)
        return y if interleaved else y.reshape(-1, len(inputs[0])).transpose(1, 0)

    def decode(self, output: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        _, height, width = self.input_shape
        interleaved = self.dialect.region_interleaved
        if interleaved:
            grid = output.reshape(height, width, -1, self.entries)
        else:
            grid = output.reshape(-1, self.entries, height, width).transpose(0, 2, 3, 1)
        objectness = np.ones_like(grid[..., 0]) if self.background else grid[..., self.coords]
        passed = (objectness > thresh) & (objectness >= (0.5 if self.ignores_doubtful else 0))
        found = passed.nonzero()
        rows, columns, anchors = found if interleaved else (*found[1:], found[0])
        entries, objectness = grid[found], objectness[found]

        offsets = logistic(entries[:, :2]) if interleaved else entries[:, :2]
        centres = (np.stack([columns, rows], axis=1) + offsets) / (width, height)
        sizes = np.exp(np.minimum(entries[:, 2:4], heads.LARGEST_EXPONENT)) * self.anchors[anchors]
        boxes = np.hstack([centres, sizes]).astype(np.float32)
        classes = entries[:, self.coords + 1 :]
        if self.tree:
            return Candidates(boxes, objectness, self._tree_scores(self.tree, classes, objectness, hier))
        return Candidates(boxes, objectness, heads.above(objectness[:, None] * classes, thresh))

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        if self.tree:
            raise self.section.fault(
                "tree", f"layer {self.index} [region] walks a tree for each box; leave out -decode"
            )
        interleaved = self.dialect.region_interleaved
        rows = output.reshape(-1, self.entries) if interleaved else heads.by_cell(output, self.entries)
        offsets = rows[:, :2].activate("logistic" if interleaved else "linear")
        centres = heads.image_centres(offsets, *self.input_shape[1:])
        boxes = concat([centres, heads.anchored_sizes(rows[:, 2:4], self.anchors)], 1)
        objectness, scores = rows[:, self.coords : self.coords + 1], rows[:, self.coords + 1 :]
        if self.ignores_doubtful:
            objectness *= objectness.map("above", float(np.nextafter(np.float32(0.5), np.float32(0))))
        if not self.background:
            scores = objectness * scores
        if interleaved:
            return boxes, scores
        by_anchor = np.arange(len(rows)).reshape(-1, len(self.anchors)).T
        return boxes.take(by_anchor, 0), scores.take(by_anchor, 0)

    def _tree_scores(self, tree: Tree, conditional: Tensor, objectness: Tensor, hier: float) -> Tensor:
        """One class for each box: the most specific that is likely enough."""
        scores = np.zeros_like(conditional)
        for box, likelihoods in enumerate(path_products(conditional, tree.parents)):
            if self.dialect.region_descends_tree:
                scores[box, _descend(tree, likelihoods, hier)] = objectness[box]
            else:
                last_likely = np.flatnonzero(likelihoods > 0.5)[-1:]
                scores[box, last_likely] = likelihoods[last_likely]
        return scores

    def rows(self) -> Iterator[str]:
        yield "detection"


def _descend(tree: Tree, likelihoods: Tensor, hier: float) -> int:
    """Start at the best root, and step to the best child while the path stays above `hier`.

    As in C, the path multiplies likelihoods that are themselves products down from the root.
    """
    node, path = -1, 1.0
    while (children := np.flatnonzero(tree.parents == node)).size:
        best = children[likelihoods[children].argmax()]
        path *= likelihoods[best]
        if node >= 0 and not path > hier:
            break
        node = int(best)
    return node


class Detection(Head):
    """Three flat blocks: [cell][classes], [cell][box] objectness and [cell][box][x, y, width, height]."""

    type = "detection"
    type_id = 5
    undoes_letterbox = False

    def configure(self, section: Section, site: Site) -> None:
        self.classes, self.boxes = section.integer("classes", 1), section.integer("num", 1)
        self.side, self.coords = section.integer("side", 7), section.integer("coords", 4, low=4)
        self.softmax, self.sqrt = section.flag("softmax"), section.flag("sqrt")
        self.output_shape = (self.side**2 * (self.classes + self.boxes * (1 + self.coords)),)
        if self.inputs != self.outputs:
            raise section.fault(
                "classes",
                f"[detection] gets {self.inputs} values, but its side, num and classes need {self.outputs}; "
                f"set output={self.outputs} in the layer before it",
            )

    def _blocks(self, flat: Tensor) -> list[Tensor]:
        cells = self.side**2
        blocks = np.split(flat, [cells * self.classes, cells * (self.classes + self.boxes)])
        return [block.reshape(cells, -1) for block in blocks]

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        y = inputs[0].flatten()
        if self.softmax:
            classes = self._blocks(y)[0]
            classes[:] = softmax(classes)
        return y

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        flat, count = inputs[0].reshape(-1), self.side**2 * self.classes
        if not self.softmax:
            return flat
        return concat([flat[:count].reshape(-1, self.classes).softmax(1).reshape(-1), flat[count:]])

    def decode(self, output: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        classes, objectness, geometry = self._blocks(output.ravel())
        scores = heads.above(objectness[:, :, None] * classes[:, None], thresh)
        cells, _ = found = np.nonzero(scores.any(axis=2))
        boxes = geometry.reshape(len(geometry), self.boxes, -1)[found][:, :4].copy()
        boxes[:, :2] = (boxes[:, :2] + np.stack([cells % self.side, cells // self.side], axis=1)) / self.side
        boxes[:, 2:] **= 2 if self.sqrt else 1
        return Candidates(boxes, objectness[found], scores[found])

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        cells = self.side**2
        first, second = cells * self.classes, cells * (self.classes + self.boxes)
        scores = output[first:second].reshape(cells, -1, 1) * output[:first].reshape(cells, 1, -1)
        geometry = output[second:].reshape(-1, self.coords)
        centres, sizes = heads.image_centres(geometry[:, :2], self.side, self.side), geometry[:, 2:4]
        return concat([centres, sizes * sizes if self.sqrt else sizes], 1), scores.reshape(-1, self.classes)

    def rows(self) -> Iterator[str]:
        yield "Detection Layer"
