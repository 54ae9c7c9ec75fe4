"""The head of YOLOv2 and YOLO9000."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..formats.tree import Tree
from ..graph import Node, concat
from ..ops import Tensor
from ..ops.activations import logistic
from ..ops.softmax import path_products, softmax, softmax_by_group
from .base import LARGEST_EXPONENT, Anchors, BoxHead, Candidates, zero_up_to
from .tables import anchored_sizes, by_cell, image_centres


@dataclass(frozen=True, kw_only=True)
class RegionHead(BoxHead):
    """Each anchor has x, y, width, height, any further coords, objectness and then the classes."""

    type = "region"
    type_id = 27

    anchors: Anchors
    coords: int  # how many values come before the objectness
    softmax: bool  # over the classes
    logistic_classes: bool  # what applies to the classes when there is no softmax
    background: bool  # the objectness is one more class
    least_objectness: float  # a box below this is dropped, whatever the threshold
    interleaved: bool  # the output is [row][column][anchor][entry] with raw x and y; otherwise it is planar
    tree: tuple[int, ...]  # each class's parent, or -1 for a root; empty if the classes form no tree
    descends_tree: bool  # while the path is above `hier`; otherwise the last class above one half is taken

    @property
    def entries(self) -> int:
        """How many values each anchor has in each cell."""
        return self.coords + 1 + self.classes

    def activate(self, x: Tensor) -> Tensor:
        planes = x.reshape(len(self.anchors), self.entries, -1)
        y = planes.transpose(2, 0, 1).copy()  # [cell, anchor, entry]
        classes = y[..., self.coords + 1 :]
        if not self.interleaved:
            y[..., :2] = logistic(y[..., :2])
        if not self.background:
            y[..., self.coords] = logistic(y[..., self.coords])
        if self.tree:
            classes[:] = softmax_by_group(classes, self._tree.group_starts)
        elif self.softmax:
            competing = y[..., self.coords :] if self.background else classes
            competing[:] = softmax(competing)
        elif self.logistic_classes:
            classes[:] = logistic(classes)
        if self.interleaved:
            return y.reshape(*self.input_shape[1:], -1)
        return y.transpose(1, 2, 0).reshape(self.input_shape)

    def decode(self, output: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        _, height, width = self.input_shape
        if self.interleaved:
            grid = output.reshape(height, width, -1, self.entries)
        else:
            grid = output.reshape(-1, self.entries, height, width).transpose(0, 2, 3, 1)
        objectness = np.ones_like(grid[..., 0]) if self.background else grid[..., self.coords]
        found = ((objectness > thresh) & (objectness >= self.least_objectness)).nonzero()
        entries, objectness = grid[found], objectness[found]
        if self.interleaved:
            rows, columns, anchors = found
            offsets = logistic(entries[:, :2])
        else:
            anchors, rows, columns = found
            offsets = entries[:, :2]

        centres = (np.stack([columns, rows], axis=1) + offsets) / (width, height)
        sizes = np.exp(np.minimum(entries[:, 2:4], LARGEST_EXPONENT)) * self._anchor_array[anchors]
        boxes = np.hstack([centres, sizes]).astype(np.float32)
        classes = entries[:, self.coords + 1 :]
        if self.tree:
            return Candidates(boxes, objectness, self._tree_scores(classes, objectness, hier))
        return Candidates(boxes, objectness, zero_up_to(objectness[:, None] * classes, thresh))

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        """A head with a tree has no such graph, because each box takes its own path through the tree."""
        if self.tree:
            raise ValueError(f"the head of layer {self.index} has a tree")
        rows = output.reshape(-1, self.entries) if self.interleaved else by_cell(output, self.entries)
        offsets = rows[:, :2].activate("logistic" if self.interleaved else "linear")
        centres = image_centres(offsets, *self.input_shape[1:])
        boxes = concat([centres, anchored_sizes(rows[:, 2:4], self._anchor_array)], 1)
        objectness = rows[:, self.coords : self.coords + 1]
        scores = rows[:, self.coords + 1 :]
        if self.least_objectness:
            just_below = np.nextafter(np.float32(self.least_objectness), np.float32(0))
            objectness *= objectness.map("above", float(just_below))
        if not self.background:
            scores = objectness * scores
        if self.interleaved:
            return boxes, scores
        by_anchor = np.arange(len(rows)).reshape(-1, len(self.anchors)).T
        return boxes.take(by_anchor, 0), scores.take(by_anchor, 0)

    @cached_property
    def _anchor_array(self) -> Tensor:
        return np.array(self.anchors, np.float32)

    @cached_property
    def _tree(self) -> Tree:
        return Tree(np.array(self.tree, np.intp))

    def _tree_scores(self, conditional: Tensor, objectness: Tensor, hier: float) -> Tensor:
        """Give each box one class: the most specific class that is likely enough."""
        scores = np.zeros_like(conditional)
        for box, likelihoods in enumerate(path_products(conditional, self._tree.parents)):
            if self.descends_tree:
                scores[box, _descend(self._tree, likelihoods, hier)] = objectness[box]
            else:
                last_likely = np.flatnonzero(likelihoods > 0.5)[-1:]
                scores[box, last_likely] = likelihoods[last_likely]
        return scores


def _descend(tree: Tree, likelihoods: Tensor, hier: float) -> int:
    """Start at the best root, and step to the best child while the path stays above `hier`.

    As in C, the path multiplies likelihoods that are themselves products down from the root.
    """
    node = -1
    path = 1.0
    while (children := np.flatnonzero(tree.parents == node)).size:
        best = children[likelihoods[children].argmax()]
        path *= likelihoods[best]
        if node >= 0 and not path > hier:
            break
        node = int(best)
    return node
