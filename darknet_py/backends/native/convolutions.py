"""Planning a convolution: what to fuse into it, how to split its groups, and packing its weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...kernels import choice
from ...kernels.convolution import Algorithm, Convolution, Depthwise, Stem, Winograd
from ...kernels.program import Floats, Program
from ...kernels.steps import ACTIVATIONS, Activation
from ...kernels.views import Storage, View
from ...layers.base import INPUT, Layer
from ...layers.connected import Connected
from ...layers.convolutional import Convolutional
from ...layers.pooling import MaxPool
from ...layers.routing import Shortcut
from ...window import Axis
from .plan import Plan


class _Part(NamedTuple):
    """Some of a layer's groups, computed as one dense convolution."""

    algorithm: Algorithm
    filters: slice
    groups: int
    weights: View
    biases: View


def plan_connected(plan: Plan, layer: Connected, activation: Activation) -> View:
    conv = Convolution(
        plan.planes(layer.sources[0]).reshaped(layer.inputs), plan.produce(layer.index), activation=activation
    )
    _emit(plan, layer, conv, choice.im2col_gemm(conv, plan.cpu))
    plan.note("gemm")
    return conv.target


def plan_convolution(plan: Plan, layer: Convolutional, activation: Activation, may_fuse: bool) -> View:
    """Returns the pixels of the last layer that it takes in."""
    rows, columns = layer.window[:2]
    channels = layer.input_shape[0]
    from_nchw = plan.graph.origin(layer.sources[0]) == INPUT and layer.groups == 1
    from_nchw &= Stem.suits(channels, rows, columns)
    source = plan.input if from_nchw else plan.pixels(layer.sources[0])
    alone = Convolution(source, plan.home(layer.index), rows, columns, activation)

    follower = plan.graph.only_reader(layer.index) if may_fuse else None
    conv = _fused(plan, alone, follower, from_nchw) or alone
    merged = _groups_to_merge(layer, plan.cpu.isa.lanes)
    if from_nchw:
        algorithm: Algorithm = choice.stem(conv, plan.cpu)
    elif 1 < layer.groups == channels == layer.filters:
        algorithm, merged = choice.depthwise(conv, plan.cpu), layer.groups
    else:
        part = _group_range(conv, layer.groups, 0, merged)
        algorithm = plan.choose(part, plan.cpu, plan.stored_winograd_bytes)
    if conv.pooled and not algorithm.can_pool:
        conv = alone

    _emit(plan, layer, conv, algorithm, layer.groups, merged)
    plan.note(_describe(algorithm, conv, layer))
    if conv is alone or follower is None:
        return plan.produce(layer.index)
    plan.note(f"{follower.type} {follower.index}")
    plan.note(f"fused into {layer.index}", follower)
    return plan.produce(follower.index, conv.target)


def _fused(plan: Plan, conv: Convolution, follower: Layer | None, from_nchw: bool) -> Convolution | None:
    """The convolution with the layer that follows it, if its epilogue can do that layer's work."""
    if isinstance(follower, MaxPool) and not (follower.blur or follower.across_channels):
        halves = follower.window[:2] == (Axis(2, 2),) * 2
        halves &= tuple(2 * side for side in follower.window.output_size) == conv.size
        if halves and conv.activation.is_monotonic:  # so it may be applied after the maximum
            return conv._replace(target=plan.home(follower.index), pooled=True)
    if isinstance(follower, Shortcut) and is_plain_sum(follower) and not from_nchw:
        (other,) = (index for index in follower.sources if plan.graph.origin(index) != plan.layer.index)
        final = ACTIVATIONS.get(follower.activation)
        if final and final.is_piecewise_linear and plan.is_planned(other):
            shortcut = plan.pixels(other)
            target = shortcut if _in_place(plan, conv, other, follower) else plan.home(follower.index)
            return conv._replace(target=target, shortcut=shortcut, final_slope=final.slope)
    return None


def _in_place(plan: Plan, conv: Convolution, other: int, follower: Shortcut) -> bool:
    """Whether the sum should overwrite the shortcut's own lines, which halves the traffic to memory."""
    if conv.is_pointwise and conv.source.channels > conv.target.channels:
        return False  # the end of an inverted residual, which gains more from running in bands
    earlier_readers = plan.graph.readers[plan.graph.origin(other)][:-1]
    finished = all(reader.index < plan.layer.index for reader in earlier_readers)
    return finished and plan.graph.may_overwrite(other, follower)


def is_plain_sum(layer: Shortcut) -> bool:
    unweighted = not layer.weights_type and layer.alpha == layer.beta == 1
    return unweighted and len(layer.sources) == 2 and layer.source_shapes[0] == layer.source_shapes[1]


def _groups_to_merge(layer: Convolutional, lanes: int) -> int:
    """Narrow groups are joined, with zeros between them, until they fill a vector."""
    return min(layer.groups, max(1, lanes * layer.groups // layer.filters))


def _group_range(conv: Convolution, groups: int, first: int, count: int) -> Convolution:
    def part(view: View) -> View:
        return view.channel_range(view.channels // groups * first, view.channels // groups * count)

    shortcut = conv.shortcut and part(conv.shortcut)
    return conv._replace(source=part(conv.source), target=part(conv.target), shortcut=shortcut)


def _emit(
    plan: Plan,
    layer: Convolutional | Connected,
    conv: Convolution,
    algorithm: Algorithm,
    groups: int = 1,
    merged: int = 1,
) -> None:
    owner = getattr(layer, "shares", None) or layer
    unpacked = []
    for first in range(0, groups, merged):
        count, width = min(merged, groups - first), conv.target.channels // groups
        part = _group_range(conv, groups, first, count)
        packing = owner.index, getattr(layer, "binary", False), first, count, type(algorithm), algorithm.panel
        if packing not in plan.shared:
            weights = View.dense(algorithm.weights_size(part), storage=Storage.CONSTANT)
            biases = View.dense(algorithm.panels(part) * algorithm.panel, storage=Storage.CONSTANT)
            plan.shared[packing] = weights, biases
            unpacked.append(
                _Part(algorithm, slice(first * width, (first + count) * width), count, weights, biases)
            )
        once, each_pass = algorithm.steps(part, *plan.shared[packing])
        plan.setup += once
        plan.stored_winograd_bytes += sum(step.target.nbytes for step in once)
        plan.emit(*each_pass)
    if unpacked:
        plan.loaders.append(_packer(layer, unpacked))


def _packer(layer: Convolutional | Connected, parts: list[_Part]) -> Callable[[Program], None]:
    def pack(program: Program) -> None:
        parameters = layer.read_parameters()
        weights = (
            layer.effective_weights(parameters) if isinstance(layer, Convolutional) else parameters["weights"]
        )
        scales, shifts = layer.affine(parameters)
        for algorithm, filters, groups, packed, biases in parts:
            dense = (
                weights[filters]
                if isinstance(algorithm, Depthwise)
                else _block_diagonal(weights[filters], groups)
            )
            with np.errstate(all="ignore"):
                algorithm.pack(dense, scales[filters], program.values(packed))
            program.values(biases)[:] = 0
            program.values(biases)[: len(dense)] = shifts[filters]

    return pack


def _block_diagonal(weights: Floats, groups: int) -> Floats:
    if groups == 1:
        return weights
    filters, channels, *window = weights.shape
    dense = np.zeros((groups, filters // groups, groups, channels, *window), np.float32)
    dense[range(groups), :, range(groups)] = weights.reshape(groups, -1, channels, *window)
    return dense.reshape(filters, -1, *window)


def _describe(algorithm: Algorithm, conv: Convolution, layer: Convolutional) -> str:
    if isinstance(algorithm, Winograd):
        when = ", weights by panel" if algorithm.depth else ""
        name = (
            f"winograd F({algorithm.variant.outputs}){' at stride 2' * (algorithm.variant.stride == 2)}{when}"
        )
    elif isinstance(algorithm, Stem | Depthwise):
        name = "direct from planes" if isinstance(algorithm, Stem) else "depthwise"
    else:
        name = "gemm" if conv.is_pointwise else "im2col + gemm"
    fused = ["batch norm"] * layer.batch_normalize + [layer.applied_activation] * (
        conv.activation.function > 0
    )
    return " + ".join([f"{name} ({algorithm.isa.name})", *fused])
