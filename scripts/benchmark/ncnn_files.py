"""A model as ncnn's param and bin files. Keys are numbered as in ncnn's table of operators."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.graph.operations import ConvOp
from darknet_py.graph.passes import fold_batch_norm
from darknet_py.layers.base import INPUT, Layer
from darknet_py.layers.model import Model

Settings = dict[int, int | float | list[int] | list[float]]

_MAGIC = 7767517
_ARRAY_KEYS = -23300  # an array's key counts down from here
_FLOAT32_TAG = bytes(4)  # before a convolution's weights, but not its biases
_FUSED_ACTIVATIONS: dict[str, Settings] = {
    "linear": {},
    "relu": {9: 1},
    "leaky": {9: 2, 10: [0.1]},
    "logistic": {9: 4},
    "mish": {9: 5},
}


@dataclass
class _Operator:
    kind: str
    inputs: list[str]
    outputs: list[str]
    settings: Settings = field(default_factory=dict)

    def line(self) -> str:
        words = [self.kind, f"make_{self.outputs[0]}", len(self.inputs), len(self.outputs)]
        words += self.inputs + self.outputs
        for key, value in self.settings.items():
            if isinstance(value, list):
                key, value = _ARRAY_KEYS - key, ",".join(map(str, [len(value), *value]))
            words.append(f"{key}={value}")
        return " ".join(map(str, words))


def write_ncnn(model: Model, outputs: list[int], param: Path, binary: Path) -> None:
    """The input blob is `input`, and a layer's output is `out` and its index."""
    operators, blobs = [_Operator("Input", [], ["input"])], {INPUT: "input"}
    nodes = fold_batch_norm(model.graph(outputs)).nodes
    banks = {node.layer: node.op.bank for node in nodes if isinstance(node.op, ConvOp)}
    with binary.open("wb") as file:
        for layer in model.needed_for(outputs):
            sources = [blobs[source] for source in layer.sources]
            if layer.type == "dropout" or (layer.type == "route" and len(sources) == layer.groups == 1):
                blobs[layer.index] = sources[0]
                continue
            kind, settings = _translated(layer)
            blobs[layer.index] = f"out{layer.index}"
            operators.append(_Operator(kind, sources, [blobs[layer.index]], settings))
            if layer.type == "convolutional":
                file.writelines(
                    [_FLOAT32_TAG, *(array.astype("<f4").tobytes() for array in banks[layer].folded())]
                )
    operators = _with_splits(operators)
    counts = f"{len(operators)} {sum(len(operator.outputs) for operator in operators)}"
    param.write_text("\n".join([str(_MAGIC), counts, *(operator.line() for operator in operators), ""]))


def _translated(layer: Layer) -> tuple[str, Settings]:
    match layer.type:
        case "convolutional" if layer.is_plain and layer.activation in _FUSED_ACTIVATIONS:
            rows, columns = layer.window[:2]
            settings = {0: layer.filters, 1: layer.size, 2: rows.dilation, 3: columns.stride, 13: rows.stride}
            settings |= {4: rows.before, 5: 1, 6: layer.filters * layer.gemm_shapes[0].k}
            settings |= _FUSED_ACTIVATIONS[layer.activation]
            if layer.groups > 1:
                return "ConvolutionDepthWise", settings | {7: layer.groups}
            return "Convolution", settings
        case "maxpool" if not (layer.blur or layer.across_channels):
            rows, columns = layer.window[:2]
            after = layer.size - 1 - rows.before
            padding = {3: columns.before, 13: rows.before, 14: after, 15: after, 5: 1}  # and no more
            return "Pooling", {0: 0, 1: layer.size, 2: columns.stride, 12: rows.stride} | padding
        case "upsample" if not layer.reverse and layer.scale == 1:
            return "Interp", {0: 1, 1: float(layer.stride), 2: float(layer.stride)}  # nearest
        case "shortcut" if _is_plain_sum(layer) and layer.activation == "linear":
            return "BinaryOp", {0: 0}
        case "route" if layer.groups == 1:
            return "Concat", {0: 0}
        case "route" if len(layer.sources) == 1:
            first = layer.group_id * layer.output_shape[0]
            return "Crop", {9: [first], 10: [first + layer.output_shape[0]], 11: [0]}
    raise DarknetError(f"the benchmark cannot write layer {layer.index} [{layer.type}] for ncnn")


def _is_plain_sum(layer: Layer) -> bool:
    unweighted = not layer.weights_type and layer.alpha == layer.beta == 1
    return unweighted and len(layer.sources) == 2 and layer.source_shapes[0] == layer.source_shapes[1]


def _with_splits(operators: list[_Operator]) -> list[_Operator]:
    """ncnn frees a blob after its first reader, so each reader gets its own from a Split."""
    readers = Counter(blob for operator in operators for blob in operator.inputs)
    unread, result = readers.copy(), []
    for operator in operators:
        for place, blob in enumerate(operator.inputs):
            if readers[blob] > 1:
                unread[blob] -= 1
                operator.inputs[place] = f"{blob}.{unread[blob]}"
        result.append(operator)
        if readers[blob := operator.outputs[0]] > 1:
            result.append(_Operator("Split", [blob], [f"{blob}.{n}" for n in range(readers[blob])]))
    return result
