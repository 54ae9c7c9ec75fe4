"""The edits that fit a cfg to a data set: its heads, its anchors, and a schedule."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..formats.cfg import Edits, Section, edited
from ..formats.weights import VALUE_BYTES
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..vision.resize import letterboxed_size
from .anchors import find_anchors
from .datasets import Labelled
from .start import yolo_heads

_EPOCHS, _LEAST_STEPS = 15, 500  # enough to fine-tune published weights

# For a cfg that does not have them, such as one that was written only to be run.
_NET_DEFAULTS = {
    "learning_rate": 0.002,
    "momentum": 0.9,
    "decay": 0.0005,
    "hue": 0.05,
    "saturation": 1.3,
    "exposure": 1.3,
}
_HEAD_DEFAULTS = {"jitter": 0.1, "ignore_thresh": 0.7}

_LONG_RUN = 2000  # iterations. A shorter one would spend too many at `random`'s largest size.
_PASS_BYTES = 6 << 30
_COPIES = 3  # of each layer's output that training keeps: before batch norm, after it, and a gradient


def fitted_cfg(model: Model, train: Sequence[Labelled], classes: int, batch: int, steps: int | None) -> str:
    steps = steps or max(100 * math.ceil(_EPOCHS * len(train) / batch / 100), _LEAST_STEPS)
    net = _missing(model.sections[0], _NET_DEFAULTS) | _schedule(model, batch, steps)
    edits = [(model.sections[0], net), *_head_edits(model, train, classes, steps)]
    return f"# Fitted to a set of {classes} classes by `darknet init`, from:\n" + edited(
        model.cfg_text, edits
    )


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
        "steps": _listed(math.ceil(share * steps) for share in (0.8, 0.9)),
        "scales": ".1,.1",
    }


def _head_edits(
    model: Model, train: Sequence[Labelled], classes: int, steps: int
) -> Iterator[tuple[Section, Edits]]:
    """The finest grid gets the smallest anchors. Each goes to one head, so that no box goes unlearned."""
    heads = sorted(yolo_heads(model), key=lambda head: -math.prod(head.input_shape[1:]))
    sizes = np.concatenate([each.truths.boxes[:, 2:] * _fitted_size(model, each) for each in train])
    anchors = find_anchors(sizes, sum(len(head.mask) for head in heads)).round().clip(1).astype(int)
    counts = np.bincount(np.concatenate([each.truths.class_id for each in train]), minlength=classes)
    most_boxes, first = max(len(each.truths.boxes) for each in train), 0
    for head in heads:
        section, feeder, count = head.section, model.layers[head.sources[0]], len(head.mask)
        if not isinstance(feeder, Convolutional):
            raise section.fault(
                None, "the layer before [yolo] must be a convolution, whose filters can be set"
            )
        edits = _missing(section, _HEAD_DEFAULTS) | {
            "mask": _listed(range(first, first := first + count)),
            "anchors": ", ".join(map(_listed, anchors)),
            "num": len(anchors),
            "classes": classes,
        }
        if "counters_per_class" in section:
            edits["counters_per_class"] = _listed(counts)
        if "random" in section and steps < _LONG_RUN:
            edits["random"] = 0
        if most_boxes > section.integer("max", 200):
            edits["max"] = most_boxes
        yield section, edits
        yield feeder.section, {"filters": count * (5 + classes)}


def _fitted_size(model: Model, labelled: Labelled) -> tuple[int, int]:
    _, height, width = model.input_shape
    return letterboxed_size(*labelled.size, width, height) if model.letter_box else (width, height)


def _missing(section: Section, defaults: Edits) -> Edits:
    return {key: value for key, value in defaults.items() if key not in section}


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
