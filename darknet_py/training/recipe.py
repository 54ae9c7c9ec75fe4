"""The edits that fit a cfg to a data set: its heads, its anchors, and a schedule."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..datasets import Example
from ..datasets.manifest import CFG_HEADING
from ..formats.cfg import Edits, Section, edited
from ..formats.weights import VALUE_BYTES
from ..layers.model import Model
from ..layers.yolo import Yolo
from ..ops import Tensor
from ..vision.resize import letterboxed_size
from .anchors import find_anchors, nearest_anchors
from .transfer import class_edits, yolo_heads

_EPOCHS, _LEAST_STEPS = 10, 400  # enough to fine-tune published weights

# The published cfgs are for long runs of large batches on COCO. Darknet sums its deltas, so a rate of theirs
# suits only pictures with as many objects; Adam's does not depend on that. The IoU losses pull as hard at
# a good box as at a poor one, and need a long run to settle.
_NET: Edits = {"adam": 1, "learning_rate": 0.0005}
_HEAD: Edits = {"iou_loss": "mse", "iou_normalizer": 3}
_FEEDER: Edits = {"learning_rate": 3}  # times the network's: the layer before a head has the most to learn

# For a cfg that does not have them. Anchors from one set are often much alike, and without `iou_thresh`
# they would divide each object's confidence among them.
_NET_DEFAULTS: Edits = {"decay": 0.0005}
_HEAD_DEFAULTS: Edits = {"ignore_thresh": 0.7, "iou_thresh": 0.4}

# A short run has no time to learn from much variety.
_LONG_RUN = 2000  # iterations
_GENTLE_NET: Edits = {"hue": 0.02, "saturation": 1.2, "exposure": 1.2, "mosaic": 0}
_GENTLE_HEAD: Edits = {"jitter": 0.1, "resize": 1, "random": 0}

# Early, since batch norm's rolling statistics trail the weights by a hundred iterations.
_SLOWER = {0.5: 0.5, 0.7: 0.4, 0.9: 0.25}  # how far through the run, and by what the rate is then multiplied

_MOST_REPEATS = 10  # of a rare class's boxes
_PASS_BYTES = 6 << 30
_COPIES = 3  # of each layer's output that training keeps: before batch norm, after it, and a gradient


def fitted_cfg(
    model: Model, train: Sequence[Example], classes: int, batch: int, steps: int | None, keeps_heads: bool
) -> str:
    """Heads that are kept keep their anchors, which their boxes' sizes are multiples of."""
    steps = steps or max(100 * math.ceil(_EPOCHS * len(train) / batch / 100), _LEAST_STEPS)
    net, heads = model.sections[0], yolo_heads(model)
    sizes = np.concatenate([each.truths.boxes[:, 2:] * _fitted_size(model, each) for each in train])
    class_id = np.concatenate([each.truths.class_id for each in train])
    counts = np.bincount(class_id, minlength=classes)
    if keeps_heads:
        anchor_edits = _without_idle_anchors(heads, sizes)
    else:
        # Every class counts alike in mAP, so the commonest must not take all the anchors.
        anchor_edits = _new_anchors(
            heads, sizes.repeat(np.minimum(counts.max() // counts[class_id], _MOST_REPEATS), 0)
        )
    most_boxes = max(len(each.truths.boxes) for each in train)
    edits = [
        (
            net,
            _NET
            | _missing(net, _NET_DEFAULTS)
            | _gentler(net, _GENTLE_NET, steps)
            | _schedule(model, batch, steps),
        ),
        *class_edits(model, classes),
        *anchor_edits,
        *(
            (head.section, _training_edits(head.section, counts.tolist(), most_boxes, steps))
            for head in heads
        ),
        *((model.layers[head.sources[0]].section, _FEEDER) for head in heads),
    ]
    return CFG_HEADING.format(classes) + edited(model.cfg_text, edits)


def _schedule(model: Model, batch: int, steps: int) -> Edits:
    _, height, width = model.input_shape
    picture_bytes = _COPIES * VALUE_BYTES * sum(layer.outputs for layer in model.layers if layer.specs)
    passes = (
        count
        for count in range(1, batch)
        if batch % count == 0 and batch // count * picture_bytes <= _PASS_BYTES
    )
    return {
        "batch": batch,
        "subdivisions": next(passes, batch),
        "width": width,
        "height": height,
        "max_batches": steps,
        "burn_in": min(steps // 10, 1000),
        "policy": "steps",
        "steps": _listed(math.ceil(share * steps) for share in _SLOWER),
        "scales": _listed(_SLOWER.values()),
    }


def _new_anchors(heads: Sequence[Yolo], sizes: Tensor) -> Iterator[tuple[Section, Edits]]:
    """The finest grid gets the smallest. Each goes to one head, so that no box goes unlearned."""
    anchors = find_anchors(sizes, sum(len(head.mask) for head in heads)).round().clip(1).astype(int)
    first = 0
    for head in sorted(heads, key=lambda head: -math.prod(head.input_shape[1:])):
        yield head.section, _anchor_edits(anchors.tolist(), range(first, first + len(head.mask)))
        first += len(head.mask)


def _without_idle_anchors(heads: Sequence[Yolo], sizes: Tensor) -> Iterator[tuple[Section, Edits]]:
    """A box whose best anchor is in no mask, as yolov4-tiny's smallest is, would be taught as background."""
    used = sorted({index for head in heads for index in head.mask})
    for head in heads:
        anchors = np.array(head.section.numbers("anchors"), np.float32)[: 2 * len(head.all_anchors)].reshape(
            -1, 2
        )
        if len(anchors) > max(used) and not set(nearest_anchors(sizes, anchors).tolist()) <= set(used):
            yield head.section, _anchor_edits(anchors[used].tolist(), map(used.index, head.mask))


def _anchor_edits(anchors: Sequence[Sequence[float]], mask: Iterable[int]) -> Edits:
    pairs = (f"{width:g},{height:g}" for width, height in anchors)
    return {"mask": _listed(mask), "anchors": ", ".join(pairs), "num": len(anchors)}


def _training_edits(head: Section, counts: Sequence[int], most_boxes: int, steps: int) -> Edits:
    """`counts` are each class's boxes, and `most_boxes` those of the fullest picture."""
    edits = _missing(head, _HEAD_DEFAULTS) | _HEAD | _gentler(head, _GENTLE_HEAD, steps)
    if "counters_per_class" in head:
        edits["counters_per_class"] = _listed(counts)
    if most_boxes > head.integer("max", 200):
        edits["max"] = most_boxes
    return edits


def _fitted_size(model: Model, example: Example) -> tuple[int, int]:
    _, height, width = model.input_shape
    return letterboxed_size(*example.size, width, height) if model.letter_box else (width, height)


def _missing(section: Section, defaults: Edits) -> Edits:
    return {key: value for key, value in defaults.items() if key not in section}


def _gentler(section: Section, limits: Edits, steps: int) -> Edits:
    """No value rises, so a cfg that has turned one off keeps it so."""
    if steps >= _LONG_RUN:
        return _missing(section, limits)
    return {key: limit for key, limit in limits.items() if section.number(key, math.inf) > limit}


def _listed(numbers: Iterable[float]) -> str:
    return ",".join(map(str, numbers))
