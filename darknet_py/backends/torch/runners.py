"""Two ways to run a program: call by call, or as one CUDA graph. Both report their layers' times."""

import functools
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from time import perf_counter

import torch

from ...graph.operations import Origin
from ...timing import Span, current_span, span
from .. import layer_span_name
from .devices import float32_settings
from .program import TorchProgram

# A run has full batches and one short batch. Each CUDA graph holds on to its working memory.
_MAX_CUDA_GRAPHS = 2


class Eager:
    """Runs a program call by call."""

    def __init__(self, program: TorchProgram, device: torch.device, threads: int | None) -> None:
        self._program = program
        self._device = device
        self._threads = threads

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with float32_settings(self._device, self._threads):
            inputs = [x.to(self._device) for x in inputs]
            return self._program(inputs, self._time_layer if current_span() else nullcontext)

    @contextmanager
    def _time_layer(self, layer: Origin) -> Iterator[None]:
        with span(layer_span_name(layer), layer.index):
            yield
            torch.get_device_module(self._device).synchronize()


class Replayed:
    """Captures a program as a CUDA graph, and replays that.

    At small batches, launching the kernels one by one takes longer than running them. The results are the
    graph's own buffers, which the next call overwrites.
    """

    def __init__(self, program: TorchProgram, device: torch.device) -> None:
        self._program = program
        self._device = device
        # The key is the batch size and whether layers are timed. The most recently used graph is last.
        self._graphs: dict[tuple[int, bool], _CudaGraph] = {}

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        timed = current_span() is not None
        key = len(inputs[0]), timed
        with torch.cuda.device(self._device):
            graph = self._graphs.pop(key, None)
            if graph is None:
                if len(self._graphs) == _MAX_CUDA_GRAPHS:
                    del self._graphs[next(iter(self._graphs))]
                with span("capture_graph"), float32_settings(self._device, None):
                    buffers = [x.to(self._device, copy=True) for x in inputs]
                    graph = _CudaGraph(self._program, buffers, timed)
            self._graphs[key] = graph
            return graph.replay(inputs)


class _CudaGraph:
    def __init__(self, program: TorchProgram, buffers: list[torch.Tensor], timed: bool) -> None:
        self._buffers = buffers
        # The first event is the start, which has no layer. Each later event is the end of a layer.
        self._events: list[tuple[Origin | None, torch.cuda.Event]] = []
        self._graph = torch.cuda.CUDAGraph()
        stream = _capture_stream(buffers[0].device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            program(buffers)  # The first call chooses the algorithms, which a capture does not allow.
        with (
            _pause_garbage_collection(),
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
        ):
            if timed:
                self._record_event(None)
            self._results = program(buffers, self._time_layer if timed else nullcontext)

    def _record_event(self, layer: Origin | None) -> None:
        event = torch.cuda.Event(enable_timing=True, external=True)
        self._events.append((layer, event))
        event.record()

    @contextmanager
    def _time_layer(self, layer: Origin) -> Iterator[None]:
        yield
        self._record_event(layer)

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
        """Yield each layer's time, as the device's own clock measured it."""
        for (_, before), (layer, after) in pairwise(self._events):
            assert layer is not None
            seconds = before.elapsed_time(after) / 1000
            yield Span(layer_span_name(layer), start, seconds, layer.index)
            start += seconds


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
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
    """All captures on a device share one stream, because cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device)
