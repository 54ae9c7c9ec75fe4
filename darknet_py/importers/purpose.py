"""What a model is for, and how a picture becomes its input. Its files say neither outright."""

from typing import Literal, NamedTuple

from ..dialects import Fit
from ..errors import DarknetError
from ..layers.model import Model
from ..layers.solo import Solo

Command = Literal["detect", "segment", "classify", "rnn generate"]

_UNSUITED = {
    "detect": "has no [yolo], [region] or [detection] layer, so it is not a detector",
    "segment": "does not end in a [solo] layer, so it is not a SOLOv2 model",
    "classify": "does not classify pictures",
}


class Purpose(NamedTuple):
    command: Command  # the one that runs it
    classes: int  # with no head, each value of the output counts as one
    fit: Fit = "stretch"
    has_names: bool = True  # a map of features has none, and nor have the symbols of a text
    solo: Solo | None = None  # whose own scaling and normalisation take the place of `fit`


def purpose_of(model: Model, needed: Command | None = None) -> Purpose:
    """With `needed`, a model for any other command is refused."""
    last = model.layers[model.default_outputs[-1]]
    if isinstance(solo := model.layers[-1], Solo):
        purpose = Purpose("segment", solo.classes, solo=solo)
    elif model.heads:
        classes = max(head.classes for head in model.heads)
        purpose = Purpose("detect", classes, "letterbox" if model.letter_box else "stretch")
    elif len(model.input_shape) == 3:
        is_vector = last.outputs == last.output_shape[0]
        purpose = Purpose("classify", last.outputs, model.dialect.predict_fit, has_names=is_vector)
    else:
        purpose = Purpose("rnn generate", last.outputs, has_names=False)
    if needed and needed != purpose.command:
        raise DarknetError(f"{model.cfg_path} {_UNSUITED[needed]}; try `darknet {purpose.command}`")
    return purpose
