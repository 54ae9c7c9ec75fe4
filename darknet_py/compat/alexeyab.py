"""The functions of AlexeyAB's darknet.py, with its argument names and its results."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from .. import network as networks
from ..errors import DarknetError
from ..formats.files import PathLike
from ..importers.names import class_names as names_for
from ..importers.names import names_file_of
from ..importers.purpose import purpose_of
from ..network import Network, find_candidates, model_of
from ..vision.drawing import Colour, class_colour
from ..vision.nms import suppress
from ..vision.pictures import Picture, Source, as_picture
from ..vision.resize import fit_picture

# The label, the confidence in percent as text, and the box's centre x, centre y, width and height in pixels
Detection = tuple[str, str, tuple[float, float, float, float]]

_SWAP_RED_AND_BLUE = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}


@dataclass(eq=False)
class Image:
    """Stands in for darknet.py's IMAGE structure."""

    w: int
    h: int
    c: int
    _picture: Picture


def load_network(
    config_file: PathLike, data_file: PathLike, weights: PathLike, batch_size: int = 1, **options: Any
) -> tuple[Network, list[str], dict[str, Colour]]:
    """The network, its class names and a colour for each. `options` go to `darknet_py.load_network`."""
    network = networks.load_network(config_file, weights, **{"dialect": "alexeyab", **options})
    model = model_of(network)
    names = list(names_for(model, purpose_of(model, "detect").classes, names_file_of(data_file)))
    return network, names, class_colors(names)


def detect_image(
    network: Network,
    class_names: Sequence[str],
    image: Image | Source,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Detection]:
    """Detections, weakest first. As in darknet.py the picture is stretched, and NMS measures plain IoU.

    Besides what `make_image` and `load_image` give, `image` may be a path, a BGR array or a PIL image.
    """
    channels, height, width = network.input_shape
    picture = as_picture(image._picture if isinstance(image, Image) else image, channels)
    fitted = fit_picture(picture, width, height, "stretch")
    ((boxes, _, scores),) = find_candidates(network, fitted[None], thresh, hier_thresh)
    if nms:
        suppress(boxes, scores, nms)
    pixels = (boxes * np.array(picture.shape[1::-1] * 2, np.float32)).tolist()
    rows, classes = scores[:, : len(class_names)].nonzero()
    found = sorted(zip(scores[rows, classes].tolist(), classes.tolist(), rows.tolist(), strict=True))
    return [
        (str(class_names[at]), str(round(100 * score, 2)), tuple(pixels[row])) for score, at, row in found
    ]


def network_width(net: Network) -> int:
    return net.input_shape[2]


def network_height(net: Network) -> int:
    return net.input_shape[1]


def make_image(w: int, h: int, c: int) -> Image:
    return Image(w, h, c, as_picture(np.zeros((h, w, c), np.uint8), c))


def load_image(filename: bytes | PathLike, w: int = 0, h: int = 0) -> Image:
    """Read a picture; given a width and a height, stretch it to that size."""
    picture = as_picture(os.fsdecode(filename))
    if w and h:
        planes = fit_picture(picture, w, h, "stretch")
        picture = np.rint(255 * planes[::-1].transpose(1, 2, 0)).astype(np.uint8)
    return Image(picture.shape[1], picture.shape[0], 3, picture)


def copy_image_from_bytes(image: Image, data: bytes) -> None:
    """Fill the image from rows of RGB pixels."""
    pixels = np.frombuffer(data, np.uint8)
    if pixels.size != image._picture.size:
        raise DarknetError(
            f"a {image.w}x{image.h}x{image.c} image takes {image._picture.size} bytes, not {pixels.size}"
        )
    image._picture[:] = pixels.reshape(image._picture.shape)[:, :, _SWAP_RED_AND_BLUE[image.c]]


def free_image(image: Image) -> None:
    """Python frees it with its last reference."""


def free_network_ptr(net: Network) -> None:
    """Python frees it with its last reference."""


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    return {name: class_colour(at) for at, name in enumerate(names)}


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def draw_boxes(detections: Iterable[Detection], image: Picture, colors: Mapping[str, Colour]) -> Picture:
    """Draw on the array in place, and return it."""
    for label, percent, box in detections:
        edges, colour = bbox2points(box), colors[label]
        cv2.rectangle(image, edges[:2], edges[2:], colour)
        baseline = max(edges[0], 0), max(edges[1] - 5, 12)
        cv2.putText(
            image, f"{label} [{float(percent):.2f}]", baseline, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 2
        )
    return image


def print_detections(detections: Iterable[Detection], coordinates: bool = False) -> None:
    """darknet.py's text, in which left_x and top_y are really the centre."""
    place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})" if coordinates else ""
    lines = [f"{label}: {percent}%{place.format(*box)}" for label, percent, box in detections]
    print("\nObjects:", *lines, sep="\n")
