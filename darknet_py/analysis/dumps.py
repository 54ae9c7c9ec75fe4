"""Saving each layer's output as a file, and finding where another program's outputs differ from ours."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend
from ..errors import DarknetError
from ..formats.files import (
    PathLike,
    make_folder,
    protect_inputs,
    protecting_inputs,
    refuse_to_replace,
    wrap_os_errors,
)
from ..formats.tensors import TENSOR_SUFFIXES, read_tensor, write_tensor
from ..layers.base import INPUT
from ..layers.model import Model
from ..low_precision import Quantization
from ..ops import Tensor
from ..tasks.inputs import network_input

log = logging.getLogger(__name__)

_SUFFIXES = {"npy": ".npy", "raw": ".bin"}


class Difference(NamedTuple):
    largest_error: float  # NaN if the tensors differ in size
    departure: str | None  # a description of the first wrong value, or None if all are within the tolerance


@dataclass(frozen=True, kw_only=True)
class LayerDump:
    """The output of one layer, or the input of the network."""

    name: str  # such as "layer 3 [maxpool]" or "the input"
    is_input: bool
    values: Tensor
    quantization: Quantization | None  # how an int8 model holds the values as bytes
    saved_path: Path | None
    their_path: Path | None  # the other program's file of the same tensor

    def compare_with_theirs(self, tolerance: float) -> Difference:
        assert self.their_path is not None
        return compare(self.values, read_tensor(self.their_path), tolerance)


@protecting_inputs()
def dump_layers(
    model: Model,
    indices: list[int],
    picture: PathLike,
    start_backend: Callable[[Model, list[int]], Backend],
    *,
    outdir: PathLike | None = None,
    file_format: str = "npy",
    against: PathLike | None = None,
    letter_box: bool | None = None,
) -> list[LayerDump]:
    """Run the model on a picture, and return its input and then the outputs of these layers.

    They are saved in `outdir` as "npy" or "raw" files. `against` is a folder of another program's dumps.
    """
    theirs = {} if against is None else find_dumps(against, [INPUT, *indices], len(model.layers))
    protect_inputs(model.cfg_path, model.weights_path, picture, *theirs.values())

    image = network_input(model, picture, letter_box)
    batches = start_backend(model, indices).forward(image[None])
    tensors = {INPUT: image}
    for index, batch in zip(indices, batches, strict=True):
        tensors[index] = batch[0]

    saved = {} if outdir is None else _save_tensors(tensors, outdir, _SUFFIXES[file_format])
    return [
        LayerDump(
            name="the input" if index == INPUT else f"layer {index} [{model.layers[index].type}]",
            is_input=index == INPUT,
            values=values,
            quantization=model.ranges.get(index),
            saved_path=saved.get(index),
            their_path=theirs.get(index),
        )
        for index, values in tensors.items()
    ]


def _save_tensors(tensors: Mapping[int, Tensor], folder: PathLike, suffix: str) -> dict[int, Path]:
    paths = {}
    for index in tensors:
        stem = "input" if index == INPUT else f"layer_{index:03}"
        paths[index] = Path(folder, stem + suffix)
        refuse_to_replace(paths[index])
    make_folder(folder)
    for index, path in paths.items():
        write_tensor(path, tensors[index])
    return paths


def find_dumps(folder: PathLike, wanted: Collection[int], layer_count: int) -> dict[int, Path]:
    """Return the file for each wanted layer that has one, in the layers' order.

    The input's file is named "input". The name of a layer's file has the layer's number and no other.
    """
    with wrap_os_errors(folder):
        paths = sorted(Path(folder).iterdir())
    found: dict[int, Path] = {}
    for path in paths:
        if path.suffix.lower() not in TENSOR_SUFFIXES or path.name.startswith("."):
            continue
        numbers = [INPUT] if path.stem.lower() == "input" else list(map(int, re.findall(r"\d+", path.stem)))
        if len(numbers) != 1 or numbers[0] >= layer_count:
            log.warning("skipping %s: its name is not that of one layer from 0 to %d", path, layer_count - 1)
        elif numbers[0] in found:
            raise DarknetError(f"{found[numbers[0]]} and {path} name the same layer; keep one of them")
        elif numbers[0] in wanted:
            found[numbers[0]] = path
    if found.keys() <= {INPUT}:
        raise DarknetError(f"{folder} has no dump of these layers; name them as in layer_000.npy or 0.bin")
    return dict(sorted(found.items()))


def compare(ours: Tensor, theirs: NDArray[np.number], tolerance: float) -> Difference:
    """A value agrees if |theirs - ours| <= tolerance * (|ours| + the RMS of ours). Shapes may differ."""
    if theirs.size != ours.size:
        return Difference(
            largest_error=np.nan, departure=f"it has {theirs.size} values, and ours has {ours.size}"
        )
    theirs = theirs.reshape(ours.shape)
    errors, wrong = _errors(ours, theirs, tolerance)
    if not wrong.any():
        return Difference(largest_error=errors.max(), departure=None)

    first = int(wrong.argmax())
    place = ", ".join(map(str, np.unravel_index(first, ours.shape)))
    departure = (
        f"{wrong.sum()} of {ours.size} values differ; the first is at index {first} [{place}], "
        f"where it has {theirs.flat[first]:.7g} and ours has {ours.flat[first]:.7g}"
    )
    hint = _channel_hint(ours, theirs, tolerance)
    if hint:
        departure += f"\nThe values agree, but its channels {hint}"
    return Difference(largest_error=errors.max(), departure=departure)


def _channel_hint(ours: Tensor, theirs: NDArray[np.number], tolerance: float) -> str | None:
    """Say how the other program orders an image's channels, if only that makes the tensors differ."""
    if ours.ndim != 3:
        return None
    reorderings = {
        "come last, not first": theirs.reshape(*ours.shape[1:], -1).transpose(2, 0, 1),
        "are reversed, as in BGR": theirs[::-1],
    }
    for hint, reordered in reorderings.items():
        _, wrong = _errors(ours, reordered, tolerance)
        if not wrong.any():
            return hint
    return None


def _errors(
    ours: Tensor, theirs: NDArray[np.number], tolerance: float
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each value's error, and whether it is too large. NaN and infinity agree with nothing."""
    exact = ours.astype(np.float64)
    finite = np.isfinite(exact)
    rms = np.sqrt(np.square(exact).sum(where=finite) / exact.size)
    with np.errstate(invalid="ignore"):
        errors = np.abs(theirs - exact)
        return errors, ~(finite & (errors <= tolerance * (np.abs(exact) + rms)))
