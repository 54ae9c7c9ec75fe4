"""Steps for everything but convolution."""

from collections.abc import Sequence
from typing import Any

from ..low_precision import BYTE
from ..window import Axis
from . import Target
from .steps import LINEAR, Activation, Kernel, Scratch, Step, require, require_vectors
from .views import FLOAT, LINE_BYTES, View, ceil_div, round_up

_TASKS_PER_THREAD = 4  # enough that a thread which falls behind can be helped
_LEAST_TASK = 4096  # floats: handing out less costs more than it saves
_TRANSPOSED_PIXELS = 128  # of a wide tensor, these still fit L2 while their channels are swept

_BYTE_KERNELS = {  # the types of the source and the target
    Kernel.QUANTIZE: (FLOAT, BYTE),
    Kernel.DEQUANTIZE: (BYTE, FLOAT),
    Kernel.COPY_BYTES: (BYTE, BYTE),
    Kernel.MAX_POOL_BYTES: (BYTE, BYTE),
}


def rows_per_task(cpu: Target, view: View) -> int:
    even_share = ceil_div(view.height, cpu.threads * _TASKS_PER_THREAD)
    return min(view.height, max(even_share, _LEAST_TASK // (view.width * view.channels)))


def _by_rows(kernel: Kernel, cpu: Target, source: View, target: View, swept: View, **fields: Any) -> Step:
    require(source.channels == target.channels, "the channels must match")
    affine = [fields[name] for name in ("weights", "biases") if fields.get(name)]
    require(all(part.size == target.channels for part in affine), "each channel needs a scale and a bias")
    others = [field for field in fields.values() if isinstance(field, View)]
    types = source.dtype, target.dtype, *(view.dtype for view in others)
    require(types == _BYTE_KERNELS.get(kernel, (FLOAT,) * len(types)), "the types must match")
    require_vectors(source, target, *others)
    block = rows_per_task(cpu, swept)
    return Step(kernel, cpu.isa, ceil_div(swept.height, block), target, source, block=block, **fields)


def add(
    cpu: Target,
    source: View,
    target: View,
    other: View | None = None,
    affine: Sequence[View] | None = None,
    activation: Activation = LINEAR,
    enlarge: int = 1,
) -> Step:
    """target = activation(source * scales + biases + other), the source enlarged by repeating pixels."""
    require((source.height * enlarge, source.width * enlarge) == target.shape[1:], "the sizes must match")
    require(other is None or other.shape == target.shape, "the shapes must match")
    scales, biases = affine or (None, None)
    axis = Axis(stride=enlarge)
    fields = {"other": other, "weights": scales, "biases": biases, "rows": axis, "columns": axis}
    kernel = Kernel.COPY_BYTES if source.quantization and activation == LINEAR else Kernel.ADD
    return _by_rows(kernel, cpu, source, target, target, activation=activation, **fields)


def multiply(cpu: Target, source: View, other: View, target: View, activation: Activation) -> Step:
    require(source.shape == other.shape == target.shape, "the shapes must match")
    return _by_rows(Kernel.MULTIPLY, cpu, source, target, target, other=other, activation=activation)


def pool(cpu: Target, source: View, target: View, rows: Axis, columns: Axis, mean: bool = False) -> Step:
    kernel = Kernel.MEAN_POOL if mean else Kernel.MAX_POOL_BYTES if source.quantization else Kernel.MAX_POOL
    return _by_rows(kernel, cpu, source, target, target, rows=rows, columns=columns)


def convert(cpu: Target, source: View, target: View) -> Step:
    """From floats to bytes, or back."""
    require(source.shape == target.shape, "the shapes must match")
    return _by_rows(
        Kernel.QUANTIZE if target.quantization else Kernel.DEQUANTIZE, cpu, source, target, target
    )


def resize(cpu: Target, source: View, target: View) -> Step:
    return _by_rows(Kernel.RESIZE, cpu, source, target, target)


def normalize_groups(
    cpu: Target, views: Sequence[View], groups: int, epsilon: float, activation: Activation
) -> list[Step]:
    source, target, scales, biases = views
    require(source.shape == target.shape and source.channels % groups == 0, "the groups must be equal")
    moments = View.nhwc(source.channels, source.height, 2)
    measure = _by_rows(Kernel.MEASURE_MOMENTS, cpu, source, moments, source)
    fields = {"other": moments, "weights": scales, "biases": biases, "activation": activation}
    normalize = _by_rows(Kernel.NORMALIZE_GROUPS, cpu, source, target, target, **fields)
    scratch = Scratch(2 * source.channels * source.dtype.itemsize + LINE_BYTES)
    return [measure, normalize._replace(groups=groups, epsilon=epsilon, scratch=scratch)]


def from_nchw(cpu: Target, nchw: View, nhwc: View) -> Step:
    return Step(Kernel.FROM_NCHW, cpu.isa, source=nchw, target=nhwc, **_pixel_blocks(nchw, nhwc))


def to_nchw(cpu: Target, nhwc: View, nchw: View, head: Sequence[View] = ()) -> Step:
    """`head` gives each channel a flag for taking its logistic, and then a gain and an offset."""
    require(all(part.size == nhwc.channels for part in head), "each channel needs a gain and an offset")
    fields = dict(zip(("other", "weights", "biases"), head, strict=bool(head))) | _pixel_blocks(nchw, nhwc)
    return Step(Kernel.TO_NCHW, cpu.isa, source=nhwc, target=nchw, **fields)  # type: ignore[arg-type]


def _pixel_blocks(nchw: View, nhwc: View) -> dict[str, Any]:
    require(nchw.shape == nhwc.shape and nchw.is_dense and nhwc.has_even_pixels, "the shapes must match")
    require(nchw.dtype == nhwc.dtype == FLOAT, "the types must match")
    require_vectors(nhwc)
    block = round_up(max(_TRANSPOSED_PIXELS, _LEAST_TASK // nhwc.channels), LINE_BYTES // nhwc.dtype.itemsize)
    return {"block": block, "tasks": ceil_div(nhwc.height * nhwc.width, block)}


def can_quantize_planes(cpu: Target, target: View) -> bool:
    """The kernel stores whole pixels, so no other tensor may lie in them."""
    is_alone = target.start == 0 and target.channels > 2 and target.pixel_stride == 4
    return is_alone and target.dtype == BYTE and target.width >= cpu.isa.lanes


def quantize_planes(cpu: Target, source: View, target: View) -> Step:
    """From a picture in NCHW."""
    require(can_quantize_planes(cpu, target) and source.shape == target.shape, "these must be one picture")
    require(source.is_dense and source.dtype == FLOAT, "the source must be NCHW")
    block, pixels = rows_per_task(cpu, source), target._replace(channels=4)  # it writes the spare byte too
    return Step(Kernel.QUANTIZE_PLANES, cpu.isa, ceil_div(target.height, block), pixels, source, block=block)
