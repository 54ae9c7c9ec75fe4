"""The kernels' own clocks, as spans for a profile."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from ...kernels.steps import STAGES
from ...kernels.workspace import Times
from ...timing import Span, after_recording
from .. import layer_span_name
from .schedule import LayerLabel


def add_spans(parent: Span, layers: Sequence[LayerLabel], times: Times) -> None:
    """Add a span for each layer of a run that has just ended.

    A stage's time is its mean over the threads. The rest of a layer's time was spent waiting.
    """
    after_recording(partial(_add, parent, layers, times * 1e-9, perf_counter()))


def _add(parent: Span, layers: Sequence[LayerLabel], seconds: NDArray[np.floating], now: float) -> None:
    # C's clock is set against Python's at the moment when the calling thread left the last step.
    # A thread that missed the run has zeros, and so has a step that was fused into a later one.
    clocks = np.ma.masked_equal(seconds[:, :, -2:], 0) + (now - seconds[0, -1, -1])
    start = float(clocks[:, :, 0].min())  # a worker that is woken may begin before the caller does
    ends = clocks[:, :, 1].min(axis=0).filled(0).tolist()  # when the first thread saw that each step was over
    stages = seconds[:, :, : len(STAGES)].mean(axis=0).tolist()
    current = None
    for layer, end, by_stage in zip(layers, ends, stages, strict=True):
        if current is None or current.layer != layer.index:
            current = Span(layer_span_name(layer), start, layer=layer.index)
            parent.children.append(current)
        for name, spent in zip(STAGES, by_stage, strict=True):
            if spent:
                current.children.append(Span(name, start, spent))
                start += spent
        start = max(start, end)
        current.seconds = start - current.start
