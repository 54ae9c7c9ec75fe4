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
from .cfg_keys import non_negative

_MIN_TILE_SHARE = 0.2  # of a mosaic's side
_HUES = 180  # OpenCV's full turn of the colour wheel
_DEFAULT_RANDOM_SCALE = 1.4  # what `random=1` stands for


class Sample(NamedTuple):
    picture: Picture
    truths: Truths


class Rectangle(NamedTuple):
    """The edges are in a picture's pixels, and may lie outside the picture."""

    left: int
    top: int
    right: int
    bottom: int


class MosaicTile(NamedTuple):
    sample: Sample
    content: Rectangle  # the part of the sample that is not padding


class Augmentation:
    def __init__(self, model: Model) -> None:
        net = model.sections[0]
        head = model.heads[-1].section  # As in C, the keys of the last head apply to all heads.
        self.flip = net.integer("flip", 1, low=0) != 0
        self.hue = non_negative(net, "hue", 0)
        self.saturation = non_negative(net, "saturation", 1) or 1
        self.exposure = non_negative(net, "exposure", 1) or 1
        self.mosaic = net.flag("mosaic")
        self.letter_box = model.letter_box
        self.resize_step = net.integer("resize_step", 32)
        self.jitter = non_negative(head, "jitter", 0.2)
        self.resize = non_negative(head, "resize", 1) or 1
        self.max_boxes = head.integer("max", 200)
        self.random = non_negative(head, "random", 0)
        if self.random == 1:
            self.random = _DEFAULT_RANDOM_SCALE

    def make_sample(self, next_source: Callable[[], Sample], size: Size, rng: Generator) -> Sample:
        """Make one input for the network. `next_source` is called once, or four times for a mosaic."""
        if self.mosaic and rng.random() < 0.5:
            meeting_point = rng.uniform(_MIN_TILE_SHARE, 1 - _MIN_TILE_SHARE, 2) * size
            x, y = meeting_point.astype(int).clip(1).tolist()
            tiles = [self._distort(next_source(), size, rng) for _ in range(4)]
            picture, truths = make_mosaic(tiles, x, y)
        else:
            picture, truths = self._distort(next_source(), size, rng).sample
        visible = np.flatnonzero((truths.boxes[:, 2:] * size >= 1).all(axis=1))
        return Sample(picture, truths.only(rng.permutation(visible)[: self.max_boxes]))

    def random_input_size(self, size: Size, rng: Generator) -> Size:
        return self._scale_input_size(size, _random_factor(self.random, rng))

    def largest_input_size(self, size: Size) -> Size:
        return self._scale_input_size(size, self.random)

    def _scale_input_size(self, size: Size, scale: float) -> Size:
        width, height = (int(scale * side / self.resize_step + 1.5) * self.resize_step for side in size)
        if scale < 1 and (width > size[0] or height > size[1]):
            return size
        return width, height

    def _distort(self, source: Sample, size: Size, rng: Generator) -> MosaicTile:
        if self.flip and rng.random() < 0.5:
            source = flip_horizontally(source)
        height, width = source.picture.shape[:2]
        rectangle = self._random_crop(width, height, size, rng)
        picture, truths = crop_and_resize(source, rectangle, size)
        picture = adjust_colours(
            picture,
            hue=rng.uniform(-self.hue, self.hue),
            saturation=_random_factor(self.saturation, rng),
            exposure=_random_factor(self.exposure, rng),
        )
        content = _relative_to(rectangle, np.array([0, 0, width, height])) * (*size, *size)
        return MosaicTile(
            sample=Sample(picture, truths), content=Rectangle(*np.rint(content).astype(int).tolist())
        )

    def _random_crop(self, width: int, height: int, size: Size, rng: Generator) -> Rectangle:
        """`jitter` moves each edge alone. `resize` moves left and top together, and right and bottom."""
        sides = np.array([width, height])
        zoom = max(self.resize, 1 / self.resize)
        # A `resize` below 1 only makes objects smaller, so the edges only move outwards.
        max_inwards = (1 - 1 / zoom) / 2 if self.resize > 1 else 0
        jitter_margins = rng.uniform(-self.jitter, self.jitter, (2, 2))
        resize_margins = rng.uniform((1 - zoom) / 2, max_inwards, (2, 1))
        margins = (jitter_margins + resize_margins) * sides
        if self.letter_box:
            margins -= ((sides / size).max() * np.array(size) - sides) / 2
        (left, top), (right, bottom) = margins.astype(int).tolist()
        if max(left, 0) + max(right, 0) >= width or max(top, 0) + max(bottom, 0) >= height:
            return Rectangle(left=0, top=0, right=width, bottom=height)
        return Rectangle(left=left, top=top, right=width - right, bottom=height - bottom)


def _random_factor(limit: float, rng: Generator) -> float:
    """Return a factor from 1 / `limit` to `limit`."""
    return (1 + (limit - 1) * rng.random()) ** rng.choice([1, -1]).item()


def flip_horizontally(sample: Sample) -> Sample:
    picture, (class_id, boxes) = sample
    mirrored_boxes = np.column_stack([1 - boxes[:, 0], boxes[:, 1:]])
    return Sample(np.atleast_3d(cv2.flip(picture, 1)), Truths(class_id, mirrored_boxes))


def crop_and_resize(sample: Sample, rectangle: Rectangle, size: Size) -> Sample:
    """Stretch the rectangle to `size`. Any part of it outside the picture gets the picture's mean colour."""
    picture, (class_id, boxes) = sample
    height, width, _ = picture.shape
    left, top, right, bottom = rectangle
    padding = [max(overhang, 0) for overhang in (-top, bottom - height, -left, right - width)]
    part = picture[max(top, 0) : bottom, max(left, 0) : right]
    if any(padding):
        part = cv2.copyMakeBorder(part, *padding, cv2.BORDER_CONSTANT, value=cv2.mean(picture))
    edges = _relative_to(rectangle, corners(boxes) * (width, height, width, height))
    return Sample(np.atleast_3d(cv2.resize(part, size)), Truths(class_id, from_corners(edges)))


def _relative_to(rectangle: Rectangle, edges: np.ndarray) -> np.ndarray:
    """Turn corners in pixels into fractions of the rectangle, clipped to it."""
    left, top, right, bottom = rectangle
    origin = np.tile([left, top], 2)
    sides = np.tile([right - left, bottom - top], 2)
    return ((edges - origin) / sides).clip(0, 1).astype(np.float32)


def adjust_colours(picture: Picture, hue: float, saturation: float, exposure: float) -> Picture:
    """`hue` is in turns of the colour wheel, and the other two are factors."""
    if (hue, saturation, exposure) == (0, 1, 1):
        return picture
    if picture.shape[2] == 1:
        return np.atleast_3d(cv2.convertScaleAbs(picture, alpha=exposure))
    levels = np.arange(256)
    curves = np.stack([np.rint(levels + hue * _HUES) % _HUES, levels * saturation, levels * exposure], axis=1)
    table = curves.round().clip(0, 255).astype(np.uint8)[None]
    hsv = cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_BGR2HSV), table)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def make_mosaic(tiles: list[MosaicTile], x: int, y: int) -> Sample:
    """Join four tiles of one size, in reading order. Each slides until its content touches (x, y)."""
    canvas = np.empty_like(tiles[0].sample.picture)
    height, width, _ = canvas.shape
    sides = np.array([width, height, width, height])
    quadrants = [
        Rectangle(left=left, top=top, right=right, bottom=bottom)
        for top, bottom in ((0, y), (y, height))
        for left, right in ((0, x), (x, width))
    ]
    truths = []
    for (sample, content), (left, top, right, bottom) in zip(tiles, quadrants, strict=True):
        picture, (class_id, boxes) = sample
        dx = max(content.right - x, 0) if left == 0 else min(content.left - x, 0)
        dy = max(content.bottom - y, 0) if top == 0 else min(content.top - y, 0)
        canvas[top:bottom, left:right] = picture[top + dy : bottom + dy, left + dx : right + dx]
        edges = corners(boxes) * sides - (dx, dy, dx, dy)
        edges = edges.clip((left, top, left, top), (right, bottom, right, bottom))
        truths.append(Truths(class_id, from_corners((edges / sides).astype(np.float32))))
    return Sample(canvas, concatenate_truths(truths))
