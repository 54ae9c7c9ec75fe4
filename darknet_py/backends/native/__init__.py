"""The native backend: Python plans once, at load, and C then runs whole segments of the network."""

import logging
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ...graph import Graph
from ...graph.operations import Origin
from ...graph.passes import fold_batch_norm
from ...kernels import Target, host_target, isas
from ...kernels.choice import Choice, dense, repeatable
from ...kernels.program import Pool, Program
from ...kernels.steps import Step
from ...kernels.views import Buffer, Storage, View
from ...layers.base import ForwardContext
from ...layers.heads import Candidates, Head
from ...layers.model import Model
from ...ops import Tensor
from ...timing import current_span, span
from .. import Backend, layer_span_name
from .lowering import Planned, plan_graph
from .plan import Action
from .spans import add_spans

log = logging.getLogger(__name__)

Narrowing = Callable[[Graph, Target], Graph]  # one of the passes in precision.py
_THREADED_FROM = 50_000  # parameters in a layer; on fewer, threads only wait for the interpreter
_Arrays = dict[Buffer, Tensor]  # the caller's


class _Segment(NamedTuple):
    """Steps that C runs in one call."""

    steps: range
    layers: list[Origin]  # of each step


def narrowing(model: Model, cpu: Target, precision: str = "f32") -> Narrowing | None:
    if not model.int8_layers and precision == "f32":
        return None
    from .precision import bfloat16_where_quicker, int8_where_quicker

    if model.int8_layers:
        if precision == "bf16":
            log.warning("running without bfloat16, since the model is in int8")
        return int8_where_quicker
    if not isas(cpu.features, "bf16"):
        log.warning("running in float32, since this processor has no bfloat16 instructions that are quicker")
        return None
    return bfloat16_where_quicker


def plan_model(
    model: Model,
    outputs: Sequence[int],
    cpu: Target,
    choose: Choice | None = None,
    narrow: Narrowing | None = None,
) -> Planned:
    """The heads' inputs stay where they lie, since boxes are decoded from there."""
    peeked = [model.layers[index].sources[0] for index in outputs if isinstance(model.layers[index], Head)]
    graph = fold_batch_norm(model.graph([*outputs, *peeked]))
    if narrow is None:
        return plan_graph(graph, cpu, choose or dense, len(peeked))
    # Rounding to fewer bits can turn a change in a float layer's last bit into a whole step.
    return plan_graph(narrow(graph, cpu), cpu, choose or repeatable, len(peeked))


def describe_plan(model: Model, threads: int | None = None, precision: str = "f32") -> dict[int, str]:
    """Each layer's algorithm and fusions. No weights are read."""
    cpu = host_target(threads)
    notes = plan_model(model, model.default_outputs, cpu, narrow=narrowing(model, cpu, precision)).plan.notes
    described = {layer.index: "not needed" for layer in model.layers}
    for layer in model.needed_for(model.default_outputs):
        described[layer.index] = " + ".join(notes[layer.index]) or "passes its input on"
    return described


class NativeBackend(Backend):
    name = "native"
    program_type = Program

    def __init__(
        self,
        model: Model,
        outputs: Sequence[int],
        cpu: Target,
        choose: Choice | None = None,
        narrow: Narrowing | None = None,
    ) -> None:
        super().__init__(model, outputs)
        planned = plan_model(model, outputs, cpu, choose, narrow)
        plan, body, self._results, self._head_inputs, self._states = planned
        self.program = self.program_type(plan.steps, plan.layout(planned.kept), Pool(cpu.threads))
        self._load(plan.loaders, cpu.threads)
        self.program.run(range(len(plan.setup)), {})

        self._input, *self._recalled = (plan.as_nchw[node] for node in plan.graph.inputs)
        self._whole = _segments(plan.actions, len(plan.setup))
        self._body = _segments(plan.actions[:body], len(plan.setup))

    def _load(self, loaders: Sequence[Callable[[Program], object]], threads: int) -> None:
        if threads == 1 or self.model.parameter_count < _THREADED_FROM * len(loaders):
            for load in loaders:
                load(self.program)
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as loading:
            list(loading.map(lambda load: load(self.program), loaders))

    def forward_image(self, image: Tensor, context: ForwardContext, results: list[Tensor]) -> None:
        pairs = list(zip(self._results, results, strict=True))
        arrays = {view.buffer: result for view, result in pairs if view.buffer.storage == Storage.CALLER}
        self._run(self._whole, image, context, arrays)
        for view, result in pairs:
            if arrays.get(view.buffer) is not result:
                result[...] = self._nchw(view, arrays).reshape(result.shape)

    def candidates(self, batch: Tensor, thresh: float, hier: float) -> list[Candidates]:
        """Boxes are decoded where the heads' inputs lie, so cells with no object are never copied."""
        found = []
        for slot, image in enumerate(batch):
            arrays: _Arrays = {}
            with span("forward_network"):
                self._run(self._body, image, self.context(slot), arrays)
            with span("get_network_boxes"):
                parts = []
                for head, (view, is_nhwc) in zip(self.heads, self._head_inputs, strict=True):
                    x = self.program.nhwc(view) if is_nhwc else self._nchw(view, arrays).reshape(view.shape)
                    parts.append(head.decode_input(x, thresh, hier))
                found.append(Candidates.concatenate(parts))
        return found

    def _run(
        self, parts: list[_Segment | Action], image: Tensor, context: ForwardContext, arrays: _Arrays
    ) -> None:
        arrays[self._input.buffer], recording = image, current_span()
        for place, view in enumerate(self._recalled):
            arrays[view.buffer] = context.state.get(place, np.zeros(view.size, np.float32))
        for segment in parts:
            if isinstance(segment, Action):
                self._run_in_numpy(segment, arrays)
            elif (times := self.program.run(segment.steps, arrays, timed=bool(recording))) is not None:
                add_spans(recording, segment.layers, times)
        for place, view in enumerate(self._states):
            context.state[place] = self._nchw(view, arrays).copy()

    def _run_in_numpy(self, action: Action, arrays: _Arrays) -> None:
        layer, work = action
        assert not isinstance(work, Step)
        with span(layer_span_name(layer), layer.index), np.errstate(all="ignore"):
            sources = zip(work.sources, work.node.inputs, strict=True)
            result = work.function(*(self._nchw(view, arrays).reshape(x.shape) for view, x in sources))
            self.program.values(work.target).reshape(work.node.shape)[...] = result

    def _nchw(self, view: View, arrays: _Arrays) -> Tensor:
        return arrays[view.buffer] if view.buffer.storage == Storage.CALLER else self.program.values(view)


def _segments(actions: list[Action], first_step: int) -> list[_Segment | Action]:
    segments: list[_Segment | Action] = []
    for in_c, group in groupby(actions, lambda action: isinstance(action.work, Step)):
        if in_c:
            layers = [action.layer for action in group]
            segments.append(_Segment(range(first_step, first_step := first_step + len(layers)), layers))
        else:
            segments += group
    return segments
