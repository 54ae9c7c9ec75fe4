"""A network as a graph of a few typed operations, which is all that the planner, torch and ONNX read.

Each layer's `graph` method adds its nodes. Passes then rewrite the graph, and each reader picks its own.
"""

from . import operations as op
from .constants import ONE, ZERO, Constant, FilterBank
from .graph import Graph, Tracer
from .nodes import Node, attribute, concat

__all__ = ["ONE", "ZERO", "Constant", "FilterBank", "Graph", "Node", "Tracer", "attribute", "concat", "op"]
