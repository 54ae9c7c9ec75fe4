"""The geometry of a square window that slides over an image."""

from collections.abc import Iterator
from typing import NamedTuple


class Axis(NamedTuple):
    """Output i, at tap t, reads input i * stride + t * dilation - before."""

    inputs: int
    outputs: int
    size: int
    stride: int
    before: int  # padding at the top or the left
    dilation: int = 1

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that reaches the image, the outputs for which it does, and the inputs they read."""
        lowest = max(0, -((self.stride * (self.outputs - 1) - self.before) // self.dilation))
        highest = min(self.size - 1, (self.inputs - 1 + self.before) // self.dilation)
        for tap in range(lowest, highest + 1):
            shift = tap * self.dilation - self.before
            first = max(0, -(shift // self.stride))
            last = min(self.outputs - 1, (self.inputs - 1 - shift) // self.stride)
            if first <= last:
                read = slice(first * self.stride + shift, last * self.stride + shift + 1, self.stride)
                yield tap, slice(first, last + 1), read


class Window(NamedTuple):
    rows: Axis
    columns: Axis

    @classmethod
    def over(
        cls, image: tuple[int, ...], size: int, strides: tuple[int, int], padding: int, dilation: int = 1
    ) -> "Window":
        """Darknet's geometry. `padding` is both sides' together, and `strides` is (down, across).

        Dilation spreads the taps and the padding alike, so the output's size does not depend on it.
        """
        before = padding // 2 * dilation
        rows, columns = (
            Axis(length, (length + padding - size) // stride + 1, size, stride, before, dilation)
            for length, stride in zip(image[-2:], strides, strict=True)
        )
        return cls(rows, columns)

    @property
    def size(self) -> int:
        return self.rows.size

    @property
    def strides(self) -> tuple[int, int]:
        return self.rows.stride, self.columns.stride

    @property
    def output_size(self) -> tuple[int, int]:
        return self.rows.outputs, self.columns.outputs

    @property
    def positions(self) -> int:
        return self.rows.outputs * self.columns.outputs

    @property
    def is_pointwise(self) -> bool:
        return self.size == 1 and self.strides == (1, 1) and self.rows.before == 0

    def band(self, first_row: int, rows: int) -> "Window":
        """The part of this window that computes some of the output's rows."""
        before = self.rows.before - first_row * self.rows.stride
        return Window(self.rows._replace(outputs=rows, before=before), self.columns)
