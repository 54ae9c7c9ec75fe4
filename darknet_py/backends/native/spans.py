"""The kernels' own clocks, as spans for a profile."""

from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from ...kernels.steps import STAGES
from ...layers.base import Layer
from ...timing import Span
from ..reference import layer_span_name


def add_spans(parent: Span | None, layers: list[Layer], times: NDArray[np.int64]) -> None:
    """Add a span for each layer of a run that has just ended.

    A stage's time is its mean over the threads, so what a layer's stages leave is time spent waiting.
    """
    if parent is None:
        return
    # A step is over when the first thread sees that it is. One that took no part in the run has zeros.
    ended = np.where(times[:, :, -1] > 0, times[:, :, -1], times[0, -1, -1]).min(axis=0) * 1e-9
    began = np.minimum(np.append(times[0, 0, -2] * 1e-9, ended[:-1]), ended)
    starts = (began + (perf_counter() - ended[-1])).tolist()
    stages = (times[:, :, : len(STAGES)].mean(axis=0) * 1e-9).tolist()
    current = None
    for layer, start, seconds, by_stage in zip(layers, starts, (ended - began).tolist(), stages, strict=True):
        if current is None or current.layer != layer.index:
            parent.children.append(current := Span(layer_span_name(layer), start, layer=layer.index))
        current.seconds += seconds
        for name, spent in zip(STAGES, by_stage, strict=True):
            if spent:
                current.children.append(Span(name, start, min(spent, seconds)))
                start, seconds = start + spent, max(seconds - spent, 0.0)
