"""Tensors as files, and how another program's tensors differ from ours."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..formats.files import PathLike, wrap_os_errors
from ..formats.tensors import TENSOR_SUFFIXES
from ..layers.base import INPUT
from ..ops import Tensor

log = logging.getLogger(__name__)

_SUFFIXES = {"npy": ".npy", "raw": ".bin"}


class Difference(NamedTuple):
    largest_error: float  # NaN if the tensors cannot be lined up
    departure: str | None  # in words; None if every value is within the tolerance


def dump_path(folder: PathLike, index: int, form: str) -> Path:
    return Path(folder, ("input" if index == INPUT else f"layer_{index:03}") + _SUFFIXES[form])


def find_dumps(folder: PathLike, wanted: Collection[int], layer_count: int) -> dict[int, Path]:
    """The file for each wanted layer that has one, in the layers' order.

    A file is the input's if it is named so, and a layer's if its name holds that number and no other.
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
