"""The passes that run convolutions in fewer bits."""

from collections.abc import Container, Mapping, Sequence

from ..low_precision import BYTE, Quantization
from . import operations as op
from .graph import Graph
from .nodes import FLOAT, Node
from .passes import fold_batch_norm


def int8_convolutions(graph: Graph) -> list[Node]:
    """Those that the model's file gives integer weights, and a range for their input."""
    convolutions = [(node, node.op) for node in graph.nodes if isinstance(node.op, op.ConvOp)]
    return [
        node for node, conv in convolutions if conv.bank.weights.dtype == "i1" and node.inputs[0].quantization
    ]


def in_integers(graph: Graph, simulate: bool = False) -> Graph:
    """What an int8 model means: every tensor that has a range is bytes. A backend may round fewer."""
    graph = fold_batch_norm(graph)
    return quantize(graph, set(int8_convolutions(graph)), simulate, rounded=graph.nodes)


def simulated_int8(graph: Graph) -> Graph:
    """Every int8 convolution in floats, on the values that it would be given in integers."""
    return quantize(graph, set(int8_convolutions(graph)), simulate=True)


def with_rounded_results(graph: Graph, ranges: Mapping[int, Quantization]) -> Graph:
    """As `in_integers` simulates it, with these layers' convolutions also rounded before their activations.

    ONNX Runtime has a quick integer kernel only for a convolution that both reads and writes bytes.
    """
    graph = fold_batch_norm(graph)
    for node in graph.nodes:
        if isinstance(node.op, op.ConvOp) and node.layer:
            node.quantization = node.quantization or ranges.get(node.layer.index)
    return in_integers(graph, simulate=True)


def quantize(
    graph: Graph, chosen: Container[Node], simulate: bool = False, rounded: Sequence[Node] = ()
) -> Graph:
    """Compute the chosen convolutions in integers, or with `simulate`, in floats on the same rounded values.

    Their inputs are held as bytes, from as far back as values are only moved, and so are those in `rounded`
    that have a range. Such a tensor exists in no other form, so whatever else reads it reads it dequantized.
    """
    held = {node: node.quantization for node in rounded if node.quantization}
    moved: set[Node] = set()

    def fit(tensors: Sequence[Node], units: Quantization) -> bool:
        return all((held.get(x) or x.quantization or units) == units for x in tensors)

    for node in reversed(graph.nodes):
        if node in chosen and (units := node.inputs[0].quantization):
            held[node.inputs[0]] = units
        elif (units := held.get(node)) and moves_values(node) and fit(node.inputs, units):
            held |= dict.fromkeys(node.inputs, units)
            moved.add(node)

    computed = {node: node for node in graph.inputs}
    as_bytes: dict[Node, Node] = {}
    dequantized: dict[Node, Node] = {}

    def converted(
        operation: op.Operation, x: Node, layer: op.Origin | None, units: Quantization | None
    ) -> Node:
        y = Node(operation, x.shape, x)
        y.layer, y.dtype, y.quantization = layer, BYTE if units else FLOAT, units
        return y

    def integers(x: Node, reader: Node) -> Node:
        if x not in as_bytes:
            as_bytes[x] = converted(op.QuantizeOp(), computed[x], x.layer or reader.layer, held[x])
        return as_bytes[x]

    def reals(x: Node, reader: Node) -> Node:
        if x not in held or (x in graph.inputs and reader not in chosen):
            return computed[x]
        if x not in dequantized:
            dequantized[x] = converted(op.DequantizeOp(), integers(x, reader), reader.layer, None)
        return dequantized[x]

    for node in graph.nodes:
        if node in moved:
            y = as_bytes[node] = node.remade(node.op, *(integers(x, node) for x in node.inputs))
            y.dtype, y.quantization = BYTE, held[node]
        elif node in chosen and isinstance(node.op, op.ConvOp) and not simulate:
            computed[node] = node.remade(node.op._replace(precision="int8"), integers(node.inputs[0], node))
        else:
            computed[node] = node.remade(node.op, *(reals(x, node) for x in node.inputs))
    states = [state._replace(after=reals(state.after, state.after)) for state in graph.states]
    return Graph(graph.input, [reals(node, node) for node in graph.outputs], states)


def moves_values(node: Node) -> bool:
    """Whether each of its values is one of its inputs', so that it works on bytes as well as on floats."""
    match node.op:
        case op.PoolOp("max") | op.ResizeOp("nearest") | op.ConcatOp(0):
            return len(node.shape) == 3
        case op.SliceOp(ranges):
            return len(node.shape) == 3 and ranges[0].step == 1
    return False


def in_bfloat16(graph: Graph, chosen: Container[Node]) -> Graph:
    """Round the operands of the chosen convolutions. Sums and tensors stay float32."""

    def rule(original: Node, node: Node) -> Node | None:
        if original in chosen and isinstance(node.op, op.ConvOp):
            return node.remade(node.op._replace(precision="bf16"), *node.inputs)
        return None

    return graph.rewritten(rule)
