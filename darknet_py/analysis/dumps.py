"""Tensors as files, and how another program's tensors differ from ours."""

import logging
import math
import re
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..formats.files import PathLike, atomic_write, wrap_os_errors
from ..importers.purpose import purpose_of
from ..layers.base import INPUT
from ..layers.model import Model
from ..ops import Tensor
from ..vision.pictures import as_picture
from ..vision.resize import fit_picture, normalized, scaled_to_fit

log = logging.getLogger(__name__)

_SUFFIXES = {"npy": ".npy", "raw": ".bin"}
_TENSOR_SUFFIXES = (".npy", ".bin", ".raw", ".f32", ".dat")


class Difference(NamedTuple):
    largest_error: float  # NaN if the tensors cannot be lined up
    departure: str | None  # in words; None if every value is within the tolerance


def network_input(model: Model, path: PathLike, letter_box: bool | None) -> Tensor:
    """A picture as the command that the model is for gives it to the network.

    A .npy or raw file is taken as that input itself.
    """
    if Path(path).suffix.lower() in _TENSOR_SUFFIXES:
        values, shape = read_dump(Path(path)), model.input_shape
        if values.shape not in (shape, (1, *shape), (math.prod(shape),)):
            raise DarknetError(f"{path} has shape {list(values.shape)}, not {list(shape)}")
        return np.array(values, np.float32).reshape(shape)
    if len(model.input_shape) != 3:
        raise DarknetError(f"{model.cfg_path} takes a flat vector, not a picture; give it as a .npy file")
    purpose, (channels, height, width) = purpose_of(model), model.input_shape
    if head := purpose.solo:
        picture = as_picture(path)
        scaled = scaled_to_fit(picture, (width, height)) if head.keep_ratio else (width, height)
        return normalized(picture, head, scaled, (width, height))
    return fit_picture(as_picture(path, channels), width, height, "letterbox" if letter_box else purpose.fit)


def dump_path(folder: PathLike, index: int, form: str) -> Path:
    return Path(folder, ("input" if index == INPUT else f"layer_{index:03}") + _SUFFIXES[form])


def write_dump(path: Path, tensor: Tensor) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, np.ascontiguousarray(tensor))
        else:
            file.write(tensor.astype("<f4").tobytes())


def find_dumps(folder: PathLike, wanted: Collection[int], layer_count: int) -> dict[int, Path]:
    """The file for each wanted layer that has one, in the layers' order.

    A file is the input's if it is named so, and a layer's if its name holds that number and no other.
    """
    with wrap_os_errors(folder):
        paths = sorted(Path(folder).iterdir())
    found: dict[int, Path] = {}
    for path in paths:
        if path.suffix.lower() not in _TENSOR_SUFFIXES or path.name.startswith("."):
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


def read_dump(path: Path) -> NDArray[np.number]:
    with wrap_os_errors(path):
        if path.suffix.lower() != ".npy":
            if (size := path.stat().st_size) % 4:
                raise DarknetError(f"{path} has {size} bytes, so it is not a run of float32 values")
            return np.memmap(path, "<f4", "r") if size else np.empty(0, np.float32)
        try:
            array = np.lib.format.open_memmap(path, "r")  # so a wrong size is seen before it is read
        except (ValueError, SyntaxError, OverflowError, TokenError) as error:
            raise DarknetError(f"{path} is damaged, cut short, or not a .npy file of numbers") from error
    if array.dtype.kind not in "fiu":
        raise DarknetError(f"{path} holds {array.dtype} values, not real numbers")
    return array


def compare(ours: Tensor, theirs: NDArray[np.number], tolerance: float) -> Difference:
    """A value agrees if |theirs - ours| <= tolerance * (|ours| + the RMS of ours). Shapes may differ."""
    if theirs.size != ours.size:
        return Difference(np.nan, f"it has {theirs.size} values, and ours has {ours.size}")
    theirs = theirs.reshape(ours.shape)
    errors, wrong = _errors(ours, theirs, tolerance)
    if not wrong.any():
        return Difference(errors.max(), None)

    first = int(wrong.argmax())
    place = ", ".join(map(str, np.unravel_index(first, ours.shape)))
    departure = (
        f"{wrong.sum()} of {ours.size} values differ; the first is at index {first} [{place}], "
        f"where it has {theirs.flat[first]:.7g} and ours has {ours.flat[first]:.7g}"
    )
    if ours.ndim == 3:
        channels_last = theirs.reshape(*ours.shape[1:], -1).transpose(2, 0, 1)
        for meant, hint in (
            (channels_last, "come last, not first"),
            (theirs[::-1], "are reversed, as in BGR"),
        ):
            if not _errors(ours, meant, tolerance)[1].any():
                departure += f"\nThe values agree, but its channels {hint}"
                break
    return Difference(errors.max(), departure)


def _errors(
    ours: Tensor, theirs: NDArray[np.number], tolerance: float
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each value's error, and whether that is too much. NaN and infinity agree with nothing."""
    exact = ours.astype(np.float64)
    finite = np.isfinite(exact)
    rms = np.sqrt(np.square(exact).sum(where=finite) / exact.size)
    with np.errstate(invalid="ignore"):
        errors = np.abs(theirs - exact)
        return errors, ~(finite & (errors <= tolerance * (np.abs(exact) + rms)))
