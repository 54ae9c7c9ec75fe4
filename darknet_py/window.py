"""The geometry of a square window that slides over an image."""

from collections.abc import Iterator
from typing import NamedTuple


class Axis(NamedTuple):
    """Output i, at tap t, reads input i * stride + t * dilation - before."""

    size: int = 1
    stride: int = 1
    before: int = 0  # padding at the top or the left
    dilation: int = 1

    def taps(self, inputs: int, outputs: int) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that reaches the image, the outputs for which it does, and the inputs they read."""
        lowest = max(0, -((self.stride * (outputs - 1) - self.before) // self.dilation))
        highest = min(self.size - 1, (inputs - 1 + self.before) // self.dilation)
        for tap in range(lowest, highest + 1):
            shift = tap * self.dilation - self.before
            first = max(0, -(shift // self.stride))
            last = min(outputs - 1, (inputs - 1 - shift) // self.stride)
            if first <= last:
                read = slice(first * self.stride + shift, last * self.stride + shift + 1, self.stride)
                yield tap, slice(first, last + 1), read

    def margins(self, inputs: int, outputs: int) -> tuple[int, int]:
        """The padding, as even as can be, with which other frameworks' windows give as many outputs."""
        least = (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1 - self.before - inputs
        return self.before, min(max(self.before, least), least + self.stride - 1)


class Window(NamedTuple):
    rows: Axis
    columns: Axis
    input_size: tuple[int, int]  # height, width
    output_size: tuple[int, int]

    @classmethod
    def over(
        cls, image: tuple[int, ...], size: int, strides: tuple[int, int], padding: int, dilation: int = 1
    ) -> "Window":
        """Darknet's geometry. `padding` is both sides' together, and `strides` is (down, across).

        Dilation spreads the taps and the padding alike, so the output's size does not depend on it.
        """
        height, width = image[-2:]
        down, across = strides
        rows, columns = (Axis(size, stride, padding // 2 * dilation, dilation) for stride in strides)
        outputs = (height + padding - size) // down + 1, (width + padding - size) // across + 1
        return cls(rows, columns, (height, width), outputs)

    @property
    def size(self) -> int:
        return self.rows.size

    @property
    def strides(self) -> tuple[int, int]:
        return self.rows.stride, self.columns.stride

    @property
    def positions(self) -> int:
        return self.output_size[0] * self.output_size[1]

    @property
    def is_pointwise(self) -> bool:
        return self.size == 1 and self.strides == (1, 1) and self.rows.before == 0

    @property
    def taps(self) -> list[list[tuple[int, slice, slice]]]:
        """The taps of the rows, then those of the columns."""
        return [
            list(self.rows.taps(self.input_size[0], self.output_size[0])),
            list(self.columns.taps(self.input_size[1], self.output_size[1])),
        ]

    @property
    def margins(self) -> list[tuple[int, int]]:
        """The padding (above, below), then (left, right)."""
        return [
            self.rows.margins(self.input_size[0], self.output_size[0]),
            self.columns.margins(self.input_size[1], self.output_size[1]),
        ]

    def padded_by(self, before: int) -> "Window":
        """The same window, with this much padding at the top and at the left."""
        return self._replace(
            rows=self.rows._replace(before=before), columns=self.columns._replace(before=before)
        )

    def band(self, first_row: int, height: int) -> "Window":
        """The part of this window that computes some of the output's rows."""
        rows = self.rows._replace(before=self.rows.before - first_row * self.rows.stride)
        return self._replace(rows=rows, output_size=(height, self.output_size[1]))
