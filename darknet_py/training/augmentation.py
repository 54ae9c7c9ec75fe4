"""AlexeyAB's random variations on a labelled picture. Each change to the pixels moves the boxes with it."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import Size
from ..formats.labels import Truths, concatenate_truths
from ..layers.model import Model
from ..vision.boxes import corners, from_corners
from ..vision.pictures import Picture
from .schedule import unsigned

_LEAST_TILE = 0.2  # of a mosaic's side
_HUES = 180  # OpenCV's full turn


class Example(NamedTuple):
    picture: Picture
    truths: Truths


class Window(NamedTuple):
    """A rectangle in a picture's pixels, which may reach beyond it."""

    left: int
    top: int
    right: int
    bottom: int


class Augmentation:
    def __init__(self, model: Model) -> None:
        net, head = model.sections[0], model.heads[-1].section  # as in C, the last head speaks for all
        self.flip = net.integer("flip", 1, low=0) != 0
        self.hue = unsigned(net, "hue", 0)
        self.saturation = unsigned(net, "saturation", 1) or 1
        self.exposure = unsigned(net, "exposure", 1) or 1
        self.mosaic = net.flag("mosaic")
        self.letter_box = model.letter_box
        self.resize_step = net.integer("resize_step", 32)
        self.jitter = unsigned(head, "jitter", 0.2)
        self.resize = unsigned(head, "resize", 1) or 1
        self.most_boxes = head.integer("max", 200)
        self.random = 1.4 if (factor := unsigned(head, "random", 0)) == 1 else factor

    def example(self, draw: Callable[[], Example], size: Size, rng: Generator) -> Example:
        """A network's input. `draw` gives a picture to make it from, and more for a mosaic."""
        if self.mosaic and rng.random() < 0.5:
            cut = rng.uniform(_LEAST_TILE, 1 - _LEAST_TILE, 2) * size
            tiles = [self._varied(draw(), size, rng) for _ in range(4)]
            picture, truths = mosaic(tiles, *cut.astype(int).clip(1).tolist())
        else:
            (picture, truths), _ = self._varied(draw(), size, rng)
        visible = np.flatnonzero((truths.boxes[:, 2:] * size >= 1).all(axis=1))
        return Example(picture, truths.only(rng.permutation(visible)[: self.most_boxes]))

    def input_size(self, size: Size, rng: Generator | None) -> Size:
        """What `random` makes of the cfg's size: by chance, or else the largest that it can be."""
        scale = _factor(self.random, rng) if rng else self.random
        width, height = (int(scale * side / self.resize_step + 1.5) * self.resize_step for side in size)
        return size if scale < 1 and (width > size[0] or height > size[1]) else (width, height)

    def _varied(self, source: Example, size: Size, rng: Generator) -> tuple[Example, Window]:
        """With the part of the result that shows the source, and is not padding."""
        if self.flip and rng.random() < 0.5:
            source = flipped(source)
        height, width = source.picture.shape[:2]
        window = self._window(width, height, size, rng)
        picture, truths = cropped(source, window, size)
        changes = rng.uniform(-self.hue, self.hue), _factor(self.saturation, rng), _factor(self.exposure, rng)
        shown = _within(np.array([0, 0, width, height]), window) * (size * 2)
        return Example(recoloured(picture, *changes), truths), Window(*np.rint(shown).astype(int).tolist())

    def _window(self, width: int, height: int, size: Size, rng: Generator) -> Window:
        """`jitter` moves each edge by itself. `resize` moves left and top alike, and right and bottom."""
        sides = np.array([width, height])
        zoom = max(self.resize, 1 / self.resize)
        inwards = (1 - 1 / zoom) / 2 if self.resize > 1 else 0  # below 1, it only makes objects smaller
        margins = rng.uniform(-self.jitter, self.jitter, (2, 2)) + rng.uniform(
            (1 - zoom) / 2, inwards, (2, 1)
        )
        margins *= sides
        if self.letter_box:
            margins -= ((sides / size).max() * np.array(size) - sides) / 2
        (left, top), (right, bottom) = margins.astype(int).tolist()
        if max(left, 0) + max(right, 0) >= width or max(top, 0) + max(bottom, 0) >= height:
            return Window(0, 0, width, height)
        return Window(left, top, width - right, height - bottom)


def _factor(most: float, rng: Generator) -> float:
    """Up to `most` times larger or smaller."""
    return (1 + (most - 1) * rng.random()) ** rng.choice([1, -1]).item()


def flipped(example: Example) -> Example:
    picture, (class_id, boxes) = example
    return Example(
        np.atleast_3d(cv2.flip(picture, 1)), Truths(class_id, np.c_[1 - boxes[:, 0], boxes[:, 1:]])
    )


def cropped(example: Example, window: Window, size: Size) -> Example:
    """The window, stretched to `size`. Beyond the picture lies its mean colour."""
    picture, (class_id, boxes) = example
    (height, width, _), (left, top, right, bottom) = picture.shape, window
    padding = [max(reach, 0) for reach in (-top, bottom - height, -left, right - width)]
    part = picture[max(top, 0) : bottom, max(left, 0) : right]
    if any(padding):
        part = cv2.copyMakeBorder(part, *padding, cv2.BORDER_CONSTANT, value=cv2.mean(picture))
    edges = _within(corners(boxes) * (width, height, width, height), window)
    return Example(np.atleast_3d(cv2.resize(part, size)), Truths(class_id, from_corners(edges)))


def _within(edges: np.ndarray, window: Window) -> np.ndarray:
    """Corners in pixels, as fractions of the window, and cut to it."""
    origin, sides = np.tile(window[:2], 2), np.tile(np.subtract(window[2:], window[:2]), 2)
    return ((edges - origin) / sides).clip(0, 1).astype(np.float32)


def recoloured(picture: Picture, hue: float, saturation: float, exposure: float) -> Picture:
    """`hue` is in turns of the colour wheel, and the others are factors."""
    if (hue, saturation, exposure) == (0, 1, 1):
        return picture
    if picture.shape[2] == 1:
        return np.atleast_3d(cv2.convertScaleAbs(picture, alpha=exposure))
    levels = np.arange(256)
    table = np.stack([np.rint(levels + hue * _HUES) % _HUES, levels * saturation, levels * exposure], axis=1)
    changed = cv2.LUT(
        cv2.cvtColor(picture, cv2.COLOR_BGR2HSV), table.round().clip(0, 255).astype(np.uint8)[None]
    )
    return cv2.cvtColor(changed, cv2.COLOR_HSV2BGR)


def mosaic(tiles: list[tuple[Example, Window]], x: int, y: int) -> Example:
    """Four examples of one size, slid until a corner of the part that each shows lies at (x, y)."""
    canvas = np.empty_like(tiles[0][0].picture)
    height, width, _ = canvas.shape
    sides, parts = np.array([width, height, width, height]), []
    for at, ((picture, (class_id, boxes)), shown) in enumerate(tiles):
        left, right, across = (
            (x, width, min(shown.left, x) - x) if at % 2 else (0, x, max(shown.right - x, 0))
        )
        top, bottom, down = (
            (y, height, min(shown.top, y) - y) if at // 2 else (0, y, max(shown.bottom - y, 0))
        )
        canvas[top:bottom, left:right] = picture[top + down : bottom + down, left + across : right + across]
        edges = (corners(boxes) * sides - (across, down) * 2).clip((left, top) * 2, (right, bottom) * 2)
        parts.append(Truths(class_id, from_corners((edges / sides).astype(np.float32))))
    return Example(canvas, concatenate_truths(parts))
