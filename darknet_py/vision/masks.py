"""Binary masks: their overlaps, suppression, enlargement, run-length encoding and drawing."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import Size
from ..ops import Tensor
from ..ops.bilinear import LinearInterpolation
from ..ops.gemm import Gemm, multiply
from .drawing import Colour
from .pictures import Picture

_OPACITY = 0.45
_UNPACKED_VALUES = 1 << 22  # at one time, so that memory does not grow with the picture


@dataclass(frozen=True)
class Mask:
    """The part of a picture's mask that lies inside its bounding box."""

    left: int
    top: int
    pixels: NDArray[np.bool_]

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom, as slice bounds."""
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def within(self, picture: NDArray[np.generic]) -> NDArray[np.generic]:
        """The view of a picture that `pixels` covers."""
        left, top, right, bottom = self.bounds
        return picture[top:bottom, left:right]

    def rle(self, size: Size) -> dict[str, object]:
        """COCO's compressed run-length encoding: runs go down the columns, and start with the background."""
        width, height = size
        columns, rows = np.diff(self.pixels.T, axis=1, prepend=False, append=False).nonzero()
        changes, times = np.unique((columns + self.left) * height + rows + self.top, return_counts=True)
        # A run that carries on into the next column would otherwise end and start at the same place.
        changes = changes[(times == 1) & (changes < width * height)]
        runs = np.diff(changes, prepend=0, append=width * height)
        runs[3:] -= runs[1:-2].copy()
        return {"size": [height, width], "counts": "".join(map(_rle_digits, runs.tolist()))}

    def paint(self, canvas: Picture, colour: Colour) -> None:
        """A translucent fill, with a solid edge that tells it from a neighbour of the same colour."""
        region = self.within(canvas)
        fill = self.pixels.view(np.uint8)
        tint = np.column_stack([(1 - _OPACITY) * np.eye(3), _OPACITY * np.array(colour)])
        cv2.copyTo(cv2.transform(region, tint), fill, region)
        edges, _ = cv2.findContours(fill, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(region, edges, -1, colour, max(round(math.sqrt(canvas.size / 3) / 640), 1))


def _rle_digits(number: int) -> str:
    """Two's complement, five bits to a character from "0" on, lowest first. Bit 5 says that more follow."""
    digits = ""
    while not -16 <= number < 16:
        digits += chr(48 + 32 + (number & 31))
        number >>= 5
    return digits + chr(48 + (number & 31))


def overlaps(packed: NDArray[np.uint8], class_ids: NDArray[np.intp], gemm: Gemm) -> Tensor:
    """For masks whose bits are packed in rows, [i, j] is the IoU of i with a later j of its class, or 0."""
    iou = np.zeros((len(packed), len(packed)), np.float32)
    for class_id in np.flatnonzero(np.bincount(class_ids) > 1):
        rows = np.flatnonzero(class_ids == class_id)
        shared = np.zeros((len(rows), len(rows)), np.float32)
        step = max(_UNPACKED_VALUES // (8 * len(rows)), 1)
        for start in range(0, packed.shape[1], step):
            part = packed[rows, start : start + step]
            pixels = np.unpackbits(part[:, part.any(axis=0)], axis=1).astype(np.float32)
            if pixels.size:
                shared += multiply(gemm, pixels, pixels.T)
        areas = shared.diagonal()
        iou[np.ix_(rows, rows)] = np.triu(shared / (areas[:, None] + areas - shared), 1)
    return iou


def matrix_nms(iou: Tensor, kernel: str, sigma: float) -> Tensor:
    """What to multiply each score by, given the `overlaps` of masks in order of score.

    A mask decays by its overlap with a better one, but less if that one is itself a likely duplicate.
    """
    duplicate = iou.max(axis=0, initial=0)[:, None]
    if kernel == "gaussian":
        return np.exp(-sigma * (iou**2 - duplicate**2).max(axis=0, initial=0))
    decay = np.divide(1 - iou, 1 - duplicate, out=np.ones_like(iou), where=duplicate < 1)
    return decay.min(axis=0, initial=1)


def greedy_nms(iou: Tensor, limit: float) -> NDArray[np.bool_]:
    """Which masks stay, when each that stays removes the worse ones that overlap it by more than `limit`."""
    stays = np.ones(len(iou), bool)
    for row, overlapping in enumerate(iou > limit):
        if stays[row]:
            stays &= ~overlapping
    return stays


class Enlarger:
    """Makes masks of the picture's size from the network's small probability maps.

    A map is resized to the input's size, the padding is cut off, and the rest is resized to the picture.
    Along an axis those steps are one matrix, so a mask is two products, taken over its own box only.
    """

    def __init__(self, maps: Size, padded: Size, scaled: Size, picture: Size, gemm: Gemm) -> None:
        self._across, self._down = map(_enlargement, maps, padded, scaled, picture)
        self._gemm = gemm

    def mask(self, probabilities: Tensor, thresh: float) -> Mask | None:
        """Where the enlarged map is above `thresh`; None if that is nowhere."""
        above = probabilities > thresh
        # An output is a weighted mean, so it can pass only if one of its inputs does.
        rows = _extent(self._down[:, above.any(axis=1)].any(axis=1))
        columns = _extent(self._across[:, above.any(axis=0)].any(axis=1))
        if not (rows.stop and columns.stop):
            return None
        down, across = self._down[rows], self._across[columns]
        map_rows = _extent(down.any(axis=0))
        map_columns = _extent(across.any(axis=0))
        wide = multiply(self._gemm, probabilities[map_rows, map_columns], across[:, map_columns].T)
        pixels = multiply(self._gemm, down[:, map_rows], wide) > thresh
        mask_rows = _extent(pixels.any(axis=1))
        mask_columns = _extent(pixels.any(axis=0))
        if not mask_rows.stop:
            return None
        return Mask(
            left=columns.start + mask_columns.start,
            top=rows.start + mask_rows.start,
            pixels=pixels[mask_rows, mask_columns].copy(),
        )


def _enlargement(length: int, padded: int, scaled: int, final: int) -> Tensor:
    """The [final, length] matrix that enlarges one axis of a map."""
    to_input = LinearInterpolation.between(length, padded).apply(np.eye(length, dtype=np.float32), 0)
    return LinearInterpolation.between(scaled, final).apply(to_input[:scaled], 0)


def _extent(flags: NDArray[np.bool_] | np.bool_) -> slice:
    """The slice from the first true flag to the last."""
    places = np.flatnonzero(flags)
    return slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 0)
