"""The graph as it grows, layer by layer, and the table of what each kind of layer adds to it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..layers.base import INPUT, Layer, Shape
from ..layers.convolutional import Convolutional
from ..ops import Tensor
from .values import Value, ancestry

Rule = TypeVar("Rule", bound=Callable[..., Value])

# Keyed by `forward`, so that a subclass inherits a rule only if it also inherits the maths.
RULES: dict[Callable[..., Any], Callable[..., Value]] = {}


def traces(kind: type[Layer]) -> Callable[[Rule], Rule]:
    """Declare that `rule(layer, trace, *inputs)` computes what `kind.forward` does."""

    def register(rule: Rule) -> Rule:
        RULES[kind.forward] = rule
        return rule

    return register


class State(NamedTuple):
    """What a recurrent layer carries between passes. It starts as zeros."""

    before: Value
    after: Value


class Trace:
    def __init__(self, input_shape: Shape) -> None:
        self.input = Value("Input", input_shape)
        self.input.layer = INPUT
        self.outputs = {INPUT: self.input}  # by layer index
        self.states: list[State] = []
        self._folded: dict[tuple[Layer, bool], tuple[Tensor, Tensor]] = {}

    def add(self, layer: Layer) -> None:
        states = len(self.states)
        output = self.outputs[layer.index] = self.apply(layer, *map(self.outputs.__getitem__, layer.sources))
        self.attribute(layer, output, *(state.after for state in self.states[states:]))

    def apply(self, layer: Layer, *inputs: Value) -> Value:
        if (rule := RULES.get(type(layer).forward)) is None:
            raise layer.section.fault(
                None, f"layer {layer.index} [{layer.type}] runs only on the native and reference backends"
            )
        if len(inputs) == 1:
            inputs = (inputs[0].reshape(*layer.input_shape),)
        return rule(layer, self, *inputs).reshape(*layer.output_shape)

    def attribute(self, layer: Layer, *results: Value) -> None:
        """Count the new operations behind `results` as the layer's."""
        for value in ancestry(results, lambda value: value.layer is None):
            value.layer = layer.index

    def recall(self, *shape: int) -> Value:
        return Value("Input", shape)

    def remember(self, recalled: Value, update: Value) -> Value:
        self.states.append(State(recalled, update))
        return update

    def folded(self, layer: Convolutional) -> tuple[Tensor, Tensor]:
        """`layer.folded()`, as the very same arrays for layers that share their weights."""
        if (key := (layer.shares or layer, layer.binary)) not in self._folded:
            self._folded[key] = layer.folded()
        return self._folded[key]
