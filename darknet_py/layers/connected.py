"""The layers besides convolution that are built on a matrix product."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..graph import Constant, Node, Tracer, op
from ..ops import Tensor
from ..ops.activations import activate
from ..ops.gemm import multiply
from ..ops.im2col import convolve_transposed, im2col
from ..timing import span
from ..window import Window
from .base import MAX_STEP, MAX_WINDOW, ForwardContext, GemmShape, Layer, Site, in_words, shape_cell
from .convolutional import read_padding
from .normalization import NormalizingLayer


class Connected(NormalizingLayer):
    type = "connected"
    aliases = ("conn",)
    can_be_int8 = True

    def configure(self, section: Section, site: Site) -> None:
        self.output_shape = (section.integer("output", 1),)
        self.activation = self.read_activation("logistic")
        self.batch_normalize = section.flag("batch_normalize")
        self.declare("biases", self.outputs)
        self.declare("weights", self.outputs, self.inputs, is_matrix=True)
        self.declare_batch_norm(self.outputs)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        y = multiply(context.gemm, self._arrays["weights"], inputs[0].reshape(-1, 1))
        return activate(self.normalize(y.ravel()), self.activation)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        bank = self.filter_bank(self.constants["weights"])
        y = Node(op.DenseOp(bank), self.output_shape, inputs[0].reshape(-1))
        return self.normalize_graph(y).activate(self.activation)

    @property
    def gemm_shapes(self) -> list[GemmShape]:
        return [GemmShape(self.outputs, 1, self.inputs)]

    def rows(self) -> Iterator[str]:
        yield f"{'connected':37}{self.inputs:4d}  ->  {self.outputs:4d}"


class Local(Layer):
    """A convolution whose every position has filters of its own."""

    type = "local"

    def configure(self, section: Section, site: Site) -> None:
        channels, _, _ = self.take_image(site)
        self.filters = section.integer("filters", 1)
        self.activation = self.read_activation("logistic")
        size = section.integer("size", 1, high=MAX_WINDOW)
        stride = section.integer("stride", 1, high=MAX_STEP)
        pad = section.integer("pad", 0, low=0, high=MAX_STEP)
        # Any padding keeps the map's size, though it shifts the window by only `pad`.
        self.window = self.make_window(size, (stride, stride), size - 1 if pad else 0).padded_by(pad)
        self.output_shape = self.filters, *self.window.output_size
        self.declare("biases", *self.output_shape)
        self.declare("weights", self.window.positions, self.filters, channels, size, size)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        patches = im2col(inputs[0], self.window).T[:, :, None]
        weights = self.parameters["weights"].reshape(self.window.positions, self.filters, -1)
        with span("gemm"):
            y = np.matmul(weights, np.ascontiguousarray(patches))[:, :, 0].T
        return activate(y.reshape(self.output_shape) + self.parameters["biases"], self.activation)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        (x,) = inputs
        positions = self.window.positions
        # Number the pixels from 1, so that im2col's border of zeros picks a zero put before them.
        pixels = 1 + np.arange(x.shape[1] * x.shape[2], dtype=np.float32).reshape(1, *x.shape[1:])
        patches = x.reshape(len(x), -1).pad((0, 0), (1, 0)).take(im2col(pixels, self.window), 1)
        patches = patches.reshape(-1, positions).transpose(1, 0)
        weights = self.constants["weights"].reshape(positions, self.filters, patches.shape[1])
        y = Node(op.RowwiseMatMulOp(weights), (positions, self.filters), patches).transpose(1, 0)
        return y.reshape(*self.output_shape).scaled(1, self.constants["biases"]).activate(self.activation)

    @property
    def gemm_shapes(self) -> list[GemmShape]:
        return [GemmShape(self.filters, 1, self.input_shape[0] * self.window.size**2, self.window.positions)]

    @property
    def workspace_bytes(self) -> int:
        return 4 * self.window.positions * self.gemm_shapes[0].k

    def rows(self) -> Iterator[str]:
        before, after = (
            "{1} x {2} x {0} image".format(*shape) for shape in (self.input_shape, self.output_shape)
        )
        yield f"Local Layer: {before}, {self.filters} filters -> {after}"


class Deconvolutional(NormalizingLayer):
    """The transpose of a convolution from its output to its input."""

    type = "deconvolutional"
    aliases = ("deconv",)

    def configure(self, section: Section, site: Site) -> None:
        channels, height, width = self.take_image(site)
        self.filters = section.integer("filters", 1)
        self.activation = self.read_activation("logistic")
        self.batch_normalize = section.flag("batch_normalize")
        self.size = section.integer("size", 1, high=MAX_WINDOW)
        self.stride = section.integer("stride", 1, high=MAX_STEP)
        self.padding = read_padding(section, self.size)
        sides = [(side - 1) * self.stride + self.size - 2 * self.padding for side in (height, width)]
        if min(sides) < 1:
            raise self.size_fault(f"gets {in_words(self.input_shape)}, of which its padding leaves nothing")
        self.output_shape = self.filters, *sides
        self.window = Window.over(self.output_shape, self.size, (self.stride, self.stride), 2 * self.padding)
        self.declare("biases", self.filters)
        self.declare_batch_norm(self.filters)
        self.declare("weights", channels, self.filters, self.size, self.size)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        y = convolve_transposed(inputs[0], self._arrays["weights"], self.window, context.gemm)
        return activate(self.normalize(y), self.activation)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        shape = self.filters, self.input_shape[0], self.size, self.size
        bank = self.filter_bank(Constant(shape, np.swapaxes, self.constants["weights"], 0, 1))
        y = Node(op.ConvTransposeOp(bank, self.window), self.output_shape, *inputs)
        return self.normalize_graph(y).activate(self.activation)

    @property
    def gemm_shapes(self) -> list[GemmShape]:
        return [GemmShape(self.filters * self.size**2, self.window.positions, self.input_shape[0])]

    @property
    def workspace_bytes(self) -> int:
        return 4 * self.scratch_values

    @property
    def scratch_values(self) -> int:
        return self.window.positions * self.gemm_shapes[0].m

    def rows(self) -> Iterator[str]:
        shapes = f"{shape_cell(self.input_shape)}   ->  {shape_cell(self.output_shape)}"
        yield f"deconv{self.filters:5d} {self.size:2d} x{self.size:2d} /{self.stride:2d}  {shapes}"
