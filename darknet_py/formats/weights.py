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
        """Early converters used a very large version number to mark [inputs][outputs] matrices."""
        return self.major > 1000 or self.minor > 1000

    def pack(self) -> bytes:
        return struct.pack("<3iI" if self.size == 16 else "<3iQ", *self.version, self.seen)


class WeightsFile:
    """A file whose values are read by offset. The file is not held open, and a change to it is noticed."""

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
        """Parse the header. `payload_bytes` is the number of bytes that a cfg needs after it.

        The version number should say whether `seen` has 32 or 64 bits, but some builds of Darknet wrote the
        other width. The file's size overrules the version if the fifth word agrees with the size: that word
        is tiny as the upper half of a 64-bit count, and large as the bits of the first bias.
        """
        major, minor, revision, seen, upper = struct.unpack("<3i2I", self.start[:20].ljust(20, b"\0"))
        has_64_bits = major * 10 + minor >= 2 and major < 1000 and minor < 1000 and self.size >= 20
        size = 20 if has_64_bits else 16
        size_by_content = 20 if upper < 256 else 16  # as a float, such a word is zero or a denormal
        if payload_bytes is not None and self.size - payload_bytes == size_by_content:
            size = size_by_content
        if size == 20:
            seen += upper << 32
        return Header(major=major, minor=minor, revision=revision, seen=seen, size=size)

    def read(self, offset: int, count: int, dtype: str = "<f4") -> NDArray[Any]:
        """Read `count` values from the byte `offset`. Floats of any width become float32."""
        return self.read_each([(offset, count, dtype)])[0]

    def read_each(self, runs: Iterable[tuple[int, int, str]]) -> list[NDArray[Any]]:
        """Read each (offset, count, dtype). The file is opened once, as that costs more than a small read."""
        arrays = []
        with wrap_os_errors(self.path), open(self._absolute, "rb") as file:
            status = os.fstat(file.fileno())
            unchanged = (status.st_size, status.st_mtime_ns) == self._identity
            for offset, count, dtype in runs:
                values = _allocate(count, dtype)
                file.seek(offset)
                if not unchanged or file.readinto(values.data) != values.nbytes:
                    raise DarknetError(f"{self.path} has changed since it was opened; load the network again")
                arrays.append(values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values)
        return arrays


def _allocate(count: int, dtype: str) -> NDArray[Any]:
    """Return an empty array whose memory goes back to the system when it is freed.

    In each thread, glibc keeps freed blocks of up to 32 MiB, so the process would stay that much larger.
    A larger block costs nothing, because the system provides only the pages that are touched.
    """
    if count < 1 << 18:  # too small to matter
        return np.empty(count, dtype)
    capacity = max(count, (34 << 20) // np.dtype(dtype).itemsize)
    return np.empty(capacity, dtype)[:count]


def write_weights(path: PathLike, header: Header, arrays: Iterable[NDArray[np.float32]]) -> None:
    with atomic_write(path) as temporary, open(temporary, "wb") as file:
        file.write(header.pack())
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
