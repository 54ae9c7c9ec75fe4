"""Writing the folder."""

import logging
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends.evaluated import EvaluatedBackend
from ...backends.reference import ReferenceBackend
from ...errors import DarknetError
from ...formats.files import PathLike, refuse_to_replace, wrap_os_errors
from ...layers.base import INPUT, Layer
from ...layers.model import Model
from ...ops import Tensor
from ...ops.gemm import Gemm, blas
from . import bench, generated
from .images import CONVERTERS, converted_paths
from .int8 import integer_parameters, is_integer
from .layout import IMAGES, Layout, lay_out_tensors
from .memory_map import DATA_ADDRESS

log = logging.getLogger(__name__)

_Outputs = dict[int, NDArray[Any]]  # floats, or the bytes of an int8 model

_TARGET = Path(__file__).with_name("target")
_MARK = "memory_map.json"  # by which an earlier export is known
_BUILT = ("test.elf", "test.host", "inst.bin", "data.bin", "inst.pat", "data.pat")  # by its Makefile


def write_bundle(
    model: Model,
    layers: Sequence[Layer],
    image: Tensor,
    folder: PathLike,
    *,
    tolerance: float,
    formats: Collection[str] = (),
    data_address: int = DATA_ADDRESS,
    reference_address: int | None = None,
    gemm: Gemm = blas,
) -> Layout:
    """Write a test of consecutive `layers`, with the values that the network's input `image` leads to.

    Raw binary images are always written; `formats` names others, from CONVERTERS.
    """
    for layer in layers:
        generated.c_options(layer)  # refuses before any work is done
    layout = lay_out_tensors(model, layers, data_address, reference_address)
    folder = Path(folder)
    with wrap_os_errors(folder, "write"):
        if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
            raise DarknetError(f"{folder} holds other files; choose a new or empty folder")
    outputs = _reference_outputs(layout, image, gemm)

    with wrap_os_errors(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
            _write_images(Path(staging), layout, outputs, formats)
            _write_text(Path(staging), layout, outputs, tolerance)
            _copy_sources(Path(staging), folder)
            for path in Path(staging).iterdir():
                refuse_to_replace(folder / path.name)
            _remove_stale(folder)
            for path in Path(staging).iterdir():
                os.replace(path, folder / path.name)
    return layout


def _reference_outputs(layout: Layout, image: Tensor, gemm: Gemm) -> _Outputs:
    indices = [index for index, name in layout.tensors if name == "output" and index != INPUT]
    layout.model.check_memory(indices)
    model = layout.model
    backend = (
        EvaluatedBackend(model, indices) if model.int8_layers else ReferenceBackend(model, indices, gemm)
    )
    batches = backend.forward(image[None])
    outputs = {index: batch[0] for index, batch in zip(indices, batches, strict=True)}
    for index in sorted(outputs):
        if not np.isfinite(outputs[index]).all():
            raise DarknetError(
                f"layer {index} overflows on this picture, so it gives nothing to compare; check the weights"
            )
    return {
        at: model.ranges[at].quantize(x) if at in model.ranges else x
        for at, x in {INPUT: image, **outputs}.items()
    }


def _write_images(staging: Path, layout: Layout, outputs: _Outputs, formats: Collection[str]) -> None:
    @lru_cache(1)
    def parameters(layer: Layer) -> Mapping[str, NDArray[Any]]:
        return (
            integer_parameters(layout.model, layer) if is_integer(layout.model, layer) else layer.parameters
        )

    for region in IMAGES:
        path = staging / f"{region}.bin"
        with path.open("wb") as file:
            for index, name in layout.keys_in(region):
                tensor = outputs[index] if name == "output" else parameters(layout.model.layers[index])[name]
                placed = layout.tensors[index, name]
                little_endian = tensor.astype(np.dtype(placed.dtype).newbyteorder("<"), copy=False)
                file.write(little_endian.tobytes().ljust(placed.size, b"\0"))
        for name in formats if layout.regions[region].size else ():
            CONVERTERS[name](path)


def _write_text(staging: Path, layout: Layout, outputs: _Outputs, tolerance: float) -> None:
    rms = {index: float(np.sqrt(np.square(x, dtype=np.float64).mean())) for index, x in outputs.items()}
    texts = {
        "network.c": generated.network_c(layout, rms, tolerance),
        "memory_map.h": generated.memory_map_h(layout),
        "memory_map.mk": generated.memory_map_mk(layout),
        bench.LOADER: bench.loader(),
        bench.IMAGE_LIST: bench.image_list(layout),
        _MARK: generated.memory_map_json(layout, tolerance),
    }
    for name, text in texts.items():
        (staging / name).write_text(text, "utf-8", newline="\n")


def _remove_stale(folder: Path) -> None:
    """What was made from an earlier export would no longer match this one."""
    converted = [path for name in IMAGES for path in converted_paths(folder / f"{name}.bin")]
    for path in (*converted, *(folder / name for name in _BUILT)):
        path.unlink(missing_ok=True)


def _copy_sources(staging: Path, folder: Path) -> None:
    """Those already in the folder stay: gemm.c may be a team's driver by now."""
    for source in sorted(_TARGET.iterdir()):
        earlier = folder / source.name
        if not earlier.exists():
            (staging / source.name).write_bytes(source.read_bytes())
        elif earlier.read_bytes() != source.read_bytes():
            log.warning("kept %s, which differs from this version's; delete it to get a fresh copy", earlier)
