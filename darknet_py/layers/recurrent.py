"""The layers that carry state from one forward pass to the next. The state starts as zeros."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from ..formats.cfg import Section
from ..graph import Node, Tracer, concat
from ..ops import Shape, Tensor
from ..ops.activations import activate, logistic
from .base import ForwardContext, GemmShape, Layer, Parameters, Site, in_words
from .connected import Connected
from .convolutional import Convolutional

_Options = dict[str, object]


class Recurrent(Layer):
    """A layer made of named sublayers. Its parameters are theirs, as `sublayer.name`."""

    def configure(self, section: Section, site: Site) -> None:
        self.parts: dict[str, Layer] = {}  # in file order
        self._site = site
        self.build(section)
        del self._site

    def build(self, section: Section) -> None:
        raise NotImplementedError

    def add(self, name: str, kind: type[Layer], input_shape: Shape, **options: object) -> Layer:
        inherited = {key: int(self.section.flag(key)) for key in ("batch_normalize", "dontload")}
        section = self.section.derived(self.section.name, **inherited, **options)
        part = kind(section, self._site._replace(input_shape=input_shape))
        self.parts[name] = part
        part.read_stored = partial(self._parameters_of, name)
        self.specs += [spec._replace(name=f"{name}.{spec.name}") for spec in part.specs]
        return part

    def add_connected(self, name: str, input_shape: Shape, outputs: int, activation: str = "linear") -> None:
        self.add(name, Connected, input_shape, output=outputs, activation=activation)

    def add_convolution(self, name: str, input_shape: Shape, filters: int, options: _Options) -> None:
        """Add a convolution. It must keep the map's size, because its result is added to the state."""
        part = self.add(name, Convolutional, input_shape, filters=filters, **options)
        if part.output_shape[1:] != input_shape[1:]:
            raise self.section.fault(
                "pad", f"[{self.type}] must keep its {in_words(input_shape[1:])} size; set stride=1 and pad=1"
            )

    def convolution_options(self, default_activation: str, default_pad: int = 0) -> _Options:
        defaults = {"size": 3, "stride": 1, "dilation": 1, "pad": default_pad, "padding": 0}
        defaults |= {"groups": 1, "xnor": 0}
        options = {key: self.section.integer(key, value, low=0) for key, value in defaults.items()}
        return {**options, "activation": self.read_activation(default_activation)}

    def _parameters_of(self, part: str) -> Parameters:
        return {spec.name: self._arrays[f"{part}.{spec.name}"] for spec in self.parts[part].specs}

    def run(self, name: str, context: ForwardContext, x: Tensor) -> Tensor:
        return self.parts[name].forward(context, x)

    def read_state(self, context: ForwardContext, *shape: int) -> Tensor:
        return context.state[self.index] if self.index in context.state else np.zeros(shape, np.float32)

    @property
    def gemm_shapes(self) -> list[GemmShape]:
        return [shape for part in self.parts.values() for shape in part.gemm_shapes]

    @property
    def workspace_bytes(self) -> int:
        return max(part.workspace_bytes for part in self.parts.values())

    @property
    def scratch_values(self) -> int:
        return max(part.scratch_values for part in self.parts.values())

    @property
    def listed_flops(self) -> float:
        return sum(part.listed_flops for part in self.parts.values())

    def rows(self) -> Iterator[str]:
        yield f"{self.type.upper()} Layer: {self.inputs} inputs, {self.outputs} outputs"
        yield from ("\t\t" + row for name in self.listed_parts() for row in self.parts[name].rows())

    def image_rows(self) -> Iterator[str]:
        channels, height, width = self.input_shape
        filters = self.output_shape[0]
        yield f"{self.type.upper()} Layer: {height} x {width} x {channels} image, {filters} filters"
        indent = self.dialect.pick(pjreddie="\t\t", alexeyab="")
        yield from (indent + row for name in self.listed_parts() for row in self.parts[name].rows())

    def listed_parts(self) -> Iterable[str]:
        return self.parts


class Rnn(Recurrent):
    type = "rnn"

    def build(self, section: Section) -> None:
        self.output_shape = (section.integer("output", 1),)
        hidden = section.integer(self.dialect.rnn_width_key, self.outputs)
        activation = self.read_activation("logistic")
        self_activations = {0: activation, 1: "logistic", 2: "loggy"}
        self_activation = self_activations[section.integer("logistic", 0, low=0, high=2)]
        self.shortcut = section.flag("shortcut")
        self.add_connected("input", self.input_shape, hidden, activation)
        self.add_connected("self", (hidden,), hidden, self_activation)
        self.add_connected("output", (hidden,), self.outputs, activation)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        previous = self.read_state(context, *self.parts["self"].output_shape)
        hidden = self.run("input", context, inputs[0]) + self.run("self", context, previous)
        if self.shortcut:
            hidden = hidden + previous
        context.state[self.index] = hidden
        return self.run("output", context, hidden)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        previous = tracer.read_state(*self.parts["self"].output_shape)
        hidden = self.parts["input"].trace(tracer, *inputs) + self.parts["self"].trace(tracer, previous)
        hidden = tracer.write_state(previous, hidden + previous if self.shortcut else hidden)
        return self.parts["output"].trace(tracer, hidden)


class Crnn(Rnn):
    type = "crnn"

    def build(self, section: Section) -> None:
        _, height, width = self.take_image(self._site)
        # pjreddie's program names the widths differently, and always pads.
        suffix = "_filters" if "hidden_filters" in section or "output_filters" in section else ""
        hidden = section.integer(f"hidden{suffix}", 1)
        filters = section.integer(f"output{suffix}", 1)
        options = self.convolution_options("logistic", default_pad=1 if suffix else 0)
        self.shortcut = section.flag("shortcut")
        self.output_shape = filters, height, width
        self.add_convolution("input", self.input_shape, hidden, options)
        self.add_convolution("self", (hidden, height, width), hidden, options)
        self.add_convolution("output", (hidden, height, width), filters, options)

    def rows(self) -> Iterator[str]:
        return self.image_rows()


class Gru(Recurrent):
    type = "gru"

    def build(self, section: Section) -> None:
        self.output_shape = (section.integer("output", 1),)
        self.candidate_activation = "tanh" if section.flag("tanh") else "logistic"
        for side in self.dialect.gru_sets:
            for gate in "zrh":
                shape = self.input_shape if side == "input" else self.output_shape
                self.add_connected(f"{side}_{gate}", shape, self.outputs)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        def gate(name: str, state: Tensor) -> Tensor:
            return self.run(f"input_{name}", context, inputs[0]) + self.run(f"state_{name}", context, state)

        hidden = self.read_state(context, self.outputs)
        update = logistic(gate("z", hidden))
        reset = logistic(gate("r", hidden))
        candidate = activate(gate("h", reset * hidden), self.candidate_activation)
        hidden = update * hidden + (1 - update) * candidate
        context.state[self.index] = hidden
        return hidden

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        def gate(name: str, state: Node) -> Node:
            from_input = self.parts[f"input_{name}"].trace(tracer, *inputs)
            return from_input + self.parts[f"state_{name}"].trace(tracer, state)

        hidden = tracer.read_state(self.outputs)
        update = gate("z", hidden).activate("logistic")
        reset = gate("r", hidden).activate("logistic")
        candidate = gate("h", reset * hidden).activate(self.candidate_activation)
        return tracer.write_state(hidden, update * hidden + update.scaled(-1, 1) * candidate)

    def listed_parts(self) -> Iterable[str]:
        return (f"{side}_{gate}" for gate in "zrh" for side in ("input", "state"))


class Lstm(Recurrent):
    type = "lstm"
    cell_activation = "tanh"
    cell_limit = np.inf
    shortcut = False

    def build(self, section: Section) -> None:
        self.output_shape = (section.integer("output", 1),)
        for side, shape in (("state", self.output_shape), ("input", self.input_shape)):
            for gate in self.dialect.lstm_gates:
                self.add_connected(f"{side}_{gate}", shape, self.outputs)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        hidden, cell = self.read_state(context, 2, *self.output_shape)
        if "bottleneck" in self.parts:
            x = activate(self.run("bottleneck", context, np.concatenate([hidden, x])), self.cell_activation)

        def gate(name: str, cell: Tensor) -> Tensor:
            reads = {f"input_{name}": x, f"state_{name}": hidden, f"cell_{name}": cell}
            first, *rest = (self.run(part, context, reads[part]) for part in reads if part in self.parts)
            return sum(rest, first)

        update = activate(gate("g", cell), self.cell_activation)
        cell = logistic(gate("f", cell)) * cell + logistic(gate("i", cell)) * update
        output = logistic(gate("o", cell)) * activate(cell, self.cell_activation)
        context.state[self.index] = np.stack([output, np.clip(cell, -self.cell_limit, self.cell_limit)])
        if self.shortcut:  # the bottleneck is added to the first half of the values
            output.flat[: output.size // 2] += x.flat[: output.size // 2]
        return output

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        (x,) = inputs
        parts = self.parts
        limit = self.cell_limit
        hidden = tracer.read_state(*self.output_shape)
        previous = tracer.read_state(*self.output_shape)
        if "bottleneck" in parts:
            x = parts["bottleneck"].trace(tracer, concat([hidden, x])).activate(self.cell_activation)

        def gate(name: str, cell: Node, activation: str = "logistic") -> Node:
            reads = {f"input_{name}": x, f"state_{name}": hidden, f"cell_{name}": cell}
            first, *rest = (parts[part].trace(tracer, read) for part, read in reads.items() if part in parts)
            return sum(rest, first).activate(activation)

        update = gate("g", previous, self.cell_activation)
        cell = gate("f", previous) * previous + gate("i", previous) * update
        tracer.write_state(previous, cell.map("clip", -limit, limit) if limit < np.inf else cell)
        output = tracer.write_state(hidden, gate("o", cell) * cell.activate(self.cell_activation))
        if self.shortcut:
            first_half = np.zeros(x.shape, np.float32)
            first_half.flat[: self.outputs // 2] = 1
            return output + x * first_half
        return output

    def listed_parts(self) -> Iterable[str]:
        order = ["input", "state", "bottleneck", "cell"]
        return sorted(self.parts, key=lambda name: order.index(name.partition("_")[0]))


class ConvLstm(Lstm):
    type = "conv_lstm"

    def build(self, section: Section) -> None:
        channels, height, width = self.take_image(self._site)
        filters = section.integer("output", 1)
        self.output_shape = filters, height, width
        self.cell_activation = self.read_activation("tanh", "lstm_activation")
        self.cell_limit = section.integer("state_constrain", 32, low=0) or np.inf
        add = partial(self.add_convolution, filters=filters, options=self.convolution_options("linear"))
        if section.flag("peephole"):
            for gate in "fio":
                add(f"cell_{gate}", self.output_shape)
        if not section.flag("bottleneck"):
            for gate in "figo":
                add(f"state_{gate}", self.output_shape)
        elif channels == filters:
            add("bottleneck", (2 * filters, height, width))
            self.shortcut = section.flag("shortcut")
        else:
            raise section.fault("bottleneck", f"bottleneck=1 needs output={channels}, the input's channels")
        for gate in "figo":
            add(f"input_{gate}", self.input_shape)

    def rows(self) -> Iterator[str]:
        return self.image_rows()


class History(Layer):
    """The last few inputs as one stack of channels, the newest first."""

    type = "history"

    def configure(self, section: Section, site: Site) -> None:
        channels, height, width = self.take_image(site)
        self.output_shape = channels * section.integer("history_size", 4), height, width

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        earlier = context.state.get(self.index, np.zeros(self.output_shape, np.float32))
        stack = np.concatenate([inputs[0], earlier[: -len(inputs[0])]])
        context.state[self.index] = stack
        return stack

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        (x,) = inputs
        earlier = tracer.read_state(*self.output_shape)
        return tracer.write_state(earlier, concat([x, earlier[: len(earlier) - len(x)]]))

    def rows(self) -> Iterator[str]:
        yield f"HISTORY {self.shapes_cell()}"
