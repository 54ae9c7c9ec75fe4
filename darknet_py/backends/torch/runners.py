"""Two ways to run a program: call by call, or as one CUDA graph. Both report their layers' times."""

import functools
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from time import perf_counter

import torch

from ...graph.operations import Origin
from ...timing import Span, current_span, span
from .. import layer_span_name
from .devices import our_settings
from .program import TorchProgram

_MOST_GRAPHS = 2  # a run has full batches and one short one; each graph keeps the memory that it works in


class Eager:
    def __init__(self, program: TorchProgram, device: torch.device, threads: int | None) -> None:
        self._program, self._device, self._threads = program, device, threads

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with our_settings(self._device, self._threads):
            inputs = [x.to(self._device) for x in inputs]
            return self._program(inputs, self._timed if current_span() else nullcontext)

    @contextmanager
    def _timed(self, layer: Origin) -> Iterator[None]:
        with span(layer_span_name(layer), layer.index):
            yield
            torch.get_device_module(self._device).synchronize()


class Replayed:
    """At small batches, launching the kernels one by one takes longer than running them.

    The results are the graph's own buffers, which the next call overwrites.
    """

    def __init__(self, program: TorchProgram, device: torch.device) -> None:
        self._program, self._device = program, device
        self._graphs: dict[tuple[int, bool], _Graph] = {}  # the most recently used is last

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        key = len(inputs[0]), (timed := current_span() is not None)
        with torch.cuda.device(self._device):
            if (graph := self._graphs.pop(key, None)) is None:
                if len(self._graphs) == _MOST_GRAPHS:
                    del self._graphs[next(iter(self._graphs))]
                with span("capture_graph"), our_settings(self._device, None):
                    graph = _Graph(self._program, [x.to(self._device, copy=True) for x in inputs], timed)
            self._graphs[key] = graph
            return graph.replay(inputs)


class _Graph:
    def __init__(self, program: TorchProgram, buffers: list[torch.Tensor], timed: bool) -> None:
        self._buffers = buffers
        self._marks: list[tuple[Origin | None, torch.cuda.Event]] = []  # the start, then each layer's end
        self._graph = torch.cuda.CUDAGraph()
        stream = _capture_stream(buffers[0].device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            program(buffers)  # algorithms are chosen on first use, which cannot be captured
        with (
            _collector_paused(),
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
        ):
            if timed:
                self._mark(None)
            self._results = program(buffers, self._marked if timed else nullcontext)

    def _mark(self, layer: Origin | None) -> None:
        self._marks.append((layer, event := torch.cuda.Event(enable_timing=True, external=True)))
        event.record()

    @contextmanager
    def _marked(self, layer: Origin) -> Iterator[None]:
        yield
        self._mark(layer)

    def replay(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with span("cuda_push_array"):
            for buffer, x in zip(self._buffers, inputs, strict=True):
                buffer.copy_(x)
        started = perf_counter()
        self._graph.replay()
        if parent := current_span():
            torch.cuda.current_stream().synchronize()
            parent.children += self._spans(started)
        return self._results

    def _spans(self, start: float) -> Iterator[Span]:
        """By the device's own clock."""
        for (_, before), (layer, after) in zip(self._marks, self._marks[1:], strict=False):
            assert layer is not None
            seconds = before.elapsed_time(after) / 1000
            yield Span(layer_span_name(layer), start, seconds, layer.index)
            start += seconds


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Destroying a forgotten graph during a capture would spoil the capture (pytorch#161037)."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Just one, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
