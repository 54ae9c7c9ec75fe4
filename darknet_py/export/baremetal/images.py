"""Memory images, in the forms that simulators load. The addresses in an image count from its first byte."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

LANES = 16  # bytes across the test bench's memory

Bytes = NDArray[np.uint8]

_HEX = np.array([f"{byte:02x}" for byte in range(256)], "S2")
_BLOCK_ROWS = 1 << 16


def _read_rows(image: Path) -> Bytes:
    """Read the image as [rows, LANES], with zeros to fill the last row."""
    data = np.fromfile(image, np.uint8)
    return np.pad(data, (0, -len(data) % LANES)).reshape(-1, LANES)


def _hex_digits(data: Bytes) -> Bytes:
    """Return two hexadecimal characters for each byte along the last axis."""
    return np.ascontiguousarray(_HEX[data]).view(np.uint8)


def converted_paths(image: Path) -> list[Path]:
    """Return the files that the converters make from an image."""
    return [image.with_suffix(".pat"), *_lane_paths(image)]


def _lane_paths(image: Path) -> list[Path]:
    return [image.with_suffix(f".lane{lane}.hex") for lane in range(LANES)]


def write_pat(image: Path) -> None:
    """Write openc910's format. A line has `@`, the index of a 32-bit word, and four words.

    The bytes of each word are in address order: @00000004  10111213  14151617  18191a1b  1c1d1e1f
    """
    rows = _read_rows(image)
    blank = np.frombuffer(b"@" + b" " * 50 + b"\n", np.uint8)
    with image.with_suffix(".pat").open("wb") as file:
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            indices = (4 * np.arange(start, start + len(block))).astype(">u4").view(np.uint8)
            fields = np.hstack([indices.reshape(-1, 4), block]).reshape(-1, 5, 4)
            lines = np.tile(blank, (len(block), 1))
            for field in range(5):
                lines[:, 1 + 10 * field : 9 + 10 * field] = _hex_digits(fields[:, field])
            file.write(lines.tobytes())


def write_lanes(image: Path) -> None:
    """Write 16 files with one byte on each line. Lane k holds bytes k, k + 16 and so on."""
    rows = _read_rows(image)
    lines = np.char.add(_HEX, b"\n")
    for lane, path in enumerate(_lane_paths(image)):
        path.write_bytes(lines[rows[:, lane]].tobytes())


# Each converter writes its files beside a raw binary image.
CONVERTERS: dict[str, Callable[[Path], None]] = {"pat": write_pat, "lanes": write_lanes}
