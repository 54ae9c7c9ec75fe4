"""Between a layer's arrays and the flat run of values that a weights file holds."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..dialects import ALEXEYAB
from ..errors import DarknetError
from ..formats.weights import VALUE_BYTES, Header, WeightsFile
from ..ops import Tensor
from .base import Layer, Parameter, Parameters
from .model import Model


class Extent(NamedTuple):
    """Where one array lies in a weights file."""

    layer: Layer
    spec: Parameter
    start: int  # bytes

    @property
    def end(self) -> int:
        return self.start + VALUE_BYTES * self.spec.stored


def extents(model: Model, header_size: int) -> Iterator[Extent]:
    offset = header_size
    for layer in model.layers:
        for spec in layer.specs:
            extent = Extent(layer, spec, offset)
            yield extent
            offset = extent.end


def file_reader(model: Model, file: WeightsFile, header: Header) -> Callable[[Layer], Parameters]:
    """A reader for `Model.bind`."""
    starts: dict[int, int] = {}
    for extent in extents(model, header.size):
        starts.setdefault(extent.layer.index, extent.start)

    def read(layer: Layer) -> Parameters:
        parameters = {}
        rest = file.read(starts[layer.index], sum(spec.stored for spec in layer.specs))
        for spec in layer.specs:
            parameters[spec.name] = from_stored(layer, spec, rest[: spec.stored], header)
            rest = rest[spec.stored :]
        check_values(layer, parameters, str(file.path))
        return parameters

    return read


def from_stored(layer: Layer, spec: Parameter, values: Tensor, header: Header | None) -> Tensor:
    """The array that a run of stored values makes. Values that the file lacks get their initial values."""
    if _is_transposed(spec, header):
        values = values.reshape(math.prod(spec.shape[1:]), -1).T.ravel()
    if spec.stored < spec.size:
        values = np.concatenate([values, _untrained(layer, spec).ravel()[spec.stored :]])
    return np.ascontiguousarray(values).reshape(spec.shape)


def to_stored(spec: Parameter, array: Tensor, header: Header | None) -> Tensor:
    """The inverse of `from_stored`."""
    values = array.ravel()[: spec.stored]
    return values.reshape(-1, math.prod(spec.shape[1:])).T.ravel() if _is_transposed(spec, header) else values


def _is_transposed(spec: Parameter, header: Header | None) -> bool:
    return spec.transposed or (spec.is_matrix and header is not None and header.transposes_connected)


def check_values(layer: Layer, parameters: Parameters, origin: str) -> None:
    """Refuse values with which the network could give no meaningful result."""
    for name, array in parameters.items():
        where = f"{origin}: the {name} of layer {layer.index} [{layer.type}]"
        if not np.isfinite(array).all():
            raise DarknetError(
                f"{where} hold NaN or infinity; training diverged or the file is damaged: use another save"
            )
        if name.endswith("rolling_variance") and array.min() < 0:
            least = array.min()
            if least <= -ALEXEYAB.variance_epsilon:
                raise DarknetError(
                    f"{where} are negative; the file is damaged, or was saved from another cfg"
                )
            if least <= -layer.dialect.variance_epsilon:  # a converter's rounding can cause this
                raise DarknetError(f"{where} are just below zero, which only -dialect alexeyab can take")


def seeded_reader(seed: int) -> Callable[[Layer], Parameters]:
    """A reader of random parameters that keep activations at a moderate size, however deep the network."""

    def read(layer: Layer) -> Parameters:
        generator = np.random.default_rng([seed, layer.index])
        return {spec.name: _random(layer, spec, generator) for spec in layer.specs}

    return read


def _random(layer: Layer, spec: Parameter, generator: "np.random.Generator") -> Tensor:
    if _centred_on_one(spec):
        centre, half_range = 1.0, 0.2
    elif spec.name.endswith("weights"):
        fan_in = math.prod(spec.shape[2 if layer.type == "local" else 1 :])
        centre, half_range = 0.0, math.sqrt(3 / fan_in)
    else:
        centre, half_range = 0.0, 0.1
    values = generator.random(spec.shape, np.float32)
    values *= 2 * half_range
    values += centre - half_range
    return values


def _untrained(layer: Layer, spec: Parameter) -> Tensor:
    if spec.name.endswith("weights"):
        return _random(layer, spec, np.random.default_rng(layer.index))
    return np.full(spec.shape, 1.0 if _centred_on_one(spec) else 0.0, np.float32)


def _centred_on_one(spec: Parameter) -> bool:
    return spec.name.endswith(("scales", "rolling_variance"))
