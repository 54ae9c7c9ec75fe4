"""The model that a run starts from: what a weights file holds of it, and fresh values for the rest."""

from ..dialects import ALEXEYAB, PJREDDIE
from ..errors import DarknetError, Size
from ..formats.weights import WeightsFile
from ..importers import Archive
from ..importers.loading import describe_model
from ..layers.convolutional import Convolutional
from ..layers.model import Model, build_model
from ..layers.vocabulary import clues
from .transfer import stored_model, transplant, yolo_heads


def open_start(
    cfg: str, weights: str | None, seed: int, dialect: str = "auto", size: Size | None = None
) -> tuple[Model, set[int]]:
    """The model, and the layers whose parameters come from the file."""
    model, source = describe_trainable(cfg, weights, dialect, size)
    return model, transplant(stored_model(model, source), model, seed)


def describe_trainable(
    cfg: str, weights: str | None, dialect: str = "auto", size: Size | None = None
) -> tuple[Model, Archive | WeightsFile | None]:
    model, source = describe_model(cfg, weights, dialect=dialect, size=size)
    if model.int8_layers:
        raise DarknetError(f"{model.weights_path} is int8; train the weights that it was quantized from")
    if model.dialect_inferred and set(clues(model.sections)) != {PJREDDIE}:
        built = build_model(model.sections, ALEXEYAB, size)  # whose weights we write, whoever wrote these
        model.layers, model.dialect, model.letter_box = built.layers, built.dialect, built.letter_box
    check_trainable(model)
    return model, source


def check_trainable(model: Model) -> None:
    net, heads = model.sections[0], yolo_heads(model)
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
        if origin := state.after.layer:
            raise origin.section.fault(None, f"layer {origin.index} is recurrent, and cannot be trained")
