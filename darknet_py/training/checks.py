"""Refusing networks that cannot be trained, and runs whose weights would find nothing."""

from collections.abc import Iterator

from ..dialects import ALEXEYAB, PJREDDIE
from ..layers.base import Layer
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..layers.vocabulary import clues
from .heads import yolo_heads
from .schedule import LearningRateSchedule

# AlexeyAB's keys that change what a layer computes, each with the value at which it does not.
_NEUTRAL_VALUES: dict[str, dict[str, float]] = {
    "convolutional": {"antialiasing": 0, "coordconv": 0, "dilation": 1},
    "maxpool": {"antialiasing": 0, "maxpool_depth": 0},
    "route": {"groups": 1},
    "yolo": {"new_coords": 0, "scale_x_y": 1},
}


def check_trainable(model: Model) -> None:
    net = model.sections[0]
    heads = yolo_heads(model)
    for head in model.heads:
        if head not in heads:
            raise head.section.fault(None, f"only [yolo] heads can be trained, not [{head.type}]")
    if not heads:
        raise net.fault(None, "this network has no [yolo] head, and only detectors with those can be trained")
    if len(model.input_shape) != 3 or model.input_shape[0] not in (1, 3):
        raise net.fault("channels", "training takes pictures of 1 or 3 channels")
    for layer in model.layers:
        if isinstance(layer, Convolutional) and layer.binary:
            raise layer.section.fault(
                None, f"layer {layer.index} has binary weights, which cannot be trained"
            )
    for state in model.graph(model.default_outputs).states:
        origin = state.after.layer
        if origin:
            raise origin.section.fault(None, f"layer {origin.index} is recurrent, and cannot be trained")


def check_new_run(model: Model, schedule: LearningRateSchedule) -> None:
    if schedule.batch == 1:
        raise model.sections[0].fault(
            "batch",
            "batch=1 is for detecting, and too small to learn from; "
            "set batch=64 and subdivisions=16, or let `darknet init` write a schedule",
        )
    if model.dialect is PJREDDIE and not model.dialect_inferred:
        for layer in model.layers:
            for key, word in _unknown_to_pjreddie(layer):
                raise layer.section.fault(
                    key,
                    f"pjreddie's program does not know {word}, so it would misread these weights\n"
                    "Train a cfg of his, such as cfg/yolov3-tiny.cfg, or give -dialect alexeyab.",
                )


def _unknown_to_pjreddie(layer: Layer) -> Iterator[tuple[str | None, str]]:
    """Yield the key and the wording of each setting that his program lacks and that changes inference."""
    section = layer.section
    type_and_activation = section.derived(section.name, activation=section.text("activation"))
    word = clues([type_and_activation]).get(ALEXEYAB)
    if word:
        yield None, word
    neutral = _NEUTRAL_VALUES.get(layer.type, {})
    if layer.type in ("convolutional", "maxpool"):
        neutral = neutral | dict.fromkeys(("stride_x", "stride_y"), section.number("stride", 1))
    keys = [key for key, value in neutral.items() if section.number(key, value) != value]
    if layer.shares:
        keys.append("share_index")
    if layer.type == "shortcut" and layer.specs:
        keys.append("weights_type")
    if layer.type == "shortcut" and len(layer.sources) > 2:
        keys.append("from")
    for key in keys:
        yield key, f"{key}={section.text(key)} in [{section.name}]"
