"""The generated text: network.c, which fills in target/layers.h's structures, and the memory map."""

import json
from collections.abc import Iterator, Mapping

from ...errors import DarknetError
from ...layers.base import Layer
from ...layers.convolutional import Convolutional
from ...layers.pointwise import Identity
from ...layers.pooling import MaxPool
from ...layers.reshaping import Upsample
from ...layers.routing import Joining, Route, Shortcut
from ...layers.yolo import Yolo
from ...ops import Shape, as_image
from ...window import Window
from .int8 import is_exact, is_integer
from .layout import IMAGES, Key, Layout

_ACTIVATIONS = ("linear", "leaky", "relu", "relu6", "logistic", "tanh", "swish", "mish")
_PARAMETER_FIELDS = {"rolling_mean": "means", "rolling_variance": "variances"}

Fields = dict[str, object]


def c_options(layer: Layer) -> tuple[str, Fields]:
    """The kind of C layer that computes `layer`, and its options. Raises if there is none."""

    def refuse(feature: str, present: object = True) -> None:
        if present:
            raise DarknetError(
                f"{layer.section.place()}: layer {layer.index} [{layer.type}] cannot be exported, "
                f"as the C has no {feature}; choose layers before or after it"
            )

    def activation(name: str) -> str:
        refuse(f"{name} activation", name not in _ACTIVATIONS)
        return name.upper()

    options: Fields = {}
    match layer:
        case Convolutional():
            refuse("binary weights, antialiasing or coordconv", layer.binary or not layer.is_plain)
            options = {
                "window": _window(layer.window),
                "dilation": layer.window.rows.dilation,
                "groups": layer.groups,
                "inner_epsilon": layer.dialect.variance_epsilon,
                "outer_epsilon": layer.dialect.deviation_epsilon,
                "activation": activation(layer.activation),
            }
        case MaxPool():
            refuse("antialiasing or maxpool_depth", layer.blur or layer.across_channels)
            options = {"window": _window(layer.window)}
        case Upsample():
            refuse("negative stride", layer.reverse)
            options = {"stride": layer.stride, "scale": layer.scale}
        case Shortcut():
            refuse("weighted sum", layer.weights_type or (layer.alpha != 1 and len(layer.sources) > 2))
            refuse("sum of maps of unequal size", len({shape[1:] for shape in layer.source_shapes}) > 1)
            options = {"alpha": layer.alpha, "beta": layer.beta, "activation": activation(layer.activation)}
        case Route():
            options = {"groups": layer.groups, "group_id": layer.group_id}
        case Yolo(type="yolo"):
            options = {
                "classes": layer.classes,
                "new_coords": int(layer.new_coords),
                "scale_x_y": layer.scale_x_y,
            }
        case Identity():
            return "route", {"groups": 1, "group_id": 0}  # a copy
        case _:
            refuse("layers but convolutional, maxpool, upsample, shortcut, route, dropout and yolo")
    return layer.type, options


def _window(window: Window) -> Fields:
    down, across = window.strides
    return {"size": window.size, "stride_y": down, "stride_x": across, "padding": window.rows.before}


def network_c(layout: Layout, reference_rms: Mapping[int, float], tolerance: float) -> str:
    entries = (
        "\n".join(_assignments(_entry(layout, layer, reference_rms[layer.index]), 8))
        for layer in layout.layers
    )
    return (
        "/* The layers under test, written by darknet export-layer. */\n"
        '#include "layers.h"\n#include "memory_map.h"\n\n'
        f"const float tolerance = {_literal(tolerance)};\n"
        f"const int layer_count = {len(layout.layers)};\n\n"
        "const Layer layers[] = {\n" + "".join(f"    {{\n{entry}\n    }},\n" for entry in entries) + "};\n"
    )


def _entry(layout: Layout, layer: Layer, reference_rms: float) -> Fields:
    def address(key: Key, region: str = "") -> str:
        placed = layout.tensors[key]
        return f"{(region or placed.region).upper()}_ADDRESS + {placed.offset:#x}"

    def tensor(index: int, shape: Shape) -> str:
        fields: Fields = {"address": address((index, "output"))}
        fields |= zip(("channels", "height", "width"), as_image(shape), strict=True)
        if units := layout.units((index, "output")):
            fields |= units._asdict()
        return f"{{{' '.join(_assignments(fields, 0))[:-1]}}}"

    (kind, options), model = c_options(layer), layout.model
    if isinstance(layer, Convolutional):
        keys = [key for key in layout.keys_in("parameters") if key[0] == layer.index]
        options |= {_PARAMETER_FIELDS.get(key[1], key[1]): address(key) for key in keys}
        options["workspace"] = "WORKSPACE_ADDRESS"
    running: Fields = {"forward": f"forward_{kind}"}
    if is_integer(model, layer):
        kind, running = "int8_convolutional", {"forward": "forward_int8_convolutional"}
        del options["inner_epsilon"], options["outer_epsilon"]
    elif model.ranges.keys() & {layer.index, *layer.sources}:
        floats = f"WORKSPACE_ADDRESS + {layer.workspace_bytes:#x}"
        running = {"forward": "forward_between_bytes", "forward_floats": running["forward"], "floats": floats}
    if model.int8_layers:
        running["is_exact"] = int(is_exact(model, layer))
    shapes = layer.source_shapes if isinstance(layer, Joining) else [layer.input_shape]
    return {
        "name": f'"layer {layer.index} [{layer.type}]"',
        **running,
        "inputs": f"(const Tensor[]){{{', '.join(map(tensor, layer.sources, shapes))}}}",
        "input_count": len(shapes),
        "output": tensor(layer.index, layer.output_shape),
        "reference": address((layer.index, "output"), "reference"),
        "reference_rms": reference_rms,
        kind: options,
    }


def _assignments(fields: Fields, indent: int) -> Iterator[str]:
    """Designated initialisers, one a line."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield f"{'':{indent}}.{name} = {{"
            yield from _assignments(value, indent + 4)
            yield f"{'':{indent}}}},"
        else:
            yield f"{'':{indent}}.{name} = {_literal(value)},"


def _literal(value: object) -> str:
    return f"{value!r}f" if isinstance(value, float) else str(value)


def memory_map_h(layout: Layout) -> str:
    lines = ["/* The target's memory, written by darknet export-layer. */", "#pragma once", ""]
    for name, region in layout.regions.items():
        lines.append(f"#define {name.upper() + '_ADDRESS':18} {region.address:#010x}ull")
        lines.append(f"#define {name.upper() + '_BYTES':18} {region.size}")
    lines += ["", "#define INT8"] * bool(layout.model.int8_layers)
    return "\n".join([*lines, "", f"#define {'MEMORY_END':18} {layout.end:#010x}ull", ""])


def memory_map_mk(layout: Layout) -> str:
    lines = [f"{name.upper()}_ADDRESS = {layout.regions[name].address:#010x}" for name in IMAGES]
    lines += ["INT8 = yes"] * bool(layout.model.int8_layers)
    return "\n".join([*lines, f"MEMORY_MIB = {-(-layout.end >> 20)}", ""])


def memory_map_json(layout: Layout, tolerance: float) -> str:
    def tensors(region: str) -> Iterator[Fields]:
        for index, name in layout.keys_in(region):
            placed = layout.tensors[index, name]
            address = layout.regions[region].address + placed.offset
            fields = {"layer": index, "name": name, "address": address, "shape": placed.shape}
            units = layout.units((index, name))
            yield fields | {"dtype": placed.dtype} | (units._asdict() if units else {})

    described = {
        "dialect": layout.model.dialect.name,
        "layers": [layer.index for layer in layout.layers],
        "tolerance": tolerance,
        "regions": [
            {
                "name": name,
                "address": region.address,
                "bytes": region.size,
                "file": f"{name}.bin" if name in IMAGES else None,
                "tensors": list(tensors(name)),
            }
            for name, region in layout.regions.items()
        ],
    }
    return json.dumps(described, indent=2) + "\n"
