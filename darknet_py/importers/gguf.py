"""A model as a GGUF file: the tensors of ggml's YOLO example, and metadata that makes it self-contained."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dialects import DIALECTS, PJREDDIE
from ..errors import DarknetError
from ..formats.cfg import MAX_CFG_BYTES, parse_cfg, read_cfg_text
from ..formats.files import BUNDLED, PathLike
from ..formats.gguf import MAX_DIMENSIONS, MAX_HEADER_VALUES, GgufFile, TensorInfo, read_tensors, write_gguf
from ..formats.weights import Header
from ..layers.base import INPUT, Layer, Parameter, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model, build_model
from ..layers.storage import check_values
from ..low_precision import SMALLEST_SCALE, Quantization
from ..ops import Shape
from . import Archive

log = logging.getLogger(__name__)

# Of the darknet.* keys and the tensors' names; docs/reference/files.md describes them.
FLOAT_VERSION, INT8_VERSION = 1, 2
MAX_NAMES = MAX_HEADER_VALUES // 4

# ggml's example has this one network built in, so its files do not describe it.
_GGML_ARCHITECTURE = "yolov3-tiny"
_GGML_CFG = BUNDLED / "cfg/yolov3-tiny.cfg"


def _tensors(model: Model) -> Iterator[tuple[str, Layer, Parameter]]:
    """Each parameter, with the name of the tensor that holds it."""
    convolutions = count()
    for layer in model.layers:
        prefix = f"l{next(convolutions)}" if isinstance(layer, Convolutional) else f"layer{layer.index}"
        yield from ((f"{prefix}_{spec.name}", layer, spec) for spec in layer.stored_specs)


def _places(file: GgufFile, model: Model) -> dict[tuple[int, str], TensorInfo]:
    held = file.tensors
    return {(layer.index, spec.name): held[name] for name, layer, spec in _tensors(model) if name in held}


def _stored_shape(layer: Layer, spec: Parameter) -> Shape:
    if isinstance(layer, Convolutional) and len(spec.shape) == 1:
        return 1, spec.size, 1, 1  # ggml broadcasts it over the image
    if len(spec.shape) > MAX_DIMENSIONS:
        return *spec.shape[: MAX_DIMENSIONS - 1], math.prod(spec.shape[MAX_DIMENSIONS - 1 :])
    return spec.shape


def open_archive(path: PathLike) -> Archive:
    file = GgufFile(path)
    if (version := _value(file, "format_version", int) or 0) > INT8_VERSION:
        raise DarknetError(
            f"{path} has format version {version}, and this program reads up to {INT8_VERSION}; upgrade it"
        )
    cfg_text = _value(file, "cfg", str, lambda text: len(text) <= MAX_CFG_BYTES)
    if cfg_text is None and file.metadata.get("general.architecture") == _GGML_ARCHITECTURE:
        cfg_text = read_cfg_text(_GGML_CFG)
    return Archive(
        reader=partial(_reader, file),
        cfg_text=cfg_text,
        names=_value(file, "names", list, _are_texts),
        dialect=_value(file, "dialect", str, DIALECTS.__contains__),
        header=_header(file),
        attached=_trees(file),
        places=partial(_places, file),
        declare_types=partial(_declare_int8, file) if version == INT8_VERSION else lambda _: None,
    )


def _declare_int8(file: GgufFile, model: Model) -> None:
    weights = ((index, at) for (index, name), at in _places(file, model).items() if name == "weights")
    layers = [index for index, at in weights if at.type == "I8" and model.layers[index].can_be_int8]
    model.declare_int8(layers, _ranges(file, "ranges"))
    model.preactivation_ranges = _ranges(file, "preactivation_ranges")


def _ranges(file: GgufFile, key: str) -> dict[int, Quantization]:
    def column(name: str, kind: type[float], low: float, high: float) -> list[Any]:
        def is_valid(items: list[Any]) -> bool:
            return all(isinstance(item, kind) and low <= item <= high for item in items)

        return _value(file, f"{key}.{name}", list, is_valid) or []

    indices = column("layers", int, INPUT, math.inf)
    scales = column("scales", float, SMALLEST_SCALE / 2, 1 / SMALLEST_SCALE)
    zero_points = column("zero_points", int, 0, 255)
    if not len(indices) == len(scales) == len(zero_points):
        raise DarknetError(
            f"{file.path}: the lists in darknet.{key} differ in length; quantize the model again"
        )
    return dict(zip(indices, map(Quantization, scales, zero_points), strict=True))


def _value(file: GgufFile, key: str, kind: type, is_valid: Callable[[Any], bool] = lambda _: True) -> Any:
    value = file.metadata.get(f"darknet.{key}")
    if value is not None and not (isinstance(value, kind) and is_valid(value)):
        raise DarknetError(f"{file.path}: darknet.{key} is not valid; convert the model again")
    return value


def _are_texts(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


def _trees(file: GgufFile) -> dict[str, str]:
    paths, texts = (_value(file, f"trees.{key}", list, _are_texts) or [] for key in ("paths", "texts"))
    return dict(zip(paths, texts, strict=False))


def _header(file: GgufFile) -> Header | None:
    def is_version(numbers: list[Any]) -> bool:
        return len(numbers) == 3 and all(isinstance(n, int) and -(2**31) <= n < 2**31 for n in numbers)

    if (version := _value(file, "weights.version", list, is_version)) is None:
        return None
    size = _value(file, "weights.header_size", int, lambda size: size in (16, 20)) or 20
    seen = _value(file, "weights.seen", int, lambda seen: 0 <= seen < 256 ** (size - 12)) or 0
    return Header(version[0], version[1], version[2], seen, size)


def _reader(file: GgufFile, model: Model) -> Callable[[Layer], Parameters]:
    _check_fit(file, model)
    places = _places(file, model)

    def read(layer: Layer) -> Parameters:
        specs = layer.stored_specs
        arrays = read_tensors([places[layer.index, spec.name] for spec in specs])
        parameters = {spec.name: array.reshape(spec.shape) for spec, array in zip(specs, arrays, strict=True)}
        check_values(layer, parameters, str(file.path))
        return parameters

    return read


def _check_fit(file: GgufFile, model: Model) -> None:
    remedy = "the file is damaged, or was made from another cfg"
    unused = dict(file.tensors)
    for name, layer, spec in _tensors(model):
        user = f"layer {layer.index} [{layer.type}]"
        if (tensor := unused.pop(name, None)) is None:
            raise DarknetError(f"{file.path} has no tensor {name}, which {user} needs; {remedy}")
        if _squeezed(tensor.shape) != _squeezed(shape := _stored_shape(layer, spec)):
            raise DarknetError(
                f"{file.path}: tensor {name} has shape {list(tensor.shape)}, but {user} needs {list(shape)}; "
                + remedy
            )
        if not _is_int8(layer, spec):
            tensor.require_floats()
    prefixes = {name.partition("_")[0] for name in file.tensors.keys() - unused.keys()}
    for name in unused:
        if name.partition("_")[0] in prefixes:  # batch norm that the cfg lacks, say
            raise DarknetError(f"{file.path}: its layer has no use for tensor {name}; {remedy}")
    if unused:
        log.warning(
            "%s: the cfg has no layer for %d of its tensors, such as %s", file.path, len(unused), min(unused)
        )


def _squeezed(shape: Shape) -> list[int]:
    """ggml's own writer drops the outer axes of length 1."""
    return [length for length in shape if length != 1]


def write_archive(
    path: PathLike, model: Model, cfg_text: str, names: Sequence[str], trees: Mapping[str, str], half: bool
) -> None:
    """With `half`, the float weights of matrix products are float16. The rest are always float32."""
    if len(names) > MAX_NAMES:
        raise DarknetError(f"a GGUF file holds at most {MAX_NAMES} class names, not {len(names)}")
    metadata: dict[str, Any] = {
        **({} if model.int8_layers else {"general.file_type": int(half)}),
        "darknet.format_version": INT8_VERSION if model.int8_layers else FLOAT_VERSION,
        "darknet.cfg": cfg_text,
        "darknet.dialect": model.dialect.name,
    }
    if names:
        metadata["darknet.names"] = list(names)
    if trees:
        metadata |= {"darknet.trees.paths": list(trees), "darknet.trees.texts": list(trees.values())}
    if model.header:
        metadata["darknet.weights.version"] = list(model.header.version)
        metadata["darknet.weights.seen"] = model.header.seen
        metadata["darknet.weights.header_size"] = model.header.size
    for key, by_layer in (("ranges", model.ranges), ("preactivation_ranges", model.preactivation_ranges)):
        if by_layer:
            indices, ranges = zip(*sorted(by_layer.items()), strict=True)
            metadata[f"darknet.{key}.layers"] = list(indices)
            metadata[f"darknet.{key}.scales"] = [units.scale for units in ranges]
            metadata[f"darknet.{key}.zero_points"] = [units.zero_point for units in ranges]
    layout = {
        name: (_stored_shape(layer, spec), _dtype(layer, spec, half)) for name, layer, spec in _tensors(model)
    }
    architecture = _GGML_ARCHITECTURE if not model.int8_layers and _is_ggmls_network(model) else "darknet"
    write_gguf(path, architecture, metadata, layout, _arrays(model, half))


def _is_int8(layer: Layer, spec: Parameter) -> bool:
    return layer.is_int8 and spec.name == "weights"


def _dtype(layer: Layer, spec: Parameter, half: bool) -> np.dtype:
    is_half = half and layer.gemm_shapes and spec.name.endswith("weights")
    return np.dtype(np.int8 if _is_int8(layer, spec) else np.float16 if is_half else np.float32)


def _arrays(model: Model, half: bool) -> Iterator[NDArray[Any]]:
    for layer in model.layers:
        parameters = layer.read_stored()
        for spec in layer.stored_specs:
            with np.errstate(over="ignore"):
                array = parameters[spec.name].astype(_dtype(layer, spec, half), copy=False)
            if not np.isfinite(array).all():
                raise DarknetError(
                    f"the {spec.name} of layer {layer.index} [{layer.type}] are too large for float16; "
                    "add -dtype f32"
                )
            yield array


def is_int8_form_of(model: Model, path: PathLike) -> bool:
    """Whether the file is an int8 model with the same layers, whatever its weights and input size."""
    try:
        file = GgufFile(path)
        if _value(file, "format_version", int) != INT8_VERSION:
            return False
        sections = parse_cfg(_value(file, "cfg", str) or "", str(path))
        return _outline(model) == _outline(build_model(sections, model.dialect))
    except DarknetError:
        return False


def _is_ggmls_network(model: Model) -> bool:
    ggmls = build_model(parse_cfg(read_cfg_text(_GGML_CFG), str(_GGML_CFG)), PJREDDIE)
    return _outline(model) == _outline(ggmls)


def _outline(model: Model) -> list[tuple[str, list[Shape]]]:
    return [(layer.type, [spec.shape for spec in layer.specs]) for layer in model.layers]
