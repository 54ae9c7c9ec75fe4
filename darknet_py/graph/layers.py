"""The graph of each feed-forward layer but the detection heads."""

import math

import numpy as np

from ..layers import normalization, pointwise, pooling, reshaping, routing
from ..layers.antialiasing import Blur
from ..layers.base import Layer
from ..layers.connected import Connected, Deconvolutional, Local
from ..layers.convolutional import Convolutional, coordconv_planes
from ..layers.groupnorm import GroupNorm
from ..layers.resize import Coordinates, Resize
from ..layers.softmax import Softmax
from ..layers.solo import Solo
from ..ops.im2col import im2col
from ..ops.pooling import LOWEST
from ..window import Axis
from .functions import activate, convolve, logistic, max_pool, padded_mean_pool, softmax_by_group
from .tracing import Trace, traces
from .values import Value, concat


@traces(Layer)
def _identity(layer: Layer, trace: Trace, x: Value) -> Value:
    return x


# Matrix products


@traces(Convolutional)
def _convolutional(layer: Convolutional, trace: Trace, x: Value) -> Value:
    border = 0.0
    if layer.xnor:
        x, border = 2 * x.above(0) - 1, layer.dialect.xnor_border
    y = activate(convolve(x, layer.window, *trace.folded(layer), border), layer.applied_activation)
    y = _blurred(y, layer.blur)
    if layer.coordconv:
        y = concat([y.beside(coordconv_planes(*y.shape[1:])[: len(y)]), y[3:]])
    return y


def _blurred(x: Value, blur: Blur | None) -> Value:
    return convolve(x, blur.window, blur.weights, np.zeros(len(x), np.float32)) if blur else x


@traces(Connected)
def _connected(layer: Connected, trace: Trace, x: Value) -> Value:
    parameters = layer.read_parameters()
    scale, shift = layer.affine(parameters)
    y = Value("Gemm", layer.output_shape, x.reshape(-1), parameters["weights"] * scale[:, None], shift)
    return activate(y, layer.activation)


@traces(Local)
def _local(layer: Local, trace: Trace, x: Value) -> Value:
    parameters, positions = layer.read_parameters(), layer.window.positions
    # Number the pixels from 1, so that im2col's border of zeros picks a zero put before them.
    pixels = 1 + np.arange(math.prod(x.shape[1:]), dtype=np.float32).reshape(1, *x.shape[1:])
    patches = x.reshape(len(x), -1).pad((0, 0), (1, 0)).take(im2col(pixels, layer.window), 1)
    weights = parameters["weights"].reshape(positions, layer.filters, -1).swapaxes(1, 2)
    y = Value(
        "RowwiseMatMul", (positions, layer.filters), patches.reshape(-1, positions).transpose(1, 0), weights
    )
    return activate(y.transpose(1, 0).reshape(*layer.output_shape) + parameters["biases"], layer.activation)


@traces(Deconvolutional)
def _deconvolutional(layer: Deconvolutional, trace: Trace, x: Value) -> Value:
    parameters = layer.read_parameters()
    scale, shift = layer.affine(parameters)
    weights = parameters["weights"] * scale[:, None, None]
    y = Value(
        "ConvTranspose", layer.output_shape, x, weights, shift, stride=layer.stride, padding=layer.padding
    )
    return activate(y, layer.activation)


# Normalisation


@traces(normalization.BatchNorm)
def _batch_norm(layer: normalization.BatchNorm, trace: Trace, x: Value) -> Value:
    per_channel = -1, *[1] * (len(x.shape) - 1)
    return x.scaled(*(array.reshape(per_channel) for array in layer.affine(layer.read_parameters())))


@traces(GroupNorm)
def _group_norm(layer: GroupNorm, trace: Trace, x: Value) -> Value:
    parameters = layer.read_parameters()
    affine = parameters["scales"], parameters["biases"]
    y = Value("GroupNorm", x.shape, x, *affine, groups=layer.groups, epsilon=layer.epsilon)
    return activate(y, layer.activation)


@traces(normalization.LocalResponseNorm)
def _local_response_norm(layer: normalization.LocalResponseNorm, trace: Trace, x: Value) -> Value:
    size = layer.size
    squares = (x * x).pad(((size - 1) // 2, size // 2))
    total = sum((squares[first : first + len(x)] for first in range(1, size)), squares[: len(x)])
    return x * (total - squares[size - 1 : size]).scaled(layer.alpha, layer.kappa) ** -layer.beta


@traces(normalization.L2Norm)
def _l2_norm(layer: Layer, trace: Trace, x: Value) -> Value:
    return x / (x * x).reduce("ReduceSum", 0).map("Sqrt")


@traces(Softmax)
def _softmax(layer: Softmax, trace: Trace, x: Value) -> Value:
    x = x.scaled(1 / layer.temperature)
    if layer.tree:
        return softmax_by_group(x.reshape(1, -1), layer.tree)
    if layer.spatial:
        return x.softmax(0)
    return x.reshape(layer.groups, -1).softmax(1) if layer.groups > 1 else x.reshape(-1).softmax(0)


# Pooling


@traces(pooling.MaxPool)
def _max_pool(layer: pooling.MaxPool, trace: Trace, x: Value) -> Value:
    if layer.across_channels:
        channels, sides = layer.output_shape[0], x.shape[1:]
        stacked = x.pad((0, -len(x) % channels), fill=LOWEST).reshape(-1, channels, *sides)
        return _blurred(stacked.reduce("ReduceMax", 0).reshape(channels, *sides), layer.blur)
    return _blurred(max_pool(x, layer.window), layer.blur)


@traces(pooling.LocalAvgPool)
def _local_avg_pool(layer: pooling.LocalAvgPool, trace: Trace, x: Value) -> Value:
    def cells_inside(axis: Axis, inputs: int, outputs: int) -> np.ndarray:
        first = np.arange(outputs) * axis.stride - axis.before
        return (first + axis.size).clip(0, inputs) - first.clip(0, inputs)

    with np.errstate(divide="ignore"):
        gain = layer.size**2 / np.outer(*map(cells_inside, layer.window[:2], *layer.window[2:]))
    return padded_mean_pool(x, layer.window).scaled(gain)


@traces(pooling.AvgPool)
def _avg_pool(layer: Layer, trace: Trace, x: Value) -> Value:
    return x.reduce("ReduceMean", 1, 2)


# Joining


@traces(routing.Route)
def _route(layer: routing.Route, trace: Trace, *inputs: Value) -> Value:
    flat = len(layer.output_shape) == 1
    parts = [x.reshape(-1) if flat else x.reshape(-1, *layer.output_shape[1:]) for x in inputs]
    first, groups = layer.group_id, layer.groups
    return concat([x[first * len(x) // groups : (first + 1) * len(x) // groups] for x in parts])


@traces(Solo)
def _solo(layer: Solo, trace: Trace, *inputs: Value) -> Value:
    return concat([x.reshape(-1) for x in inputs])


@traces(routing.Shortcut)
def _shortcut(layer: routing.Shortcut, trace: Trace, *inputs: Value) -> Value:
    own, *others = (x.reshape(*shape) for x, shape in zip(inputs, layer.source_shapes, strict=True))
    own_gain, *gains = layer.gains(layer.read_parameters())[:, :, None, None]
    if not layer.weights_type and layer.alpha != 1:  # it applies only where the sources overlap
        own_gain = np.ones(own.shape, np.float32)
        own_gain[layer.overlaps[0][0]] = layer.alpha
    y = own.scaled(own_gain)
    for other, gain, (here, there) in zip(others, gains, layer.overlaps, strict=True):
        part = _spread(other[there].scaled(gain[here[0]]), here[1].step)
        y += part.pad(*((0, whole - length) for whole, length in zip(y.shape, part.shape, strict=True)))
    return activate(y, layer.activation)


def _spread(x: Value, step: int) -> Value:
    """Put each pixel in the corner of a square of zeros."""
    if step == 1:
        return x
    channels, height, width = x.shape
    squares = x.reshape(channels * height, 1, width, 1).pad((0, 0), (0, step - 1), (0, 0), (0, step - 1))
    return squares.reshape(channels, height * step, width * step)


@traces(routing.Product)
def _product(layer: routing.Product, trace: Trace, *inputs: Value) -> Value:
    factors, x = (x.reshape(*shape) for x, shape in zip(inputs, layer.source_shapes, strict=True))
    return activate(x * factors, layer.activation)


# Moving values about


@traces(reshaping.Upsample)
def _upsample(layer: reshaping.Upsample, trace: Trace, x: Value) -> Value:
    if layer.reverse:
        window = layer.slide(layer.stride, (layer.stride, layer.stride), 0)
        return padded_mean_pool(x, window).scaled(layer.scale * layer.stride**2)
    return Value("Resize", layer.output_shape, x.scaled(layer.scale), mode="nearest")


@traces(Resize)
def _resize(layer: Resize, trace: Trace, x: Value) -> Value:
    return Value("Resize", layer.output_shape, x, mode="linear")


@traces(reshaping.Reorg3d)
def _reorg3d(layer: reshaping.Reorg3d, trace: Trace, x: Value) -> Value:
    (channels, height, width), stride = layer.deep_shape, layer.stride
    channels //= stride**2
    if layer.reverse:
        return x.reshape(stride, stride, channels, height, width).transpose(2, 3, 0, 4, 1)
    return x.reshape(channels, height, stride, width, stride).transpose(2, 4, 0, 1, 3)


@traces(reshaping.Reorg)
def _reorg(layer: reshaping.Reorg, trace: Trace, x: Value) -> Value:
    if layer.extra:
        return x.reshape(-1).pad((0, layer.extra))
    if layer.flatten:
        return (x.reshape(-1, len(x)) if layer.reverse else x.reshape(len(x), -1)).transpose(1, 0)
    return _reorg3d(layer, trace, x)


@traces(reshaping.Crop)
def _crop(layer: reshaping.Crop, trace: Trace, x: Value) -> Value:
    _, height, width = layer.output_shape
    y = x[:, layer.top : layer.top + height, layer.left : layer.left + width]
    return y.scaled(2, -1) if layer.adjusts else y


# Each value alone, and constants


@traces(pointwise.ActivationLayer)
def _activation(layer: pointwise.ActivationLayer, trace: Trace, x: Value) -> Value:
    return activate(x, layer.activation)


@traces(pointwise.InstanceSegmentation)
def _instance_segmentation(layer: pointwise.InstanceSegmentation, trace: Trace, x: Value) -> Value:
    return concat([logistic(x[: layer.classes]), x[layer.classes :]])


@traces(pointwise.Implicit)
def _implicit(layer: Layer, trace: Trace) -> Value:
    return trace.input.beside(layer.read_parameters()["weights"].reshape(layer.output_shape))


@traces(Coordinates)
def _coordinate_planes(layer: Coordinates, trace: Trace, x: Value) -> Value:
    return concat([x, x.beside(layer.planes())])
