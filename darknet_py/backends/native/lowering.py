"""Turning each layer into steps. A layer, or a form of one, that has no kernel runs its own `forward`."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import NamedTuple

import numpy as np

from ...kernels import Target, choice, operations
from ...kernels.steps import ACTIVATIONS, LINEAR, Activation
from ...kernels.views import Storage, View
from ...layers import pointwise
from ...layers.base import Context, Layer
from ...layers.connected import Connected
from ...layers.convolutional import Convolutional
from ...layers.groupnorm import GroupNorm
from ...layers.heads import Head
from ...layers.model import Model
from ...layers.normalization import BatchNorm
from ...layers.pooling import AvgPool, LocalAvgPool, MaxPool
from ...layers.reshaping import Upsample
from ...layers.resize import Coordinates, Resize
from ...layers.routing import Product, Route, Shortcut
from ...layers.yolo import Yolo
from ...ops import Tensor
from ...ops.activations import activate
from ...window import Axis
from ..reference import run_layer
from .convolutions import plan_connected, plan_convolution
from .depth_first import fuse_depthwise_blocks
from .graph import is_slice
from .plan import InNumPy, Plan

_SEPARABLE_FROM = 4  # the window at which a pass along each axis beats one over the square


class Planned(NamedTuple):
    plan: Plan
    body: int  # how many of the actions lead up to the heads' inputs; the rest make the outputs
    results: list[View]  # planes for each output: the caller's own array, or in the arena
    head_inputs: dict[int, tuple[View, bool]]  # and whether it is pixels

    @property
    def kept(self) -> list[View]:
        return [self.plan.input, *self.results, *(view for view, _ in self.head_inputs.values())]


def plan_network(
    model: Model, outputs: Sequence[int], cpu: Target, choose: choice.Choice = choice.dense
) -> Planned:
    plan = Plan(model, outputs, cpu)
    plan.choose = choose
    for layer in plan.graph.passers:
        plan.note("passes its input on", layer)
    final_heads = [
        layer
        for layer in plan.graph.layers
        if isinstance(layer, Head) and not plan.graph.readers[layer.index]
    ]
    for layer in plan.graph.layers:
        plan.layer = layer
        if not (layer in final_heads or plan.is_planned(layer.index) or _with_kernels(layer, plan)):
            _in_numpy(plan, layer)

    head_inputs = {}
    for head in (model.layers[index] for index in outputs if isinstance(model.layers[index], Head)):
        is_pixels = plan.has_pixels(source := head.sources[0])
        head_inputs[head.index] = (plan.pixels(source) if is_pixels else plan.planes(source)), is_pixels
    body = len(plan.actions)
    planned = Planned(plan, body, [_result(plan, model.layers[index]) for index in outputs], head_inputs)
    fuse_depthwise_blocks(plan, planned.kept)
    return planned


def _result(plan: Plan, layer: Layer) -> View:
    plan.layer = plan.model.layers[max(plan.graph.origin(layer.index), 0)]
    index, affine = layer.index, None
    if not plan.is_planned(index) and isinstance(head := plan.layer, Yolo):
        index, affine = head.sources[0], plan.channel_pair(head.input_shape[0], partial(_yolo_affine, head))
        activation = LINEAR if head.new_coords else ACTIVATIONS["logistic"]
        plan.note("logistic, while copying out")
    elif not plan.is_planned(index):
        _in_numpy(plan, plan.layer)
    if not (affine or plan.has_pixels(index)):
        return plan.planes(index)
    pixels = plan.pixels(index)
    result = View.dense(*pixels.shape, storage=Storage.CALLER)
    plan.emit(operations.to_nchw(plan.cpu, pixels, result, affine, activation if affine else LINEAR))
    return result


def _yolo_affine(head: Yolo) -> list[Tensor]:
    squashed, gain, offset = head.transform
    # A gain of zero marks a channel that passes through, so scale_x_y=0 gets the next best thing.
    gain = np.where(squashed | head.new_coords, np.where(gain == 0, 1e-30, gain), 0)
    return [np.tile(values, len(head.anchors)) for values in (gain, offset)]


def _in_numpy(plan: Plan, layer: Layer) -> None:
    def forward(context: Context, *planes: Tensor) -> Tensor:
        shapes = map(plan.model.shape_of, layer.sources)
        return run_layer(layer, context, [x.reshape(shape) for x, shape in zip(planes, shapes, strict=True)])

    sources = [plan.planes(source) for source in layer.sources]
    plan.emit(InNumPy(forward, sources, plan.produce_planes(layer.index)))
    plan.loaders.append(lambda _: layer.parameters)
    plan.note("NumPy")


def _activated(plan: Plan, name: str, emit: Callable[[Activation], View]) -> bool:
    """Have `emit` plan the layer. An activation that has no kernel follows it, in NumPy."""
    pixels = emit(ACTIVATIONS.get(name, LINEAR))
    if name not in ACTIVATIONS:
        planes = View.dense(*pixels.shape)
        plan.emit(
            operations.to_nchw(plan.cpu, pixels, planes),
            InNumPy(partial(_activate_planes, name, pixels.channels), [planes], planes),
            operations.from_nchw(plan.cpu, planes, pixels),
        )
        plan.note(f"{name} in NumPy")
    return True


def _activate_planes(name: str, channels: int, _context: Context, planes: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return activate(planes.reshape(channels, -1), name)


@singledispatch
def _with_kernels(layer: Layer, plan: Plan) -> bool:
    """Plan the layer's steps, or return False having planned nothing."""
    return False


@_with_kernels.register
def _convolutional(layer: Convolutional, plan: Plan) -> bool:
    name = layer.applied_activation
    return layer.is_plain and _activated(
        plan, name, partial(plan_convolution, plan, layer, may_fuse=name in ACTIVATIONS)
    )


@_with_kernels.register
def _connected(layer: Connected, plan: Plan) -> bool:
    return _activated(plan, layer.activation, partial(plan_connected, plan, layer))


@_with_kernels.register
def _route(layer: Route, plan: Plan) -> bool:
    if layer.is_ragged:
        return False
    parts = [plan.pixels(source) for source in layer.sources]
    parts = [
        part.channel_range(part.channels // layer.groups * layer.group_id, part.channels // layer.groups)
        for part in parts
    ]
    if is_slice(layer):
        plan.produce(layer.index, parts[0])
        plan.note("view")
        return True
    target, channel, copied = plan.produce(layer.index), 0, []
    for source, part in zip(layer.sources, parts, strict=True):
        if part != (place := target.channel_range(channel, part.channels)):
            plan.emit(operations.add(plan.cpu, part, place))
            copied.append(str(source))
        channel += part.channels
    plan.note(f"copies {', '.join(copied)}" if copied else "view")
    return True


@_with_kernels.register
def _shortcut(layer: Shortcut, plan: Plan) -> bool:
    own, *others = (plan.pixels(source) for source in layer.sources)

    def gains(source: int, channels: int) -> tuple[View, View] | None:
        if not layer.weights_type and (layer.beta if source else layer.alpha) == 1:
            return None
        return plan.channel_pair(
            channels, lambda: (layer.gains(layer.parameters)[source, :channels], np.zeros(1, np.float32))
        )

    def emit(activation: Activation) -> View:
        add, target = partial(operations.add, plan.cpu), plan.produce(layer.index)
        total, scaled = own, np.s_[:, :, :] if layer.weights_type else layer.overlaps[0][0]
        whole = all(_sliced(target, here) == target for here, _ in layer.overlaps)
        if not whole:
            plan.emit(add(own, total := target))
        if own_gains := gains(0, _sliced(own, scaled).channels):
            plan.emit(add(_sliced(own, scaled), _sliced((total := target), scaled), affine=own_gains))
        for source, (other, (here, there)) in enumerate(zip(others, layer.overlaps, strict=True), 1):
            part, last = _sliced(other, there), activation if whole and source == len(others) else LINEAR
            plan.emit(
                add(part, _sliced(target, here), _sliced(total, here), gains(source, part.channels), last)
            )
            total = target
        if not whole and activation != LINEAR:
            plan.emit(add(target, target, activation=activation))
        return target

    plan.note("add")
    return _activated(plan, layer.activation, emit)


@_with_kernels.register
def _product(layer: Product, plan: Plan) -> bool:
    if layer.source_shapes[0][0] != layer.output_shape[0]:
        return False
    factors, source = (plan.pixels(index) for index in layer.sources)
    if factors.shape != source.shape:
        factors = factors.broadcast(source.height, source.width)

    def emit(activation: Activation) -> View:
        plan.emit(operations.multiply(plan.cpu, source, factors, plan.produce(layer.index), activation))
        return plan.pixels(layer.index)

    plan.note("multiply")
    return _activated(plan, layer.activation, emit)


def _map_pixels(plan: Plan, note: str, **options: object) -> bool:
    source = plan.pixels(plan.layer.sources[0])
    plan.emit(operations.add(plan.cpu, source, plan.produce(plan.layer.index), **options))  # type: ignore[arg-type]
    plan.note(note)
    return True


@_with_kernels.register
def _activation(layer: pointwise.ActivationLayer, plan: Plan) -> bool:
    name = layer.activation
    return name in ACTIVATIONS and _map_pixels(plan, name, activation=ACTIVATIONS[name])


@_with_kernels.register
def _batch_norm(layer: BatchNorm, plan: Plan) -> bool:
    affine = plan.channel_pair(layer.input_shape[0], lambda: layer.affine(layer.parameters))
    return _map_pixels(plan, "scale and shift", affine=affine)


@_with_kernels.register
def _upsample(layer: Upsample, plan: Plan) -> bool:
    if layer.reverse:
        return False
    scale = np.array([[layer.scale], [0]], np.float32)
    affine = plan.channel_pair(layer.input_shape[0], lambda: scale) if layer.scale != 1 else None
    return _map_pixels(plan, "copy", affine=affine, enlarge=layer.stride)


def _pool(plan: Plan, rows: Axis, columns: Axis, mean: bool) -> bool:
    source = plan.pixels(plan.layer.sources[0])
    target = plan.produce(plan.layer.index)
    if rows.size >= _SEPARABLE_FROM:
        halfway = View.nhwc(source.channels, source.height, target.width)
        plan.emit(operations.pool(plan.cpu, source, halfway, Axis(), columns, mean))
        source, columns = halfway, Axis()
    plan.emit(operations.pool(plan.cpu, source, target, rows, columns, mean))
    plan.note("separable pooling" if rows.size >= _SEPARABLE_FROM else "pooling")
    return True


@_with_kernels.register
def _max_pool(layer: MaxPool, plan: Plan) -> bool:
    return not (layer.blur or layer.across_channels) and _pool(plan, *layer.window[:2], mean=False)


@_with_kernels.register
def _local_avg_pool(layer: LocalAvgPool, plan: Plan) -> bool:
    return _pool(plan, *layer.window[:2], mean=True)


@_with_kernels.register
def _avg_pool(layer: AvgPool, plan: Plan) -> bool:
    _, height, width = layer.input_shape
    return _pool(plan, Axis(height), Axis(width), mean=True)


@_with_kernels.register
def _resize(layer: Resize, plan: Plan) -> bool:
    source = plan.pixels(layer.sources[0])
    plan.emit(operations.resize(plan.cpu, source, plan.produce(layer.index)))
    plan.note("bilinear")
    return True


@_with_kernels.register
def _coordinates(layer: Coordinates, plan: Plan) -> bool:
    source = plan.pixels(layer.sources[0])
    target, grid = plan.produce(layer.index), View.dense(2, source.height, source.width, Storage.CONSTANT)
    plan.constants(lambda: [layer.planes().transpose(1, 2, 0)], grid)
    plan.emit(
        operations.add(plan.cpu, source, target.channel_range(0, source.channels)),
        operations.add(plan.cpu, grid, target.channel_range(source.channels, 2)),
    )
    plan.note("copy")
    return True


@_with_kernels.register
def _group_norm(layer: GroupNorm, plan: Plan) -> bool:
    source = plan.pixels(layer.sources[0])
    affine = plan.channel_pair(
        source.channels, lambda: (layer.parameters["scales"], layer.parameters["biases"])
    )

    def emit(activation: Activation) -> View:
        target = plan.produce(layer.index)
        plan.emit(
            *operations.normalize_groups(
                plan.cpu, source, target, affine, layer.groups, layer.epsilon, activation
            )
        )
        return target

    plan.note("moments, then scale and shift")
    return _activated(plan, layer.activation, emit)


def _sliced(view: View, parts: Sequence[slice]) -> View:
    return view.sliced(*(range(length)[part] for length, part in zip(view.shape, parts, strict=True)))
