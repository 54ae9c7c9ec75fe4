"""The graph of each detection head, and of the boxes and scores that its output stands for."""

from collections.abc import Sequence

import numpy as np

from ..layers.heads import Head
from ..layers.region import Detection, Region
from ..layers.yolo import GaussianYolo, Yolo
from .functions import logistic, softmax_by_group
from .tracing import Trace, traces
from .values import Value, concat, where

_LARGEST_EXPONENT = 80  # of a box's size, as in the layers' own `decode`


@traces(Yolo)
def _yolo(layer: Yolo, trace: Trace, x: Value) -> Value:
    squashed, gain, offset = (np.tile(row, len(layer.anchors))[:, None, None] for row in layer.transform)
    return where(squashed, logistic(x), x).scaled(gain, offset)


@traces(Region)
def _region(layer: Region, trace: Trace, x: Value) -> Value:
    interleaved, rows = layer.dialect.region_interleaved, by_cell(x, layer.entries)
    centre, geometry = rows[:, :2], rows[:, 2 : layer.coords]
    objectness, classes = rows[:, layer.coords : layer.coords + 1], rows[:, layer.coords + 1 :]
    if not layer.background:
        objectness = logistic(objectness)
    if layer.tree:
        likelihoods = [objectness, softmax_by_group(classes, layer.tree)]
    elif layer.softmax:
        likelihoods = (
            [rows[:, layer.coords :].softmax(1)] if layer.background else [objectness, classes.softmax(1)]
        )
    else:
        likelihoods = [objectness, logistic(classes) if layer.dialect.region_logistic_classes else classes]
    y = concat([centre if interleaved else logistic(centre), geometry, *likelihoods], 1)
    return y if interleaved else y.reshape(-1, len(x)).transpose(1, 0)


@traces(Detection)
def _detection(layer: Detection, trace: Trace, x: Value) -> Value:
    flat, count = x.reshape(-1), layer.side**2 * layer.classes
    if not layer.softmax:
        return flat
    return concat([flat[:count].reshape(-1, layer.classes).softmax(1).reshape(-1), flat[count:]])


def by_cell(planes: Value, entries: int) -> Value:
    """[anchors * entries, rows, columns] -> [rows * columns * anchors, entries]"""
    return planes.transpose(1, 2, 0).reshape(-1, entries)


def stacked(tables: Sequence[Value]) -> Value:
    """The heads' tables, one below another. Narrower ones end in zeros."""
    width = max(table.shape[1] for table in tables)
    return concat([table.pad((0, 0), (0, width - table.shape[1])) for table in tables])


def decode(trace: Trace, heads: Sequence[Head]) -> tuple[Value, Value]:
    """Every box, [boxes, 4], and its scores, [boxes, classes]: `Candidates` with no threshold."""
    boxes, scores = [], []
    for head in heads:
        output = trace.outputs[head.index]
        if isinstance(head, Yolo):
            decoded = _decode_yolo(head, output)
        elif isinstance(head, Region) and not head.tree:
            decoded = _decode_region(head, output)
        elif isinstance(head, Detection):
            decoded = _decode_detection(head, output)
        else:
            raise head.section.fault(
                "tree", f"layer {head.index} [{head.type}] walks a tree for each box; leave out -decode"
            )
        trace.attribute(head, *decoded)
        boxes.append(decoded[0])
        scores.append(decoded[1])
    return stacked(boxes), stacked(scores)


def _centres(offsets: Value, height: int, width: int) -> Value:
    """From within each cell to within the image, for boxes in `by_cell` order."""
    rows, columns, _ = np.indices((height, width, len(offsets) // (height * width))).reshape(3, -1)
    return (offsets + np.stack([columns, rows], axis=1)) / (width, height)


def _sizes(growth: Value, anchors: np.ndarray) -> Value:
    return growth * np.tile(anchors, (len(growth) // len(anchors), 1))


def _exp(x: Value) -> Value:
    return x.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).map("Exp")


def _decode_yolo(head: Yolo, output: Value) -> tuple[Value, Value]:
    rows, first_class = by_cell(output, head.entries), head.objectness_entry + 1
    centres = _centres(rows[:, head.centre_entries], *head.input_shape[1:])
    raw = rows[:, head.size_entries]
    sizes = _sizes(4 * raw * raw if head.new_coords else _exp(raw), head.anchors)
    scores = rows[:, first_class - 1 : first_class] * rows[:, first_class:]
    if isinstance(head, GaussianYolo):
        centres += sizes * head.centre_shift
        scores *= 1 - rows[:, head.uncertainty_entries].reduce("ReduceMean", 1)
    return concat([centres, sizes], 1), scores


def _decode_region(head: Region, output: Value) -> tuple[Value, Value]:
    interleaved = head.dialect.region_interleaved
    rows = output.reshape(-1, head.entries) if interleaved else by_cell(output, head.entries)
    centres = _centres(logistic(rows[:, :2]) if interleaved else rows[:, :2], *head.input_shape[1:])
    boxes = concat([centres, _sizes(_exp(rows[:, 2:4]), head.anchors)], 1)
    objectness, scores = rows[:, head.coords : head.coords + 1], rows[:, head.coords + 1 :]
    if head.ignores_doubtful:
        objectness *= objectness.above(np.nextafter(np.float32(0.5), np.float32(0)))
    if not head.background:
        scores = objectness * scores
    if interleaved:
        return boxes, scores
    by_anchor = np.arange(len(rows)).reshape(-1, len(head.anchors)).T
    return boxes.take(by_anchor, 0), scores.take(by_anchor, 0)


def _decode_detection(head: Detection, output: Value) -> tuple[Value, Value]:
    cells = head.side**2
    first, second = cells * head.classes, cells * (head.classes + head.boxes)
    scores = output[first:second].reshape(cells, -1, 1) * output[:first].reshape(cells, 1, -1)
    geometry = output[second:].reshape(-1, head.coords)
    sizes = geometry[:, 2:4]
    boxes = [_centres(geometry[:, :2], head.side, head.side), sizes * sizes if head.sqrt else sizes]
    return concat(boxes, 1), scores.reshape(-1, head.classes)
