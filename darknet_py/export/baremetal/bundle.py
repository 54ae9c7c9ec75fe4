"""Writing a bundle's folder: the memory images, the generated text and a copy of the C."""

import logging
import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DarknetError
from ...formats.files import refuse_to_replace, wrap_os_errors
from ...graph.constants import read
from ...ops import Tensor
from . import bench, generated
from .images import CONVERTERS, converted_paths
from .layout import IMAGES, BundleLayout, PlacedTensor

log = logging.getLogger(__name__)

_TARGET = Path(__file__).with_name("target")
_MEMORY_MAP = "memory_map.json"  # a folder that has this file holds an earlier export
_BUILD_PRODUCTS = ("test.elf", "test.host", "inst.bin", "data.bin", "inst.pat", "data.pat")


def check_folder(folder: Path) -> None:
    """Raise unless the folder is new, is empty or holds an earlier export."""
    with wrap_os_errors(folder, "write"):
        if folder.exists() and any(folder.iterdir()) and not (folder / _MEMORY_MAP).exists():
            raise DarknetError(f"{folder} holds other files; choose a new or empty folder")


def write_bundle(
    folder: Path,
    layout: BundleLayout,
    outputs: Mapping[int, Tensor],
    *,
    dialect: str,
    is_int8: bool,
    tolerance: float,
    formats: Collection[str] = (),
) -> None:
    """Write a test of the layout's layers. `outputs` has the right values of its feature maps, by layer.

    Raw binary images are always written. `formats` names other forms of them, from CONVERTERS.
    """
    stored: dict[int, NDArray[Any]] = {}
    for tensor in layout.feature_maps:
        values = outputs[tensor.layer]
        stored[tensor.layer] = tensor.quantization.quantize(values) if tensor.quantization else values
    rms = {index: float(np.sqrt(np.square(x, dtype=np.float64).mean())) for index, x in stored.items()}
    texts = {
        "network.c": generated.network_c(layout, rms, tolerance, is_int8),
        "memory_map.h": generated.memory_map_h(layout, is_int8),
        "memory_map.mk": generated.memory_map_mk(layout, is_int8),
        _MEMORY_MAP: generated.memory_map_json(layout, dialect, tolerance),
        bench.LOADER: bench.loader(),
        bench.IMAGE_LIST: bench.image_list(layout),
    }

    with wrap_os_errors(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as temporary:
            staging = Path(temporary)
            _write_images(staging, layout, stored)
            _convert_images(staging, layout, formats)
            for name, text in texts.items():
                (staging / name).write_text(text, "utf-8", newline="\n")
            _copy_sources(staging, folder)
            for path in staging.iterdir():
                refuse_to_replace(folder / path.name)
            _remove_stale_files(folder)
            for path in staging.iterdir():
                os.replace(path, folder / path.name)


def _write_images(staging: Path, layout: BundleLayout, feature_maps: Mapping[int, NDArray[Any]]) -> None:
    for region in ("input", "reference"):
        with (staging / f"{region}.bin").open("wb") as file:
            for tensor in layout.tensors_in(region):
                file.write(_encode(tensor, feature_maps[tensor.layer]))
    with (staging / "parameters.bin").open("wb") as file:
        for layer in layout.layers:
            parameters = layer.function.parameters
            for name, values in zip(parameters, read(*parameters.values()), strict=True):
                file.write(_encode(layout.tensors[layer.origin.index, name], values))


def _encode(tensor: PlacedTensor, values: NDArray[Any]) -> bytes:
    little_endian = values.astype(np.dtype(tensor.dtype).newbyteorder("<"), copy=False)
    return little_endian.tobytes().ljust(tensor.size, b"\0")


def _convert_images(staging: Path, layout: BundleLayout, formats: Collection[str]) -> None:
    for region in IMAGES:
        if layout.regions[region].size:
            for name in formats:
                CONVERTERS[name](staging / f"{region}.bin")


def _remove_stale_files(folder: Path) -> None:
    """Files that were made from an earlier export would not match this one."""
    for region in IMAGES:
        for path in converted_paths(folder / f"{region}.bin"):
            path.unlink(missing_ok=True)
    for name in _BUILD_PRODUCTS:
        (folder / name).unlink(missing_ok=True)


def _copy_sources(staging: Path, folder: Path) -> None:
    """A source file that is already in the folder is kept, because gemm.c may now be the user's driver."""
    for source in sorted(_TARGET.iterdir()):
        earlier = folder / source.name
        if not earlier.exists():
            (staging / source.name).write_bytes(source.read_bytes())
        elif earlier.read_bytes() != source.read_bytes():
            log.warning("kept %s, which differs from this version's; delete it to get a fresh copy", earlier)
