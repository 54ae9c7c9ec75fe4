"""`darknet detector calc_anchors`: anchors and class counts for a cfg that is edited by hand."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import DarknetError
from ..evaluation.ground_truth import read_truths
from ..formats.data import read_data
from ..formats.files import PathLike, protecting_inputs, write_bytes
from ..formats.labels import concatenate_truths
from .anchors import average_iou, find_anchors

_MAX_CLASSES = 10_000
_LARGEST_GRID = 32  # [region] counts its anchors in cells, so for such a width they need decimals


@dataclass(frozen=True)
class AnchorsResult:
    pictures: int
    average_iou: float  # of each box with the anchor most like it
    anchors: str  # the value for the cfg's `anchors` key
    counters_line: str  # a whole line for the cfg, with the number of boxes in each class
    anchors_file: Path


@protecting_inputs()
def calc_anchors(data: PathLike, *, num_of_clusters: int, width: int, height: int) -> AnchorsResult:
    """As the C program does, write anchors.txt and counters_per_class.txt in the working directory."""
    data_file = read_data(data)
    pictures = data_file.pictures("train")
    class_ids, boxes = concatenate_truths(read_truths(pictures, _MAX_CLASSES))
    has_area = (boxes[:, 2:] > 0).all(axis=1)
    sizes = boxes[has_area, 2:] * (width, height)
    if len(sizes) < num_of_clusters:
        raise DarknetError(
            f"the pictures in {data_file.file('train')} have {len(sizes)} boxes, "
            f"too few for {num_of_clusters} anchors"
        )

    anchors = find_anchors(sizes, num_of_clusters)
    pair = "{:3.0f},{:3.0f}" if width > _LARGEST_GRID else "{:2.4f},{:2.4f}"
    counts = np.bincount(class_ids, minlength=min(data_file.integer("classes") or 1, _MAX_CLASSES))
    result = AnchorsResult(
        pictures=len(pictures),
        average_iou=average_iou(sizes, anchors),
        anchors=", ".join(pair.format(*anchor) for anchor in anchors),
        counters_line=f"counters_per_class = {', '.join(map(str, counts))}",
        anchors_file=Path("anchors.txt"),
    )
    write_bytes("counters_per_class.txt", result.counters_line.encode())
    write_bytes(result.anchors_file, result.anchors.encode())
    return result
