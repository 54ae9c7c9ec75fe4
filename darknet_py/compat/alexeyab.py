"""The functions of AlexeyAB's darknet.py, with its argument names and its results."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import cv2

from ..errors import DarknetError
from ..formats.files import PathLike
from ..importers.names import class_names as names_for
from ..importers.names import names_file_of
from ..network import Network
from ..task import require_task
from ..vision.drawing import Colour, class_colour
from ..vision.pictures import Picture, Source
from .images import Box, Image, checked_network, path_from, scored_boxes
from .pjreddie import Metadata, detect, load_net_custom

Detection = tuple[str, str, Box]  # the label, and the confidence in percent as text


def load_network(
    config_file: PathLike, data_file: PathLike, weights: PathLike, batch_size: int = 1, **options: Any
) -> tuple[Network, list[str], dict[str, Colour]]:
    """The network, its class names and a colour for each. `options` go to `darknet_py.load_network`."""
    network = load_net_custom(config_file, weights, **options)
    task = require_task(network, "detect")
    names = list(names_for(network, task.classes, names_file_of(path_from(data_file))))
    return network, names, class_colors(names)


def detect_image(
    network: Network,
    class_names: Sequence[str] | Metadata,
    image: Image | Source,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Any]:
    """Detections, weakest first. As in darknet.py the picture is stretched, and NMS measures plain IoU.

    Besides what `make_image` and `load_image` give, `image` may be a path, a BGR array or a PIL image.
    Given what `load_meta` returns for names, this is the older function, whose results are `detect`'s.
    """
    if isinstance(class_names, Metadata):
        return detect(network, class_names, image, thresh, hier_thresh, nms)
    if isinstance(class_names, str | bytes) or not isinstance(class_names, Sized):
        raise DarknetError(f"class_names must be a list of names, not {class_names!r:.60}")
    found = scored_boxes(network, image, thresh, hier_thresh, nms, as_pjreddie=False)
    return [
        (str(class_names[at]), str(round(100 * score, 2)), box)
        for score, at, box in found
        if at < len(class_names)
    ]


def network_width(net: Network) -> int:
    return checked_network(net).input_shape[2]


def network_height(net: Network) -> int:
    return checked_network(net).input_shape[1]


def free_network_ptr(net: Network) -> None:
    """This does nothing, because Python frees the network with its last reference."""


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    return {name: class_colour(at) for at, name in enumerate(names)}


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def draw_boxes(detections: Iterable[Detection], image: Picture, colors: Mapping[str, Colour]) -> Picture:
    """Draw on the array in place, and return it."""
    for label, percent, box in detections:
        edges = bbox2points(box)
        colour = colors[label]
        cv2.rectangle(image, edges[:2], edges[2:], colour)
        baseline = max(edges[0], 0), max(edges[1] - 5, 12)
        cv2.putText(
            image, f"{label} [{float(percent):.2f}]", baseline, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 2
        )
    return image


def print_detections(detections: Iterable[Detection], coordinates: bool = False) -> None:
    """Print darknet.py's text, in which left_x and top_y are really the centre."""
    place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})" if coordinates else ""
    lines = [f"{label}: {percent}%{place.format(*box)}" for label, percent, box in detections]
    print("\nObjects:", *lines, sep="\n")
