"""The graph of each layer that carries state."""

import math

import numpy as np

from ..layers.recurrent import Gru, History, Lstm, Rnn
from .functions import activate, logistic
from .tracing import Trace, traces
from .values import Value, concat


@traces(Rnn)
def _rnn(layer: Rnn, trace: Trace, x: Value) -> Value:
    parts = layer.parts
    previous = trace.recall(*parts["self"].output_shape)
    hidden = trace.apply(parts["input"], x) + trace.apply(parts["self"], previous)
    hidden = trace.remember(previous, hidden + previous if layer.shortcut else hidden)
    return trace.apply(parts["output"], hidden)


@traces(Gru)
def _gru(layer: Gru, trace: Trace, x: Value) -> Value:
    def gate(name: str, state: Value) -> Value:
        return trace.apply(layer.parts[f"input_{name}"], x) + trace.apply(layer.parts[f"state_{name}"], state)

    hidden = trace.recall(layer.outputs)
    update, reset = logistic(gate("z", hidden)), logistic(gate("r", hidden))
    candidate = activate(gate("h", reset * hidden), layer.candidate_activation)
    return trace.remember(hidden, update * hidden + (1 - update) * candidate)


@traces(Lstm)
def _lstm(layer: Lstm, trace: Trace, x: Value) -> Value:
    parts, limit = layer.parts, layer.cell_limit
    hidden, previous = trace.recall(*layer.output_shape), trace.recall(*layer.output_shape)
    if "bottleneck" in parts:
        x = activate(trace.apply(parts["bottleneck"], concat([hidden, x])), layer.cell_activation)

    def gate(name: str, cell: Value) -> Value:
        reads = {f"input_{name}": x, f"state_{name}": hidden, f"cell_{name}": cell}
        first, *rest = (trace.apply(parts[part], read) for part, read in reads.items() if part in parts)
        return sum(rest, first)

    update = activate(gate("g", previous), layer.cell_activation)
    cell = logistic(gate("f", previous)) * previous + logistic(gate("i", previous)) * update
    trace.remember(previous, cell.clip(-limit, limit) if math.isfinite(limit) else cell)
    output = trace.remember(hidden, logistic(gate("o", cell)) * activate(cell, layer.cell_activation))
    if layer.shortcut:
        first_half = np.arange(layer.outputs) < layer.outputs // 2
        return output + x * first_half.reshape(x.shape)
    return output


@traces(History)
def _history(layer: History, trace: Trace, x: Value) -> Value:
    earlier = trace.recall(*layer.output_shape)
    return trace.remember(earlier, concat([x, earlier[: len(earlier) - len(x)]]))
