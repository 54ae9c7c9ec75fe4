"""A network as a graph of a few batched tensor operations.

Each layer is spelt out here once, with batch norm folded. The torch backend runs the graph, and the
ONNX exporter writes it down, so neither needs to know about layers.
"""

from collections.abc import Sequence

from ..layers.model import Model
from . import heads, layers, recurrent  # noqa: F401 - they register their layers
from .tracing import Trace


def trace(model: Model, outputs: Sequence[int]) -> Trace:
    """The graph of the layers that `outputs` depend on. This reads their parameters."""
    traced = Trace(model.input_shape)
    for layer in model.needed_for(outputs):
        traced.add(layer)
    return traced
