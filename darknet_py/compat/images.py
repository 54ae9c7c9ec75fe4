"""What every darknet.py has in common: its IMAGE structure, and the way from one to its boxes."""

import os
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..errors import DarknetError, checked_fraction, is_whole
from ..formats.files import PathLike
from ..network import Network, find_candidates
from ..ops import Tensor
from ..task import require_task
from ..vision.boxes import undo_letterbox
from ..vision.nms import suppress
from ..vision.pictures import MAX_PIXELS, Picture, Source, as_picture
from ..vision.resize import fit_picture

Box: TypeAlias = tuple[float, float, float, float]  # centre x, centre y, width and height, in pixels

_SWAP_RED_AND_BLUE = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}


@dataclass(eq=False)
class Image:
    """Stands in for darknet.py's IMAGE structure."""

    w: int
    h: int
    c: int
    _picture: Picture


def make_image(w: int, h: int, c: int) -> Image:
    _check_sides(w, h)
    return Image(w, h, c, as_picture(np.zeros((int(h), int(w)), np.uint8), c))


def load_image(filename: bytes | PathLike, w: int = 0, h: int = 0) -> Image:
    """Read a picture; given a width and a height, stretch it to that size."""
    picture = as_picture(path_from(filename))
    _check_sides(w, h, least=0)
    if w and h:
        planes = fit_picture(picture, int(w), int(h), "stretch")
        picture = np.rint(255 * planes[::-1].transpose(1, 2, 0)).astype(np.uint8)
    return Image(picture.shape[1], picture.shape[0], 3, picture)


def copy_image_from_bytes(image: Image, data: bytes) -> None:
    """Fill the image from rows of RGB pixels."""
    if not (isinstance(image, Image) and isinstance(data, bytes | bytearray | memoryview | np.ndarray)):
        raise DarknetError("copy_image_from_bytes takes what make_image returns, and the pixels as bytes")
    pixels = np.frombuffer(bytes(data), np.uint8)
    if pixels.size != image._picture.size:
        raise DarknetError(
            f"a {image.w}x{image.h}x{image.c} image takes {image._picture.size} bytes, not {pixels.size}"
        )
    image._picture[:] = pixels.reshape(image._picture.shape)[:, :, _SWAP_RED_AND_BLUE[image.c]]


def free_image(image: Image) -> None:
    """This does nothing, because Python frees the image with its last reference."""


def path_from(name: bytes | PathLike) -> PathLike:
    """Scripts encode their paths, as ctypes wanted."""
    return os.fsdecode(name) if isinstance(name, bytes) else name


def checked_network(net: object) -> Network:
    if not isinstance(net, Network):
        raise DarknetError(f"expected a loaded network, not {net!r:.60}")
    return net


def picture_of(image: Image | Source, net: Network) -> Picture:
    if isinstance(image, bytes) and b"\0" not in image:  # a picture file's contents have a zero byte
        image = path_from(image)
    return as_picture(image._picture if isinstance(image, Image) else image, net.input_shape[0])


def input_batch(net: Network, picture: Picture, letter_box: bool) -> Tensor:
    """Fit a picture to the network, as a batch of one."""
    _, height, width = net.input_shape
    return fit_picture(picture, width, height, "letterbox" if letter_box else "stretch")[None]


def scored_boxes(
    net: Network, image: Image | Source, thresh: float, hier: float, nms: float, as_pjreddie: bool
) -> list[tuple[float, int, Box]]:
    """Each score with its class and box, weakest first. Both programs' NMS measures plain IoU here.

    AlexeyAB's program stretches the picture. pjreddie's pads it, and suppresses by objectness across classes.
    """
    task = require_task(checked_network(net), "detect")
    thresh = checked_fraction("thresh", thresh)
    hier = checked_fraction("hier_thresh", hier)
    picture = picture_of(image, net)
    size = picture.shape[1], picture.shape[0]
    _, height, width = net.input_shape
    batch = input_batch(net, picture, letter_box=as_pjreddie)
    ((boxes, objectness, scores),) = find_candidates(net, batch, thresh, hier)
    if as_pjreddie and task.heads[-1].undoes_letterbox:
        boxes = undo_letterbox(boxes, size, (width, height))
    if nms is not None and checked_fraction("nms", nms):
        competing = objectness[:, None].copy() if as_pjreddie else scores
        suppress(boxes, competing, nms)
        scores[~competing.any(axis=1)] = 0
    pixels = (boxes * np.array(size * 2, np.float32)).tolist()
    rows, classes = scores.nonzero()
    found = sorted(zip(scores[rows, classes].tolist(), classes.tolist(), rows.tolist(), strict=True))
    return [(score, at, tuple(pixels[row])) for score, at, row in found]


def _check_sides(w: int, h: int, least: int = 1) -> None:
    if not (is_whole(w, least) and is_whole(h, least) and int(w) * int(h) <= MAX_PIXELS):
        raise DarknetError(f"an image cannot be {w!r} by {h!r} pixels")
