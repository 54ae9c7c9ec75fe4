"""A model's [yolo] heads, and the same model with other classes or another cfg."""

from collections.abc import Iterator

from ..formats.cfg import Edits, Section, edit_cfg, parse_cfg
from ..layers.convolutional import Convolutional
from ..layers.model import Model, build_model
from ..layers.yolo import Yolo


def yolo_heads(model: Model) -> list[Yolo]:
    return [head for head in model.heads if isinstance(head, Yolo) and head.type == "yolo"]


def heads_by_input(model: Model) -> dict[int, Yolo]:
    """Return each [yolo] head under the index of the layer that makes its input."""
    return {head.sources[0]: head for head in yolo_heads(model)}


def class_edits(model: Model, classes: int) -> Iterator[tuple[Section, Edits]]:
    """Yield the edits that give every head, and the convolution before it, this number of classes."""
    for head in yolo_heads(model):
        convolution = model.layers[head.sources[0]]
        if not isinstance(convolution, Convolutional):
            raise head.section.fault(
                None, "the layer before [yolo] must be a convolution, whose filters can be set"
            )
        yield head.section, {"classes": classes}
        yield convolution.section, {"filters": len(head.mask) * (5 + classes)}


def with_classes(model: Model, classes: int) -> Model:
    return with_cfg(model, edit_cfg(model.cfg_text, class_edits(model, classes)))


def with_cfg(model: Model, cfg_text: str) -> Model:
    """Build the network of another cfg, in this model's dialect and at its size."""
    _, height, width = model.input_shape
    built = build_model(parse_cfg(cfg_text, str(model.cfg_path)), model.dialect, (width, height))
    built.cfg_text = cfg_text
    built.cfg_path = model.cfg_path
    return built
