"""The native backend: Python plans once, at load, and C then runs whole segments of the network."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ... import kernels
from ...kernels import Target, choice
from ...kernels.program import Pool, Program
from ...kernels.steps import Step
from ...kernels.views import Buffer, Storage, View
from ...layers.base import Context, Layer
from ...layers.heads import Candidates
from ...layers.model import Model
from ...ops import Tensor
from ...timing import current_span, span
from .. import Backend
from .lowering import plan_network
from .plan import Action, InNumPy
from .spans import add_spans


class _Segment(NamedTuple):
    """Steps that C runs in one call."""

    steps: range
    layers: list[Layer]  # of each step


def describe_plan(model: Model, threads: int | None = None) -> dict[int, str]:
    """Each layer's algorithm and fusions. No weights are read."""
    notes = plan_network(model, model.default_outputs, kernels.host_target(threads)).plan.notes
    return {layer.index: " + ".join(notes.get(layer.index, ["not needed"])) for layer in model.layers}


class NativeBackend(Backend):
    name = "native"

    def __init__(
        self,
        model: Model,
        outputs: Sequence[int],
        cpu: Target,
        choose: choice.Choice = choice.dense,
        program_type: type[Program] = Program,
    ) -> None:
        super().__init__(model, outputs)
        planned = plan_network(model, outputs, cpu, choose)
        plan = planned.plan
        self._program = program = program_type(plan.steps, plan.layout(planned.kept), Pool(cpu.threads))
        with ThreadPoolExecutor(cpu.threads) as loading:
            list(loading.map(lambda load: load(program), plan.loaders))
        program.run(range(len(plan.setup)), {})

        self._input, self._results = plan.input.buffer, planned.results
        self._head_inputs = planned.head_inputs
        self._whole = _segments(plan.actions, len(plan.setup))
        self._body = _segments(plan.actions[: planned.body], len(plan.setup))

    def forward_image(self, image: Tensor, context: Context, results: list[Tensor]) -> None:
        pairs = list(zip(self._results, results, strict=True))
        arrays = {view.buffer: result for view, result in pairs if view.buffer.storage == Storage.CALLER}
        arrays[self._input] = image
        self._run(self._whole, context, arrays)
        for view, result in pairs:
            if arrays.get(view.buffer) is not result:
                result[...] = self._planes(view, arrays).reshape(result.shape)

    def candidates(self, batch: Tensor, thresh: float, hier: float) -> list[Candidates]:
        """Boxes are decoded where the heads' inputs lie, so cells with no object are never copied."""
        found = []
        for slot, image in enumerate(batch):
            arrays = {self._input: image}
            with span("forward_network"):
                self._run(self._body, self.context(slot), arrays)
            with span("get_network_boxes"):
                parts = []
                for head in self.heads:
                    view, is_pixels = self._head_inputs[head.index]
                    x = (
                        self._program.nhwc(view)
                        if is_pixels
                        else self._planes(view, arrays).reshape(view.shape)
                    )
                    parts.append(head.decode_input(x, thresh, hier))
                found.append(Candidates.joined(parts))
        return found

    def _run(
        self, segments: list[_Segment | InNumPy], context: Context, arrays: dict[Buffer, Tensor]
    ) -> None:
        recording = current_span()
        for segment in segments:
            if isinstance(segment, InNumPy):
                result = segment.function(context, *(self._planes(view, arrays) for view in segment.sources))
                self._program.values(segment.target)[:] = np.ravel(result)
            elif (times := self._program.run(segment.steps, arrays, timed=bool(recording))) is not None:
                add_spans(recording, segment.layers, times)

    def _planes(self, view: View, arrays: dict[Buffer, Tensor]) -> Tensor:
        return arrays[view.buffer] if view.buffer.storage == Storage.CALLER else self._program.values(view)


def _segments(actions: list[Action], first_step: int) -> list[_Segment | InNumPy]:
    segments: list[_Segment | InNumPy] = []
    for in_c, group in groupby(actions, lambda action: isinstance(action.work, Step)):
        if in_c:
            layers = [action.layer for action in group]
            segments.append(_Segment(range(first_step, first_step := first_step + len(layers)), layers))
        else:
            segments += [action.work for action in group if isinstance(action.work, InNumPy)]
    return segments
