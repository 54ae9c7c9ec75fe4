"""One tensor in a file: NumPy's .npy, or raw little-endian float32 values."""

from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .files import atomic_write, wrap_os_errors

TENSOR_SUFFIXES = (".npy", ".bin", ".raw", ".f32", ".dat")


def read_tensor(path: Path) -> NDArray[np.number]:
    with wrap_os_errors(path):
        if path.suffix.lower() != ".npy":
            size = path.stat().st_size
            if size % 4:
                raise DarknetError(f"{path} has {size} bytes, so it is not a run of float32 values")
            return np.memmap(path, "<f4", "r") if size else np.empty(0, np.float32)
        try:
            # The file is mapped, so that the caller can refuse a wrong size before any value is read.
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, SyntaxError, OverflowError, TokenError) as error:
            raise DarknetError(f"{path} is damaged, cut short, or not a .npy file of numbers") from error
    if array.dtype.kind not in "fiu":
        raise DarknetError(f"{path} holds {array.dtype} values, not real numbers")
    return array


def write_tensor(path: Path, tensor: NDArray[np.float32]) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, np.ascontiguousarray(tensor))
        else:
            file.write(tensor.astype("<f4").tobytes())
