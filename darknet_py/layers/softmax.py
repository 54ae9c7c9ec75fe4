"""The softmax layer."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..formats.lists import resolve
from ..formats.tree import Tree, parse_tree, read_tree
from ..graph import Node, Tracer, concat
from ..ops import Tensor, as_image
from ..ops.softmax import softmax, softmax_by_group
from .base import ForwardContext, Layer, Site


def read_class_tree(section: Section, classes: int) -> Tree | None:
    if "tree" not in section:
        return None
    name = section.text("tree")
    if name in section.attached:
        tree = parse_tree(section.attached[name], f"{section.origin}: {name}")
    else:
        tree = read_tree(resolve(name, section.origin))
    if len(tree) != classes:
        raise section.fault("tree", f"{name} has {len(tree)} classes, but the layer has {classes}")
    return tree


def parents_of(tree: Tree | None) -> tuple[int, ...]:
    """The tree as a task holds it."""
    return tuple(tree.parents.tolist()) if tree else ()


def tree_softmax(x: Node, tree: Tree) -> Node:
    """A softmax over each run of siblings in [rows, classes]. Runs of one length are done together."""
    starts = tree.group_starts
    lengths = np.diff(starts, append=len(tree))
    tables = [starts[lengths == length, None] + np.arange(length) for length in np.unique(lengths)]
    parts = [x.take(runs, 1).reshape(len(x), *runs.shape).softmax(2).reshape(len(x), -1) for runs in tables]
    return concat(parts, 1).take(np.concatenate(tables, axis=None).argsort(), 1)


class Softmax(Layer):
    type = "softmax"
    aliases = ("soft",)
    needs_float32 = True

    def configure(self, section: Section, site: Site) -> None:
        self.groups = section.integer("groups", 1)
        if self.inputs % self.groups:
            raise section.fault("groups", f"groups={self.groups} must divide the {self.inputs} inputs")
        self.temperature = section.number("temperature", 1.0)
        if self.temperature == 0:
            raise section.fault("temperature", "temperature cannot be 0")
        self.spatial = section.flag("spatial")  # over the channels of each pixel
        self.tree = read_class_tree(section, self.inputs)
        if self.spatial and not self.tree:
            self.temperature = 1.0  # as in C
        if as_image(self.input_shape)[1:] == (1, 1):
            self.output_shape = (self.inputs,)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        x = inputs[0] / np.float32(self.temperature)
        if self.tree:
            y = softmax_by_group(x.ravel(), self.tree.group_starts)
        else:
            y = softmax(x, axis=0) if self.spatial else softmax(x.reshape(self.groups, -1))
        return y.reshape(self.output_shape)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        x = inputs[0] * (1 / self.temperature)
        if self.tree:
            return tree_softmax(x.reshape(1, -1), self.tree)
        if self.spatial:
            return x.softmax(0)
        return x.reshape(self.groups, -1).softmax(1) if self.groups > 1 else x.reshape(-1).softmax(0)

    def rows(self) -> Iterator[str]:
        yield f"{'softmax':47}{self.inputs:4d}"
