"""Memory that a program will use, described before any of it exists. Sizes count floats."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

LINE = 16  # floats in a cache line, and in the widest vector


class Storage(Enum):
    ARENA = "from the step that first touches it to the last; then its place in the arena is reused"
    CONSTANT = "filled once, at load"
    SCRATCH = "a band of rows at a time, in a thread's scratch"
    CALLER = "an array that is attached before each run"


@dataclass(eq=False)
class Buffer:
    size: int
    storage: Storage = Storage.ARENA


class View(NamedTuple):
    """An NHWC tensor within a buffer: each pixel has its channels side by side."""

    buffer: Buffer
    start: int
    height: int
    width: int
    channels: int
    row_stride: int
    pixel_stride: int

    @classmethod
    def nhwc(cls, channels: int, height: int, width: int) -> "View":
        """A new tensor in the arena, with no vector of its channels astride two cache lines."""
        stride = round_up(channels, LINE) if channels > LINE // 2 else 1 << (channels - 1).bit_length()
        if stride % 256 == 0:  # such pixels would all compete for the same few sets of the cache
            stride += LINE
        return cls(Buffer(height * width * stride), 0, height, width, channels, width * stride, stride)

    @classmethod
    def dense(
        cls, channels: int, height: int = 1, width: int = 1, storage: Storage = Storage.ARENA
    ) -> "View":
        """A new buffer with no gaps. The kernels that convert layouts read it as NCHW."""
        return cls(
            Buffer(channels * height * width, storage), 0, height, width, channels, width * channels, channels
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def end(self) -> int:
        last_pixel = (self.height - 1) * self.row_stride + (self.width - 1) * self.pixel_stride
        return self.start + last_pixel + self.channels

    @property
    def has_even_pixels(self) -> bool:
        """Whether all its pixels can be taken as one long row."""
        return self.row_stride == self.width * self.pixel_stride

    @property
    def is_dense(self) -> bool:
        return self.has_even_pixels and self.pixel_stride == self.channels

    def flat(self) -> "View":
        """A dense view as a single pixel."""
        return self._replace(
            height=1, width=1, channels=self.size, row_stride=self.size, pixel_stride=self.size
        )

    def channel_range(self, first: int, count: int) -> "View":
        return self._replace(start=self.start + first, channels=count)

    def sliced(self, channels: slice, rows: slice, columns: slice) -> "View":
        c, y, x = range(self.channels)[channels], range(self.height)[rows], range(self.width)[columns]
        start = self.start + y.start * self.row_stride + x.start * self.pixel_stride + c.start
        return View(
            self.buffer, start, len(y), len(x), len(c), self.row_stride * y.step, self.pixel_stride * x.step
        )

    def broadcast(self, height: int, width: int) -> "View":
        """A single pixel, seen everywhere."""
        return self._replace(height=height, width=width, row_stride=0, pixel_stride=0)


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit
