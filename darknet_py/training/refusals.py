"""Runs that would end well, and yet leave weights that find nothing."""

from collections.abc import Iterator

from ..dialects import ALEXEYAB, PJREDDIE
from ..layers.base import Layer
from ..layers.model import Model
from ..layers.vocabulary import clues
from .schedule import Schedule

# AlexeyAB's keys that change what a layer computes, each with the value at which it does not.
_NEUTRAL_VALUES: dict[str, dict[str, float]] = {
    "convolutional": {"antialiasing": 0, "coordconv": 0, "dilation": 1},
    "maxpool": {"antialiasing": 0, "maxpool_depth": 0},
    "route": {"groups": 1},
    "yolo": {"new_coords": 0, "scale_x_y": 1},
}


def check_new_run(model: Model, schedule: Schedule) -> None:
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
    """Each one's key, and its wording. Those that matter only in training are left out."""
    section = layer.section
    bare = section.derived(section.name, activation=section.text("activation"))
    if word := clues([bare]).get(ALEXEYAB):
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
