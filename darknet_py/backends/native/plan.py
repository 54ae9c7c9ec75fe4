"""What the planner produces, and the tensors that it keeps track of on the way."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...graph import Constant, Graph, Node, op
from ...graph.constants import read
from ...graph.evaluator import numpy_function
from ...graph.passes import place_concatenations
from ...kernels import Target, operations
from ...kernels.choice import Choice
from ...kernels.program import Layout, Program
from ...kernels.steps import Step
from ...kernels.views import Storage, View
from ...ops import as_image


class InNumPy:
    """An operation that has no kernel, between NCHW views."""

    def __init__(self, node: Node, sources: list[View], target: View) -> None:
        self.node, self.sources, self.target, self.views = node, sources, target, [*sources, target]

    def load(self, _: Program) -> None:
        self.function = numpy_function(self.node)


class Action(NamedTuple):
    layer: op.Origin  # that a profile charges it to
    work: Step | InNumPy


def image_shape(node: Node) -> tuple[int, int, int]:
    """Any tensor but an image is one long pixel."""
    return as_image(node.shape if len(node.shape) == 3 else (math.prod(node.shape),))


class Plan:
    """A tensor may exist as NHWC, as NCHW or as both. It is converted when first asked for."""

    layer: op.Origin  # the one being planned

    def __init__(self, graph: Graph, cpu: Target, choose: Choice) -> None:
        self.graph, self.cpu, self.choose = graph, cpu, choose
        self.places = place_concatenations(graph)
        self.loaders: list[Callable[[Program], object]] = []  # independent; they fill the constants
        self.setup: list[Step] = []  # run once, after the loaders
        self.actions: list[Action] = []
        self.notes: dict[int, list[str]] = defaultdict(list)  # for `layers -plan`
        self.packed: dict[tuple[object, ...], tuple[View, View]] = {}  # weights and biases, for sharing
        self.stored_winograd_bytes = 0
        self.as_nhwc: dict[Node, View] = {}
        self.as_nchw = {node: View.dense(*image_shape(node), storage=Storage.CALLER) for node in graph.inputs}
        self._buffers: dict[Node, View] = {}

    def emit(self, *works: Step | InNumPy) -> None:
        self.actions += [Action(self.layer, work) for work in works]

    def note(self, text: str, layer: op.Origin | None = None) -> None:
        if text not in (notes := self.notes[(layer or self.layer).index]):
            notes.append(text)

    def constants(self, shape: tuple[int, ...], *constants: Constant) -> list[View]:
        """NHWC views of this shape, over which the constants are broadcast at load."""
        views = [View.dense(*as_image(shape), storage=Storage.CONSTANT) for _ in constants]

        def load(program: Program) -> None:
            for view, values in zip(views, read(*constants), strict=True):
                program.nhwc(view)[:] = values.reshape(as_image(np.atleast_1d(values).shape))

        self.loaders.append(load)
        return views

    def nhwc(self, node: Node, *, strided: bool = False) -> View:
        """Its pixels are evenly spaced, unless the kernel that asks can follow any strides."""
        if node not in self.as_nhwc:
            self.emit(operations.from_nchw(self.cpu, self.as_nchw[node], self.produce(node)))
        if not (strided or (view := self.as_nhwc[node]).has_even_pixels):
            self.emit(operations.add(self.cpu, view, self.produce(node)))
        return self.as_nhwc[node]

    def nchw(self, node: Node, storage: Storage = Storage.ARENA) -> View:
        if node not in self.as_nchw:
            self.emit(operations.to_nchw(self.cpu, self.nhwc(node), self.produce_nchw(node, storage)))
        return self.as_nchw[node]

    def buffer_of(self, node: Node) -> View:
        """Where a tensor belongs: inside a concatenation that joins it, or else in memory of its own."""
        nested = []
        while node not in self._buffers and node in self.places:
            nested.append(node)
            node = self.places[node].concatenation
        if node not in self._buffers:
            self._buffers[node] = View.nhwc(*image_shape(node), node.stored_quantization)
        view = self._buffers[node]
        for inner in reversed(nested):
            view = self._buffers[inner] = view.channel_range(self.places[inner].channel, len(inner))
        return view

    def produce(self, node: Node, view: View | None = None) -> View:
        """Record that a tensor is, or is about to be, in its own buffer or in `view`."""
        self.as_nhwc[node] = view or self.buffer_of(node)
        return self.as_nhwc[node]

    def produce_nchw(self, node: Node, storage: Storage = Storage.ARENA) -> View:
        self.as_nchw[node] = View.dense(*image_shape(node), storage=storage, dtype=node.dtype)
        return self.as_nchw[node]

    @property
    def steps(self) -> list[Step]:
        return [*self.setup, *(action.work for action in self.actions if isinstance(action.work, Step))]

    def layout(self, kept: Iterable[View]) -> Layout:
        """`kept` are the views that Python reads when a pass is over."""
        uses = [step.views for step in self.setup]
        for _, work in self.actions:
            fused = uses[len(uses) - work.fused :] if isinstance(work, Step) else []  # they run with it
            uses.append([view for views in (*fused, work.views) for view in views])
        return Layout(self.steps, [*uses, kept], self.cpu.threads)
