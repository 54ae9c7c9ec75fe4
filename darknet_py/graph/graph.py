"""A whole graph, and the context in which layers add to one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from ..ops import Shape
from .constants import Constant
from .nodes import Node, attribute, topological_order
from .operations import FillOp, InputOp


class State(NamedTuple):
    """What a recurrent layer carries between passes. It starts as zeros."""

    before: Node
    after: Node


class Tracer:
    """What a layer's `graph` needs besides its inputs."""

    def __init__(self, input_shape: Shape) -> None:
        self.input = Node(InputOp(), input_shape)
        self.states: list[State] = []

    def fill(self, values: Constant) -> Node:
        return Node(FillOp(values), values.shape, self.input)

    def read_state(self, *shape: int) -> Node:
        """Make the node for a state that the previous pass left."""
        return Node(InputOp(), shape)

    def write_state(self, before: Node, after: Node) -> Node:
        """Say that `after` takes the place of the state `before` in the next pass, and return `after`."""
        self.states.append(State(before, after))
        return after


class Graph:
    """`nodes` lists the operations in the order in which they run. Those that `first` needs come first."""

    def __init__(
        self, source: Node, outputs: Sequence[Node], states: Sequence[State] = (), first: Sequence[Node] = ()
    ) -> None:
        self.input = source
        self.outputs = list(outputs)
        self.states = list(states)
        self.inputs = [source, *(state.before for state in states)]
        self.results = [*outputs, *(state.after for state in states)]
        in_order = dict.fromkeys([*topological_order(first), *topological_order(self.results)])
        self.nodes = [node for node in in_order if node.inputs]

    def giving(self, outputs: Sequence[Node], first: Sequence[Node] = ()) -> "Graph":
        """The graph with the same input and states, and these outputs."""
        return Graph(self.input, outputs, self.states, first)

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """The nodes that read each node, in order. A node that reads a tensor twice is listed twice."""
        readers = defaultdict(list)
        for node in self.nodes:
            for source in node.inputs:
                readers[source].append(node)
        return readers

    def is_read_once(self, node: Node) -> bool:
        """Whether exactly one operation reads the node, which is also no result of the graph."""
        return len(self.readers[node]) == 1 and node not in self.results

    def rewritten(self, rule: Callable[[Node, Node], Node | None]) -> "Graph":
        """Replace each node by `rule(node, copy)`, or if that is None, by the copy.

        The copy reads the replacements of the node's inputs.
        """
        new = {node: node for node in self.inputs}
        for node in self.nodes:
            copy = node.remade(node.op, *[new[source] for source in node.inputs])
            replacement = rule(node, copy)
            new[node] = copy if replacement is None else replacement
            new[node].quantization = node.quantization
            if new[node].layer is None:
                attribute(node.layer, new[node])
        states = [State(before, new[after]) for before, after in self.states]
        return Graph(self.input, [new[node] for node in self.outputs], states)
