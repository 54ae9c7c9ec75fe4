"""From the graph's operations to ONNX's."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...graph.values import Operand, Value, ancestry

# Old enough for every current runtime, and new enough for Softmax along one axis.
OPSET, IR_VERSION = 13, 7


class Writer:
    def __init__(self, onnx: ModuleType, batch: int | str) -> None:
        self.onnx = onnx
        self.batch = batch  # a length, or the name of a free one
        self._nodes: list[Any] = []
        self._initializers: list[Any] = []
        self._names: dict[int, str] = {}  # by the operand's identity, so shared weights are written once
        self._prefix = ""

    def model(self, source: Value, outputs: Mapping[str, Value]) -> Any:
        helper = self.onnx.helper
        self._names[id(source)] = "input"
        for value in ancestry(outputs.values(), lambda value: value is not source):
            self._prefix = "output" if value.layer is None else f"layer{value.layer}"
            operands = map(self._name_of, value.operands)
            self._names[id(value)] = _SPELLINGS.get(value.op, _as_it_is)(self, value, *operands)
        for name, value in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self._name_of(value)], [name], name))

        def declared(name: str, value: Value) -> Any:
            return helper.make_tensor_value_info(
                name, self.onnx.TensorProto.FLOAT, [self.batch, *value.shape]
            )

        results = [declared(*output) for output in outputs.items()]
        graph = helper.make_graph(
            self._nodes, "darknet", [declared("input", source)], results, self._initializers
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}/{op}_{len(self._nodes)}"
        self._nodes.append(self.onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, values: ArrayLike, dtype: Any = np.float32) -> str:
        name = f"{self._prefix}/constant_{len(self._initializers)}"
        self._initializers.append(self.onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def reshape(self, x: str, *shape: int) -> str:
        return self.node(
            "Reshape", x, self.integers(-1 if isinstance(self.batch, str) else self.batch, *shape)
        )

    def _name_of(self, operand: Operand) -> str:
        if not isinstance(operand, Value) and id(operand) not in self._names:
            self._names[id(operand)] = self.constant(operand, operand.dtype)
        return self._names[id(operand)]


def _as_it_is(out: Writer, value: Value, *operands: str) -> str:
    options = {key: option + 1 if key == "axis" else option for key, option in value.options.items()}
    return out.node(value.op, *operands, **options)


def _axes(value: Value) -> list[int]:
    return [axis + 1 for axis in value.options["axes"]]


def _pads(widths: list[tuple[int, int]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in widths]


def _window(out: Writer, value: Value, *operands: str) -> str:
    options = value.options
    attributes = {"kernel_shape": [options["size"]] * 2, "strides": options["strides"]}
    if value.op == "Conv":
        x, weights, _ = value.operands
        attributes |= {"dilations": [options["dilation"]] * 2, "group": len(x) // weights.shape[1]}
    return out.node(value.op, *operands, pads=_pads(options["margins"]), **attributes)


def _conv_transpose(out: Writer, value: Value, *operands: str) -> str:
    geometry = {"strides": [value.options["stride"]] * 2, "pads": [value.options["padding"]] * 4}
    return out.node("ConvTranspose", *operands, kernel_shape=value.operands[1].shape[2:], **geometry)


def _rowwise_matmul(out: Writer, value: Value, x: str, weights: str) -> str:
    products = out.node("MatMul", out.node("Transpose", x, perm=[1, 0, 2]), weights)
    return out.node("Transpose", products, perm=[1, 0, 2])


def _group_norm(out: Writer, value: Value, x: str, scales: str, biases: str) -> str:
    groups, per_channel = value.options["groups"], out.integers(-1, 1, 1)
    neutral = out.constant(np.ones(groups)), out.constant(np.zeros(groups))
    grouped = out.reshape(x, groups, len(value) // groups * value.shape[1], value.shape[2])
    y = out.node("InstanceNormalization", grouped, *neutral, epsilon=value.options["epsilon"])
    y = out.node("Mul", out.reshape(y, *value.shape), out.node("Reshape", scales, per_channel))
    return out.node("Add", y, out.node("Reshape", biases, per_channel))


def _resize(out: Writer, value: Value, x: str) -> str:
    # Sizes would fix the batch. Scales are rounded up, because a runtime rounds the new size down.
    exact = np.divide((1, *value.shape), (1, *value.operands[0].shape))
    rounded = exact.astype(np.float32)
    scales = out.constant(np.where(rounded < exact, np.nextafter(rounded, np.float32(np.inf)), rounded))
    attributes = {
        "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        "linear": {"coordinate_transformation_mode": "half_pixel"},
    }[value.options["mode"]]
    return out.node("Resize", x, "", scales, mode=value.options["mode"], **attributes)


def _slice(out: Writer, value: Value, x: str) -> str:
    cuts = [
        (part.start, part[-1] + 1, axis, part.step) for axis, part in enumerate(value.options["ranges"], 1)
    ]
    return out.node("Slice", x, *(out.integers(*column) for column in zip(*cuts, strict=True)))


def _pad(out: Writer, value: Value, x: str) -> str:
    pads = out.integers(*_pads([(0, 0), *value.options["widths"]]))
    return out.node("Pad", x, pads, out.constant(value.options["fill"]))


def _repeat(out: Writer, value: Value, constant: str, like: str) -> str:
    batch = out.node("Gather", out.node("Shape", like), out.integers(0), axis=0)
    return out.node("Expand", constant, out.node("Concat", batch, out.integers(*value.shape), axis=0))


def _above(out: Writer, value: Value, x: str) -> str:
    passed = out.node("Greater", x, out.constant(value.options["bound"]))
    return out.node("Cast", passed, to=out.onnx.TensorProto.FLOAT)


def _gelu(out: Writer, value: Value, x: str) -> str:
    """x * (1 + tanh(u)) / 2, as x * logistic(2 * u)."""
    cubic = out.node("Mul", out.node("Mul", x, x), out.constant(2 * 0.035677))
    twice_u = out.node("Mul", x, out.node("Add", cubic, out.constant(2 * 0.797885)))
    return out.node("Mul", x, out.node("Sigmoid", twice_u))


_SPELLINGS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), _window),
    "ConvTranspose": _conv_transpose,
    "Gemm": lambda out, _, *operands: out.node("Gemm", *operands, transB=1),
    "RowwiseMatMul": _rowwise_matmul,
    "GroupNorm": _group_norm,
    "Resize": _resize,
    "Reshape": lambda out, value, x: out.reshape(x, *value.shape),
    "Transpose": lambda out, value, x: out.node("Transpose", x, perm=[0, *_axes(value)]),
    "Slice": _slice,
    "Pad": _pad,
    "Repeat": _repeat,
    "ReduceSum": lambda out, value, x: out.node("ReduceSum", x, out.integers(*_axes(value))),
    "ReduceMean": lambda out, value, x: out.node("ReduceMean", x, axes=_axes(value)),
    "ReduceMax": lambda out, value, x: out.node("ReduceMax", x, axes=_axes(value)),
    "Clip": lambda out, value, x: out.node("Clip", x, *map(out.constant, value.options.values())),
    "Above": _above,
    "Gelu": _gelu,
    "Swish": lambda out, _, x: out.node("Mul", x, out.node("Sigmoid", x)),
    "Mish": lambda out, _, x: out.node("Mul", x, out.node("Tanh", out.node("Softplus", x))),
}
