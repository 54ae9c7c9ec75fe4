"""The model that a run starts from: what a weights file holds of it, and fresh values for the rest."""

from ..dialects import ALEXEYAB, PJREDDIE
from ..errors import DarknetError, Size
from ..formats.files import PathLike
from ..formats.weights import WeightsFile
from ..importers import Archive
from ..importers.loading import describe_model
from ..layers.model import Model, build_model
from ..layers.vocabulary import clues
from .checks import check_trainable
from .pretrained import open_pretrained
from .transfer import transfer_parameters


def open_start(
    cfg: PathLike, weights: PathLike | None, seed: int, dialect: str = "auto", size: Size | None = None
) -> Model:
    model, source = describe_trainable(cfg, weights, dialect, size)
    transfer_parameters(open_pretrained(model, source), model, seed)
    return model


def describe_trainable(
    cfg: PathLike, weights: PathLike | None, dialect: str = "auto", size: Size | None = None
) -> tuple[Model, Archive | WeightsFile | None]:
    """Return a model with no parameters bound, and the file that has them, if there is one."""
    model, source = describe_model(cfg, weights, dialect=dialect, size=size)
    if model.int8_layers:
        raise DarknetError(f"{model.weights_path} is int8; train the weights that it was quantized from")
    if model.dialect_inferred and set(clues(model.sections)) != {PJREDDIE}:
        # Training follows AlexeyAB's program, whichever program wrote the start weights.
        built = build_model(model.sections, ALEXEYAB, size)
        model.layers = built.layers
        model.dialect = built.dialect
        model.letter_box = built.letter_box
    check_trainable(model)
    return model, source
