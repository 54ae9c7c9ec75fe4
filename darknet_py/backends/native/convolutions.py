"""Planning a convolution: where its result goes, how to split its groups, and packing its weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...graph import FilterBank, Node, op
from ...graph.passes import is_alias
from ...kernels import choice, operations
from ...kernels.convolution import Algorithm, Convolution, Depthwise, Stem
from ...kernels.program import Floats, Program
from ...kernels.steps import KERNEL_ACTIVATIONS, Activation
from ...kernels.views import View
from ...window import Axis
from .plan import Action, Plan


class _Part(NamedTuple):
    """Some of a layer's groups, computed as one dense convolution."""

    algorithm: Algorithm
    conv: Convolution
    filters: slice
    groups: int
    weights: View
    biases: View


def plan_dense(plan: Plan, node: Node, bank: FilterBank, activation: Activation) -> None:
    conv = Convolution(plan.nchw(node.inputs[0]), plan.produce(node), activation=activation)
    _emit(plan, bank, conv, choice.im2col_gemm(conv, plan.cpu), 1, 1)


def plan_convolution(plan: Plan, node: Node, operation: op.ConvOp, fused: op.FusedOp) -> str:
    x, (bank, (rows, columns, _, size), precision) = node.inputs[0], operation
    filters, groups = len(node), len(x) // bank.weights.shape[1]
    is_first = x is plan.graph.input and not fused.residual and precision == "f32"
    is_stem = is_first and groups == 1 and Stem.suits(len(x), rows, columns)
    source, activation = plan.nchw(x) if is_stem else plan.nhwc(x), KERNEL_ACTIVATIONS[fused.activation]
    conv = Convolution(
        source, plan.buffer_of(node), rows, columns, activation, pooled=fused.pooled, precision=precision
    )
    if fused.residual:
        shortcut, slope = plan.nhwc(node.inputs[1]), KERNEL_ACTIVATIONS[fused.residual].slope
        in_place = shortcut.dtype == node.dtype and _in_place(plan, node, conv)
        target = shortcut._replace(quantization=node.stored_quantization) if in_place else conv.target
        conv = conv._replace(target=target, shortcut=shortcut, final_slope=slope)
    target = plan.produce(node, conv.target)

    # Narrow groups are joined, with zeros between them, until they fill a vector.
    merged = min(groups, max(1, plan.cpu.isa.lanes * groups // filters))
    if is_stem:
        algorithm: Algorithm = choice.stem(conv, plan.cpu)
    elif 1 < groups == len(x) == filters:
        algorithm, merged = choice.depthwise(conv, plan.cpu), groups
    else:
        algorithm = plan.choose(_group_range(conv, groups, 0, merged), plan.cpu, plan.stored_winograd_bytes)
    unrounded = (
        View.nhwc(*target.shape) if node.stored_quantization and not algorithm.stores_bytes else target
    )
    conv = conv._replace(target=unrounded)
    if conv.pooled and not algorithm.can_pool:
        conv = conv._replace(target=View.nhwc(filters, *size, unrounded.quantization), pooled=False)
    _emit(plan, bank, conv, algorithm, groups, merged)
    if conv.target != unrounded:
        layer, halve = (plan.layer, *fused.absorbed)[-1], Axis(2, 2)
        plan.actions.append(Action(layer, operations.pool(plan.cpu, conv.target, unrounded, halve, halve)))
        plan.note("pooling", layer)
    if unrounded != target:
        plan.emit(operations.convert(plan.cpu, unrounded, target))
    epilogue = ["batch norm"] * bank.has_batch_norm + [fused.activation] * (fused.activation != "linear")
    return " + ".join([f"{algorithm.describe(conv)} ({algorithm.isa.name})", *epilogue])


def _in_place(plan: Plan, node: Node, conv: Convolution) -> bool:
    """Whether the sum should overwrite the residual's own lines, which halves the traffic to memory."""
    if conv.is_pointwise and conv.source.channels > conv.target.channels:
        return False  # the end of an inverted residual, which gains more from depth-first fusion
    residual = node.inputs[1]
    readers = plan.graph.readers[residual]
    is_shared = any(is_alias(other) or isinstance(other.op, op.ConcatOp) for other in (residual, *readers))
    is_finished = readers.index(node) == len(readers) - 1 and residual not in plan.graph.results
    return is_finished and not is_shared and node not in plan.places


def _group_range(conv: Convolution, groups: int, first: int, count: int) -> Convolution:
    def part(view: View) -> View:
        return view.channel_range(view.channels // groups * first, view.channels // groups * count)

    shortcut = conv.shortcut and part(conv.shortcut)
    return conv._replace(source=part(conv.source), target=part(conv.target), shortcut=shortcut)


def _emit(plan: Plan, bank: FilterBank, conv: Convolution, way: Algorithm, groups: int, merged: int) -> None:
    unpacked = []
    for first in range(0, groups, merged):
        count, width = min(merged, groups - first), conv.target.channels // groups
        part = _group_range(conv, groups, first, count)
        packing = bank, first, count, type(way), way.isa, way.panel, conv.source.quantization
        if packing not in plan.packed:
            room = plan.packed[packing] = way.constants(part)
            unpacked.append(_Part(way, part, slice(first * width, (first + count) * width), count, *room))
        once, each_pass = way.steps(part, *plan.packed[packing])
        plan.setup += once
        plan.stored_winograd_bytes += sum(step.target.nbytes for step in once)
        plan.emit(*each_pass)
    if unpacked:
        plan.loaders.append(_packer(bank, unpacked))


def _packer(bank: FilterBank, parts: list[_Part]) -> Callable[[Program], None]:
    def pack(program: Program) -> None:
        weights, scales, shifts = bank.read()
        for algorithm, conv, filters, groups, packed, table in parts:
            dense = _block_diagonal(weights[filters], 1 if isinstance(algorithm, Depthwise) else groups)
            with np.errstate(all="ignore"):
                algorithm.load(
                    conv, [dense, scales[filters], shifts[filters]], *map(program.values, (packed, table))
                )

    return pack


def _block_diagonal(weights: Floats, groups: int) -> Floats:
    if groups == 1:
        return weights
    filters, channels, *window = weights.shape
    dense = np.zeros((groups, filters // groups, groups, channels, *window), np.float32)
    dense[range(groups), :, range(groups)] = weights.reshape(groups, -1, channels, *window)
    return dense.reshape(filters, -1, *window)
