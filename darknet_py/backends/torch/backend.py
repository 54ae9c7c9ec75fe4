"""The backend itself: batches to the device, recurrent state, and as little as possible back."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ...errors import DarknetError
from ...graph import Graph, Node, attribute, concat
from ...graph.decomposition import decompose
from ...graph.passes import fold_batch_norm
from ...heads.base import BoxHead, Candidates
from ...heads.tables import by_cell, stacked
from ...heads.yolo import YoloHead
from ...ops import Tensor
from ...timing import span
from .. import Backend
from .devices import report_out_of_memory
from .program import DeviceConstants, TorchProgram
from .runners import Eager, Replayed

_Runner = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[int],
        heads: Sequence[BoxHead],
        *,
        model_name: str,
        threads: int | None,
        device: torch.device,
        half: bool,
    ) -> None:
        """`outputs` are the layers that the graph's outputs belong to. `model_name` is for messages."""
        super().__init__(outputs, [output.shape for output in graph.outputs], heads)
        self.device = device
        self.half = half
        self._model_name = model_name
        self._yolos = [head for head in self.heads if isinstance(head, YoloHead)]
        graph = decompose(fold_batch_norm(graph))
        constants = DeviceConstants(device)

        def runner(results: list[Node]) -> _Runner:
            program = TorchProgram(graph.giving(results), constants, torch.float16 if half else torch.float32)
            return Replayed(program, device) if device.type == "cuda" else Eager(program, device, threads)

        with report_out_of_memory(device, "for the weights"):
            self._forward = runner(graph.outputs)
            self._tabulate = None
            if self._yolos and self._yolos == self.heads:
                self._tabulate = runner(_box_table(graph, self.outputs, self._yolos))
        self._state_shapes = [state.before.shape for state in graph.states]
        self.reset()

    def reset(self) -> None:
        # Each has a row for every place in the batch that has been used.
        self._states = [torch.zeros(0, *shape, device=self.device).float() for shape in self._state_shapes]

    def forward(self, batch: Tensor) -> list[Tensor]:
        if not len(batch):
            return super().forward(batch)
        with report_out_of_memory(self.device, f"for a batch of {len(batch)}"):
            results = self._run(self._forward, batch)
            with span("cuda_pull_array"):
                return [result.to("cpu", copy=True).numpy() for result in results]

    def candidates(self, batch: Tensor, thresh: float, hier: float) -> list[Candidates]:
        """Only the boxes whose objectness passes leave the device."""
        if self._tabulate is None or not len(batch):
            return super().candidates(batch, thresh, hier)
        with report_out_of_memory(self.device, f"for a batch of {len(batch)}"):
            with span("forward_network"):
                table, objectness = self._run(self._tabulate, batch)
            with span("get_network_boxes"):
                passed = (objectness.view(-1) > thresh).nonzero().view(-1)
                entries = table.flatten(0, 1).index_select(0, passed).cpu().numpy()
                return self._decode(passed.cpu().numpy(), entries, len(batch), thresh)

    def _decode(self, passed: np.ndarray, entries: Tensor, images: int, thresh: float) -> list[Candidates]:
        """`passed` counts through the table's rows: by image, head, row, column and anchor."""
        found = []
        first = 0
        for _ in range(images):
            parts = []
            for head in self._yolos:
                grid = *head.input_shape[1:], len(head.anchors)
                own = slice(*passed.searchsorted([first, first + math.prod(grid)]))
                cells = np.array(np.unravel_index(passed[own] - first, grid)).T
                parts.append(head.decode_entries(cells, entries[own, : head.entries], thresh))
                first += math.prod(grid)
            found.append(Candidates.concatenate(parts))
        return found

    # A capture in inference mode would break the later captures of the rest of the program (pytorch#166792).
    @torch.inference_mode(False)
    @torch.no_grad()
    def _run(self, runner: _Runner, batch: Tensor) -> list[torch.Tensor]:
        count = len(batch)
        states = [
            torch.cat([state, state.new_zeros(max(count - len(state), 0), *state.shape[1:])])
            for state in self._states
        ]
        x = torch.from_numpy(np.require(batch, requirements="W"))
        results = runner([x, *(state[:count] for state in states)])
        if self.half and not torch.stack([result.sum() for result in results]).sum().isfinite():
            raise DarknetError(f"the values inside {self._model_name} overflow float16; leave out -half")
        wanted = len(results) - len(states)
        self._states = [torch.cat([new, states[at][count:]]) for at, new in enumerate(results[wanted:])]
        return results[:wanted]


def _box_table(graph: Graph, indices: list[int], heads: Sequence[YoloHead]) -> list[Node]:
    """The outputs of all the heads as [boxes, entries], in Darknet's order, and each box's objectness."""
    outputs = [graph.outputs[indices.index(head.index)] for head in heads]
    tables = [by_cell(output, head.entries) for output, head in zip(outputs, heads, strict=True)]
    columns = [slice(head.objectness_entry, head.objectness_entry + 1) for head in heads]
    results = [stacked(tables), concat([table[:, at] for table, at in zip(tables, columns, strict=True)])]
    attribute(outputs[-1].layer, *results)
    return results
