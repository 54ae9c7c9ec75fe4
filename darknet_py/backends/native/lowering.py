"""Turning each node into steps. One that has no kernel is left to the NumPy evaluator."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ...graph import Constant, Graph, Node, op
from ...graph.nodes import topological_order
from ...graph.passes import as_fused, fuse
from ...kernels import Target, choice, operations
from ...kernels.steps import KERNEL_ACTIVATIONS, LINEAR
from ...kernels.views import Storage, View
from ...window import Axis
from .convolutions import plan_convolution, plan_dense
from .depth_first import fuse_depthwise_blocks
from .plan import InNumPy, Plan, image_shape

_SEPARABLE_FROM = 4  # the window at which a pass along each axis beats one over the square


class Planned(NamedTuple):
    plan: Plan
    body: int  # how many of the actions lead up to `peeked` and `states`; the rest make the results
    results: list[View]  # NCHW: the caller's own array, or in the arena
    peeked: list[tuple[View, bool]]  # and whether each is NHWC
    states: list[View]  # NCHW

    @property
    def kept(self) -> list[View]:
        inputs = [self.plan.as_nchw[node] for node in self.plan.graph.inputs]
        return [*inputs, *self.results, *(view for view, _ in self.peeked), *self.states]


def plan_graph(graph: Graph, cpu: Target, choose: choice.Choice = choice.dense, peeks: int = 0) -> Planned:
    """Batch norm must be folded.

    The last `peeks` outputs are computed first, and left where they lie for Python to look at.
    """
    graph = fuse(graph, KERNEL_ACTIVATIONS)
    results, peeked = graph.outputs[: -peeks or None], graph.outputs[len(graph.outputs) - peeks :]
    states = [state.after for state in graph.states]
    plan = Plan(graph.giving(graph.outputs, first=[*peeked, *states]), cpu, choose)
    early = sum(bool(node.inputs) for node in topological_order([*peeked, *states]))

    _lower(plan, plan.graph.nodes[:early])
    where = [(plan.as_nhwc.get(node) or plan.as_nchw[node], node in plan.as_nhwc) for node in peeked]
    state_views, body = [_copied_out(plan, node, Storage.ARENA) for node in states], len(plan.actions)
    _lower(plan, plan.graph.nodes[early:])
    result_views = [_copied_out(plan, node, Storage.CALLER) for node in results]
    planned = Planned(plan, body, result_views, where, state_views)
    fuse_depthwise_blocks(plan, planned.kept)
    return planned


def _copied_out(plan: Plan, node: Node, storage: Storage) -> View:
    if node.layer:
        plan.layer = node.layer
    return plan.nchw(node, storage)


def _lower(plan: Plan, nodes: Sequence[Node]) -> None:
    for node in nodes:
        assert node.layer
        plan.layer, fused = node.layer, as_fused(node.op)
        if (note := _with_kernels(plan, node, fused)) is None:
            work = InNumPy(node, [plan.nchw(source) for source in node.inputs], plan.produce_nchw(node))
            plan.emit(work)
            plan.loaders.append(work.load)
        if note != "":
            plan.note(note or "NumPy")
        for layer in (layer for layer in fused.absorbed if layer.index not in plan.notes):
            plan.note(f"{layer.type} {layer.index}")
            plan.note(f"fused into {plan.layer.index}", layer)


def _with_kernels(plan: Plan, node: Node, fused: op.FusedOp) -> str | None:
    """Plan the node's steps and say what they are, or return None having planned nothing."""
    x, cpu, activation = node.inputs[0], plan.cpu, KERNEL_ACTIVATIONS[fused.activation]
    is_image, strided = len(node.shape) == 3, partial(plan.nhwc, strided=True)

    def mapped(source: Node = x, **options: object) -> None:
        plan.emit(operations.add(cpu, strided(source), plan.produce(node), **options))  # type: ignore[arg-type]

    match fused.operation:
        case op.ReshapeOp():
            if x in plan.as_nhwc and image_shape(x) == image_shape(node):
                plan.produce(node, plan.nhwc(x))
            else:
                plan.as_nchw[node] = plan.nchw(x).reshaped(*image_shape(node))
            return ""
        case _ if len(node.shape) not in (1, 3):
            return None
        case op.ConvOp() as conv:
            return plan_convolution(plan, node, conv, fused)
        case op.QuantizeOp() if (
            x in plan.as_nchw
            and node not in plan.places
            and operations.can_quantize_planes(cpu, plan.buffer_of(node))
        ):
            plan.emit(operations.quantize_planes(cpu, plan.nchw(x), plan.produce(node)))
            return "to int8"
        case op.QuantizeOp() | op.DequantizeOp():
            plan.emit(operations.convert(cpu, strided(x), plan.produce(node)))
            return "to int8" if node.stored_quantization else "from int8"
        case op.DenseOp(bank):
            plan_dense(plan, node, bank, activation)
            return "gemm"
        case op.ConcatOp(0) if is_image:
            return _concatenate(plan, node)
        case op.SliceOp(ranges) if is_image and ranges[0].step == 1:
            plan.produce(node, strided(x).sliced(*ranges))
            return "view"
        case op.FillOp(values) if is_image:
            plan.produce(node, *plan.constants(node.shape, values))
            return "constant"
        case op.ActivateOp(name) if name in KERNEL_ACTIVATIONS:
            mapped(activation=KERNEL_ACTIVATIONS[name])
            return name
        case op.AffineOp(gain, offset) if not is_image or {*gain.shape[-2:], *offset.shape[-2:]} <= {1}:
            mapped(affine=plan.constants(node.shape[:1], gain, offset), activation=activation)
            return "scale and shift"
        case op.ResizeOp("nearest"):
            mapped(enlarge=node.shape[1] // x.shape[1])
            return "copy"
        case op.ResizeOp("linear"):
            plan.emit(operations.resize(cpu, strided(x), plan.produce(node)))
            return "bilinear"
        case op.ArithmeticOp("add") if x.shape == node.inputs[1].shape:
            mapped(node.inputs[1], other=strided(x), activation=activation)
            return "add"
        case op.AddAtOp(ranges):
            mapped()
            part = plan.nhwc(node).sliced(*ranges)
            plan.emit(operations.add(cpu, strided(node.inputs[1]), part, part))
            if activation != LINEAR:
                mapped(node, activation=activation)
            return "add"
        case op.ArithmeticOp("multiply") if node.inputs[1].shape in (x.shape, (len(x), 1, 1)[: len(x.shape)]):
            factors, source = strided(node.inputs[1]), strided(x)
            if factors.shape != source.shape:
                factors = factors.broadcast(source.height, source.width)
            plan.emit(operations.multiply(cpu, source, factors, plan.produce(node), activation))
            return "multiply"
        case op.PoolOp(function, window):
            return _pool(plan, node, window.rows, window.columns, mean=function == "mean")
        case op.ReduceOp("mean", (1, 2)):
            return _pool(plan, node, Axis(x.shape[1]), Axis(x.shape[2]), mean=True)
        case op.GroupNormOp(scales, biases, groups, epsilon):
            views = strided(x), plan.produce(node), *plan.constants(node.shape[:1], scales, biases)
            plan.emit(*operations.normalize_groups(cpu, views, groups, epsilon, activation))
            return "moments, then scale and shift"
        case op.SquashOp() as squash:
            source, head = plan.nhwc(x), plan.constants(node.shape[:1], *map(Constant.of, squash))
            target = plan.produce_nchw(node, Storage.ARENA if plan.graph.readers[node] else Storage.CALLER)
            plan.emit(operations.to_nchw(cpu, source, target, head))
            return "logistic, while copying out"
    return None


def _concatenate(plan: Plan, node: Node) -> str:
    parts = [plan.nhwc(source, strided=True) for source in node.inputs]
    target, channel, copied = plan.produce(node), 0, []
    for source, part in zip(node.inputs, parts, strict=True):
        if part != (place := target.channel_range(channel, part.channels)):
            plan.emit(operations.add(plan.cpu, part, place))
            copied.append(str(source.layer.index) if source.layer else "the input")
        channel += part.channels
    return f"copies {', '.join(copied)}" if copied else "view"


def _pool(plan: Plan, node: Node, rows: Axis, columns: Axis, mean: bool) -> str:
    source, target = plan.nhwc(node.inputs[0], strided=True), plan.produce(node)
    if rows.size >= _SEPARABLE_FROM:
        halfway = View.nhwc(source.channels, source.height, target.width, source.quantization)
        plan.emit(operations.pool(plan.cpu, source, halfway, Axis(), columns, mean))
        source, columns = halfway, Axis()
    plan.emit(operations.pool(plan.cpu, source, target, rows, columns, mean))
    return "separable pooling" if rows.size >= _SEPARABLE_FROM else "pooling"
