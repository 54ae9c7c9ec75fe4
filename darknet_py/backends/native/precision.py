"""Which convolutions are quicker in fewer bits on this processor, whatever the number of threads."""

from ...graph import Graph, Node, op
from ...graph.precision import in_bfloat16, int8_convolutions, moves_values, quantize
from ...kernels import Isa, Target, choice, isas, narrow_choice, narrow_convolution
from ...kernels.convolution import Convolution, Stem
from ...kernels.views import View
from ...ops import as_image

_CONVERSION = 6  # the cost, as in choice.py, of one vector's trip through memory to be quantized
_LEAST_STEM_WORK = 9 * 16  # taps times filters
_MARGIN = 0.95  # fewer bits must promise at least this much less time


def int8_where_quicker(graph: Graph, cpu: Target) -> Graph:
    """The other layers run in float32, on the same rounded weights."""
    isa, candidates = isas(cpu.features, "int8")[0], set(int8_convolutions(graph))
    chosen: set[Node] = set()
    can_be_bytes: set[Node] = set()  # at no cost, since a kernel that stores bytes computes them
    for node in graph.nodes:
        x = node.inputs[0]
        if isinstance(node.op, op.ConvOp) and x is graph.input and Stem.suits(len(x), *node.op.window[:2]):
            can_be_bytes.add(node)
            if node in candidates and _gains_as_a_stem(graph, node, cpu):
                chosen.add(node)
        elif node in candidates:
            if _saving(graph, node, cpu, isa) > (0 if x in can_be_bytes else _trip(x, cpu)):
                chosen.add(node)
                can_be_bytes.add(node)
        elif x in can_be_bytes and (
            moves_values(node) or isinstance(node.op, op.ActivateOp | op.ArithmeticOp)
        ):
            can_be_bytes.add(node)
    return quantize(graph, chosen)


def bfloat16_where_quicker(graph: Graph, cpu: Target) -> Graph:
    isa = isas(cpu.features, "bf16")[0]
    inner = [node for node in graph.nodes if node.inputs[0] is not graph.input]
    return in_bfloat16(graph, {node for node in inner if _saving(graph, node, cpu, isa) > 0})


def narrow_shape(node: Node) -> Convolution | None:
    """The node as a convolution, if it is one that the int8 and bfloat16 kernels take."""
    if not isinstance(node.op, op.ConvOp) or node.op.bank.weights.shape[1] != len(node.inputs[0]):
        return None
    source, target = (View.nhwc(*as_image(x.shape)) for x in (node.inputs[0], node))
    conv = Convolution(source, target, *node.op.window[:2])
    return conv if narrow_convolution.suits(conv) else None


def _gains_as_a_stem(graph: Graph, node: Node, cpu: Target) -> bool:
    """It must save enough to repay rounding the picture first."""
    if (conv := narrow_shape(node)) is None or conv.taps * len(node) < _LEAST_STEM_WORK:
        return False
    in_bytes = conv._replace(source=View.nhwc(*conv.source.shape, node.inputs[0].quantization))
    return bool(narrow_choice.byte_stem(in_bytes, cpu)) and not _beside_depthwise(graph, node)


def _saving(graph: Graph, node: Node, cpu: Target, isa: Isa) -> float:
    if (conv := narrow_shape(node)) is None:
        return 0
    # A float 1x1 layer is fused with a depthwise one beside it, and the tensor between them stays in cache.
    unfused = sum(_trip(between, cpu) for between in _beside_depthwise(graph, node))
    cpu = choice.with_usual_threads(cpu)
    return _MARGIN * choice.dense_cost(conv, cpu) - narrow_choice.cheapest(conv, cpu, isa)[1] - 2 * unfused


def _beside_depthwise(graph: Graph, node: Node) -> list[Node]:
    def is_depthwise(other: Node) -> bool:
        return isinstance(other.op, op.ConvOp) and other.op.bank.weights.shape[1] == 1 < len(other.inputs[0])

    (x,), readers = node.inputs, graph.readers
    before = [x, *x.inputs] if isinstance(x.op, op.ActivateOp) else [x]
    after = [
        later for y in readers[node] for later in (readers[y] if isinstance(y.op, op.ActivateOp) else [y])
    ]
    return [tensor for tensor, beside in ((x, before), (node, after)) if any(map(is_depthwise, beside))]


def _trip(tensor: Node, cpu: Target) -> float:
    channels, height, width = tensor.shape
    return _CONVERSION * channels * height * width / cpu.isa.lanes
