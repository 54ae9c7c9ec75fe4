"""The functions of pjreddie's darknet.py, which AlexeyAB's kept and added to until 2020."""

import functools
import logging
import os
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..errors import DarknetError, checked_fraction, is_whole
from ..formats.data import read_data
from ..formats.files import PathLike, locate
from ..formats.lists import read_names
from ..network import Network, load_network
from ..task import require_task
from ..vision.display import has_display
from ..vision.pictures import Source, as_picture
from .images import Box, Image, checked_network, input_batch, path_from, picture_of, scored_boxes

log = logging.getLogger(__name__)

_options: dict[str, Any] = {}  # what `set_gpu` chose


@dataclass(frozen=True)
class Metadata:
    """Stands in for darknet.py's METADATA structure."""

    classes: int
    names: list[bytes]


def set_gpu(n: int) -> None:
    """Load networks on this CUDA device from now on, if there is one."""
    from ..backends.torch import has_cuda

    if not is_whole(n, -1):
        raise DarknetError(f"set_gpu takes a device's number, not {n!r}")
    _options.clear()
    if n >= 0 and has_cuda():
        _options["device"] = f"cuda:{n}"
    elif n >= 0:
        log.warning("set_gpu(%d): no CUDA device (or no torch) was found, so this runs on the CPU", n)


def load_net(cfg: bytes | PathLike, weights: bytes | PathLike, clear: int = 0, **options: Any) -> Network:
    """Load a model in the dialect of the program that made it. `options` go to `darknet_py.load_network`."""
    return load_network(path_from(cfg), path_from(weights), **_options | options)


def load_net_custom(
    cfg: bytes | PathLike, weights: bytes | PathLike, clear: int = 0, batch: int = 1, **options: Any
) -> Network:
    """As `load_net`, but in the dialect of AlexeyAB, whose function it is."""
    return load_net(cfg, weights, **{"dialect": "alexeyab", **options})


def load_meta(file: bytes | PathLike) -> Metadata:
    data = read_data(path_from(file))
    names = [name.encode() for name in read_names(data.file("names", "labels"))][: data.integer("classes")]
    return Metadata(len(names), names)


def detect(
    net: Network,
    meta: Metadata,
    image: bytes | Image | Source,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[tuple[bytes, float, Box]]:
    """The name, score and box of each object, best first. Bytes are a path."""
    as_pjreddie = checked_network(net).dialect == "pjreddie"
    names = _names_in(meta)
    found = scored_boxes(net, image, thresh, hier_thresh, nms, as_pjreddie)
    return [(names[at], score, box) for score, at, box in found[::-1] if at < len(names)]


def classify(net: Network, meta: Metadata, im: bytes | Image | Source) -> list[tuple[bytes, float]]:
    """The name and score of every class, best first."""
    require_task(checked_network(net), "classify")
    batch = input_batch(net, picture_of(im, net), letter_box=net.dialect == "pjreddie")
    scores = net.forward(batch)[-1].ravel().tolist()
    return sorted(zip(_names_in(meta), scores, strict=False), key=lambda pair: -pair[1])


def performDetect(
    imagePath: PathLike = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: PathLike = "./cfg/yolov4.cfg",
    weightPath: PathLike = "yolov4.weights",
    metaPath: PathLike = "./cfg/coco.data",
    showImage: bool = True,
    makeImageOnly: bool = False,
    initOnly: bool = False,
) -> Any:
    """What `detect` gives, with names as text; with `showImage`, in a dict with a picture and a caption."""
    checked_fraction("thresh", thresh)
    paths = [os.path.abspath(locate(path_from(path))) for path in (configPath, weightPath, metaPath)]
    net, meta = _load_once(*paths)
    if initOnly:
        return None
    found = [(name.decode(), score, box) for name, score, box in detect(net, meta, imagePath, thresh)]
    if not showImage:
        return found
    picture = as_picture(path_from(imagePath)).copy()
    lines = []
    for name, score, (x, y, width, height) in found:
        lines.append(f"{name}: {np.rint(100 * score)}%")
        rectangle = np.clip([x - width / 2, y - height / 2, width, height], -1e6, 1e6).astype(int).tolist()
        cv2.rectangle(picture, rectangle, (0, 255 * score**2, 255 * (1 - score**2)), 3)
    print(f"*** {len(found)} Results, color coded by confidence ***", *lines, sep="\n")
    if not makeImageOnly and has_display():
        cv2.imshow("darknet", picture)
        cv2.waitKey()
        cv2.destroyWindow("darknet")
    rgb = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
    return {"detections": found, "image": rgb, "caption": "\n<br/>".join(lines)}


@functools.lru_cache(maxsize=1)
def _load_once(cfg: str, weights: str, data: str) -> tuple[Network, Metadata]:
    return load_net_custom(cfg, weights), load_meta(data)


def _names_in(meta: Metadata) -> list[bytes]:
    if not isinstance(meta, Metadata):
        raise DarknetError(f"expected what load_meta returns, not {meta!r:.60}")
    return meta.names
