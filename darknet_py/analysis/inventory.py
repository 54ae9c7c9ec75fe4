"""What a file of weights holds and where, whether or not it fits its cfg. Values are read only on request."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import DarknetError
from ..formats.files import PathLike, locate, wrap_os_errors
from ..formats.weights import VALUE_BYTES, Header, WeightsFile
from ..importers import Archive, is_archive
from ..importers.loading import describe_model
from ..importers.size_mismatch import explain_size_mismatch, what_else
from ..layers.base import Layer
from ..layers.model import Model
from ..layers.storage import extents
from ..ops import Tensor


class Statistics(NamedTuple):
    """The range and the mean are those of the finite values, and None if there are none."""

    min: float | None
    max: float | None
    mean: float | None
    zeros: int
    nan: int
    inf: int


@dataclass(frozen=True)
class Array:
    name: str
    count: int
    read: Callable[[], Tensor]  # as many of its values as the file has
    start: int | None = None  # bytes into the file, if its format has such offsets
    end: int | None = None
    tensor: str | None = None  # its name and type in a file that has those
    dtype: str | None = None

    def statistics(self) -> Statistics:
        values = self.read().ravel()
        finite = values if (is_finite := np.isfinite(values)).all() else values[is_finite]
        nan = int(np.isnan(values).sum())
        counts = len(finite) - int(np.count_nonzero(finite)), nan, len(values) - len(finite) - nan
        if not len(finite):
            return Statistics(None, None, None, *counts)
        return Statistics(float(finite.min()), float(finite.max()), float(finite.mean(dtype=float)), *counts)


@dataclass
class Inventory:
    path: Path
    size: int  # bytes
    header: Header | None = None
    needed: int | None = None  # the size that the cfg calls for, if it calls for one
    layers: dict[Layer, list[Array]] = field(default_factory=dict)  # those with values in the file
    problem: str | None = None  # why the file does not fit


def take_inventory(cfg: PathLike, weights: PathLike | None = None, **options: object) -> Inventory:
    """Of `weights`, or else of the first file alone. The options are those of `describe_model`."""
    if weights is None and not is_archive(cfg):
        return _header_alone(WeightsFile(locate(cfg)))
    model, source = describe_model(cfg, weights, **options)  # type: ignore[arg-type]
    if isinstance(source, WeightsFile):
        return _of_weights_file(model, source)
    assert source is not None and model.weights_path is not None
    return _of_archive(model, source, model.weights_path)


def _header_alone(file: WeightsFile) -> Inventory:
    if other := what_else(file):
        raise DarknetError(f"{file.path} is {other}")
    if file.size < (header := file.header()).size:
        raise DarknetError(f"{file.path} has {file.size} bytes, too few for weights; download it again")
    return Inventory(Path(file.path), file.size, header)


def _of_weights_file(model: Model, file: WeightsFile) -> Inventory:
    header = file.header(model.stored_bytes)
    needed = header.size + model.stored_bytes
    has_header = file.size >= header.size and not what_else(file)
    inventory = Inventory(Path(file.path), file.size, header if has_header else None, needed)
    if file.size != needed:
        inventory.problem = explain_size_mismatch(model, file, header)
    for extent in extents(model, header.size):
        if extent.spec.stored:
            present = max(min(extent.end, file.size) - extent.start, 0) // VALUE_BYTES
            read = partial(file.read, extent.start, present)
            array = Array(extent.spec.name, extent.spec.stored, read, extent.start, extent.end)
            inventory.layers.setdefault(extent.layer, []).append(array)
    return inventory


def _of_archive(model: Model, archive: Archive, path: Path) -> Inventory:
    with wrap_os_errors(path):
        inventory = Inventory(path, path.stat().st_size, archive.header)
    try:
        read_layer = lru_cache(1)(archive.reader(model))
    except DarknetError as error:
        inventory.problem = str(error)

    def read(layer: Layer, name: str) -> Tensor:
        return np.zeros(0, np.float32) if inventory.problem else read_layer(layer)[name]

    places = archive.places(model)
    for layer in model.layers:
        for spec in layer.stored_specs:
            array = Array(spec.name, spec.size, partial(read, layer, spec.name))
            if at := places.get((layer.index, spec.name)):  # read directly, since the loader refuses NaN
                values = array.read if inventory.problem else at.read
                array = Array(spec.name, spec.size, values, at.start, at.start + at.size, at.name, at.type)
            inventory.layers.setdefault(layer, []).append(array)
    return inventory
