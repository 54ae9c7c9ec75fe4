"""The .weights file: a header, then bare little-endian float32 values in the order of the cfg."""

import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .files import PathLike, atomic_write, wrap_os_errors

VALUE_BYTES = 4


class Header(NamedTuple):
    major: int
    minor: int
    revision: int
    seen: int  # training images
    size: int  # bytes: 16, or 20 when `seen` has 64 bits

    @property
    def version(self) -> tuple[int, int, int]:
        return self.major, self.minor, self.revision

    @property
    def transposes_connected(self) -> bool:
        """Early converters flagged [inputs][outputs] matrices with an absurd version number."""
        return self.major > 1000 or self.minor > 1000

    def pack(self) -> bytes:
        return struct.pack("<3iI" if self.size == 16 else "<3iQ", *self.version, self.seen)


class WeightsFile:
    """Reads values by offset. It holds nothing open, and notices if the file changes between reads."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._absolute = Path(path).absolute()
        with wrap_os_errors(path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise DarknetError(f"{path} is a folder or a pipe; give the weights file itself")
            with open(path, "rb") as file:
                self.start = file.read(512)  # enough to recognise what the file is
        self.size = status.st_size
        self._identity = status.st_size, status.st_mtime_ns

    def header(self, payload_bytes: int | None = None) -> Header:
        """The header. Given the bytes that a cfg needs after it, the file's size settles its length.

        The version number should, but some builds wrote `seen` at the other width. The upper half
        of a 64-bit count is tiny, and a first bias is not, which tells that from a damaged file.
        """
        major, minor, revision, seen, upper = struct.unpack("<3i2I", self.start[:20].ljust(20, b"\0"))
        wide = major * 10 + minor >= 2 and major < 1000 and minor < 1000 and self.size >= 20
        looks_wide = upper < 256  # as a float, that is zero or a denormal
        if payload_bytes is not None and self.size - payload_bytes == (20 if looks_wide else 16):
            wide = looks_wide
        return Header(major, minor, revision, seen + (upper << 32) * wide, 20 if wide else 16)

    def read(self, offset: int, count: int, dtype: str = "<f4") -> NDArray[Any]:
        """Floats of any width become float32."""
        return self.read_each([(offset, count, dtype)])[0]

    def read_each(self, runs: Iterable[tuple[int, int, str]]) -> list[NDArray[Any]]:
        """Several reads for one opening of the file, which costs more than a small read does."""
        arrays = []
        with wrap_os_errors(self.path), open(self._absolute, "rb") as file:
            status = os.fstat(file.fileno())
            unchanged = (status.st_size, status.st_mtime_ns) == self._identity
            for offset, count, dtype in runs:
                values = _returnable(count, dtype)
                file.seek(offset)
                if not unchanged or file.readinto(values.data) != values.nbytes:
                    raise DarknetError(f"{self.path} has changed since it was opened; load the network again")
                arrays.append(values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values)
        return arrays


def _returnable(count: int, dtype: str) -> NDArray[Any]:
    """An empty array whose memory goes back to the system when it is freed.

    glibc keeps freed blocks of up to 32 MiB, in each thread, so a load would end that much heavier.
    Asking for more than that costs nothing, since pages that are never touched are never given.
    """
    least = (34 << 20) // np.dtype(dtype).itemsize
    return np.empty(count if count < 1 << 18 else max(count, least), dtype)[:count]


def write_weights(path: PathLike, header: Header, arrays: Iterable[NDArray[np.float32]]) -> None:
    with atomic_write(path) as temporary, open(temporary, "wb") as file:
        file.write(header.pack())
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
