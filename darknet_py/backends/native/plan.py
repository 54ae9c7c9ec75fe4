"""What the planner produces, and the tensors that it keeps track of on the way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...kernels import Target, choice, operations
from ...kernels.program import Floats, Layout, Program
from ...kernels.steps import Step
from ...kernels.views import Storage, View
from ...layers.base import INPUT, Layer, as_image
from ...layers.model import Model
from .graph import Graph


class InNumPy(NamedTuple):
    """A function of planes that has no kernel."""

    function: Callable[..., Floats]  # of a context and the sources
    sources: list[View]
    target: View

    @property
    def views(self) -> list[View]:
        return [*self.sources, self.target]


class Action(NamedTuple):
    layer: Layer  # that a profile charges it to
    work: Step | InNumPy


class Plan:
    """A tensor may exist as pixels, as planes or as both. It is converted when first asked for."""

    def __init__(self, model: Model, outputs: Sequence[int], cpu: Target) -> None:
        self.model, self.cpu = model, cpu
        self.choose: choice.Choice = choice.dense
        self.graph = Graph(model, outputs)
        self.input = View.dense(*as_image(model.input_shape), storage=Storage.CALLER)
        self.loaders: list[Callable[[Program], object]] = []  # independent; they fill the constants
        self.setup: list[Step] = []  # run once, after the loaders
        self.actions: list[Action] = []
        self.notes: dict[int, list[str]] = defaultdict(list)  # for `layers -plan`
        self.shared: dict[tuple[object, ...], tuple[View, View]] = {}  # packed weights and biases
        self.stored_winograd_bytes = 0
        self.layer = model.layers[0]  # the one being planned
        self._pixels: dict[int, View] = {}
        self._planes: dict[int, View] = {INPUT: self.input}
        self._homes: dict[int, View] = {}

    def emit(self, *works: Step | InNumPy) -> None:
        self.actions += [Action(self.layer, work) for work in works]

    def note(self, text: str, layer: Layer | None = None) -> None:
        self.notes[(layer or self.layer).index].append(text)

    def constants(self, read: Callable[[], Iterable[Floats]], *views: View) -> None:
        """Have dense views filled, at load, with the arrays that `read` gives."""

        def load(program: Program) -> None:
            for view, array in zip(views, read(), strict=True):
                program.values(view)[:] = array.ravel()

        self.loaders.append(load)

    def channel_pair(self, channels: int, read: Callable[[], Iterable[Floats]]) -> tuple[View, View]:
        """Constants with a scale and a shift for each channel."""
        scales, shifts = (View.dense(channels, storage=Storage.CONSTANT) for _ in range(2))
        self.constants(read, scales, shifts)
        return scales, shifts

    def has_pixels(self, index: int) -> bool:
        return self.graph.origin(index) in self._pixels

    def is_planned(self, index: int) -> bool:
        return self.has_pixels(index) or self.graph.origin(index) in self._planes

    def pixels(self, index: int) -> View:
        index = self.graph.origin(index)
        if index not in self._pixels:
            self.emit(operations.from_nchw(self.cpu, self._planes[index], self.produce(index)))
        return self._pixels[index]

    def planes(self, index: int) -> View:
        index = self.graph.origin(index)
        if index not in self._planes:
            self.emit(operations.to_nchw(self.cpu, self._pixels[index], self.produce_planes(index)))
        return self._planes[index]

    def home(self, index: int) -> View:
        """Where a tensor's pixels belong: inside a route that joins it, or else in a buffer of their own."""
        chain = []
        while index not in self._homes and index in self.graph.places:
            chain.append(index)
            index = self.graph.places[index].route
        if index not in self._homes:
            self._homes[index] = View.nhwc(*as_image(self.model.shape_of(index)))
        view = self._homes[index]
        for inner in reversed(chain):
            channels = self.model.shape_of(inner)[0]
            view = self._homes[inner] = view.channel_range(self.graph.places[inner].channel, channels)
        return view

    def produce(self, index: int, view: View | None = None) -> View:
        """Record that a tensor's pixels are, or are about to be, at its home or in `view`."""
        self._pixels[index] = view or self.home(index)
        return self._pixels[index]

    def produce_planes(self, index: int) -> View:
        self._planes[index] = View.dense(*as_image(self.model.shape_of(index)))
        return self._planes[index]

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
