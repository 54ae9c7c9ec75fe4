"""What a model is for, and all that happens before and after its network, as plain data.

A task holds only numbers, strings and tuples. It can be compared, pickled, or written out as constants.
`Model.task` and `Network.task` give one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from .dialects import Dialect, Fit
from .errors import DarknetError
from .heads.base import BoxHead
from .ops import Shape

if TYPE_CHECKING:
    from .heads.solo import SoloHead

Command = Literal["detect", "segment", "classify", "rnn generate"]

LETTERBOX_GREY = 0.5

_WHY_UNSUITED = {
    "detect": "has no [yolo], [region] or [detection] layer, so it is not a detector",
    "segment": "does not end in a [solo] layer, so it is not a SOLOv2 model",
    "classify": "does not classify pictures",
    "rnn generate": "does not predict text",
}


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """How a picture becomes the network's input. Each input value is (pixel - mean) / std, in RGB order.

    stretch    fills the input, whatever the picture's shape
    letterbox  keeps the shape and the whole picture, centres it, and pads with grey
    cover      scales the short side to the input's width, and cuts out the middle
    square     cuts out the middle square, and stretches it
    top_left   keeps the shape and the whole picture, and pads with zeros to the right and below
    """

    method: Fit | Literal["top_left"]
    mean: tuple[float, ...]  # for each channel, on the scale of 0 to 255
    std: tuple[float, ...]
    align_corners: bool = True  # Darknet's bilinear interpolation aligns the corners; OpenCV's does not
    pad_to: int = 1  # the input's width and height are padded to multiples of this
    box: tuple[int, int] | None = None  # the input's (width, height) before that padding, if the cfg says

    def padded_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Round a (width, height) up to multiples of `pad_to`."""
        width, height = size
        return width + -width % self.pad_to, height + -height % self.pad_to

    @property
    def fill(self) -> float | None:
        """The input's value where the picture does not reach, or None if the method leaves no such place."""
        return {"letterbox": LETTERBOX_GREY, "top_left": 0.0}.get(self.method)


@dataclass(frozen=True, kw_only=True)
class Suppression:
    """Greedy non-maximum suppression. The settings of SOLOv2's Matrix NMS are in its head."""

    overlap: float  # above this, the weaker of two boxes or masks of one class is removed
    diou_exponent: float | None = None  # the overlap is Distance-IoU with this exponent; None means plain IoU


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that a program must know, besides the network itself, to go from a picture to a result."""

    command: Command  # the command that runs the model
    dialect: Dialect  # which has the default thresholds of the other commands, such as `detector valid`
    input_shape: Shape
    fitting: Fitting  # for a flat input, its `mean` and `std` are empty
    outputs: tuple[int, ...]  # the layers whose outputs the network returns

    classes: int  # with no head, each value of the last output counts as a class
    has_names: bool = True  # False for a map of features and for the symbols of a text
    names: tuple[str, ...] = ()  # empty unless the model's own file has them
    tree: tuple[int, ...] = ()  # a classifier's hierarchy: each class's parent, or -1 for a root

    heads: tuple[BoxHead, ...] = ()  # all the model's detection heads, also those not among the outputs
    mask_head: "SoloHead | None" = None
    thresh: float = 0.0  # by default, a box or a mask must score above this
    suppression: Suppression = Suppression(overlap=0.0)  # by default; an overlap of 0 means none


class HasTask(Protocol):
    """A Model or a Network: a task, and the files that it was read from."""

    @property
    def task(self) -> Task: ...

    @property
    def cfg_path(self) -> Path | None: ...

    @property
    def weights_path(self) -> Path | None: ...


def require_task(model: HasTask, command: Command) -> Task:
    """Return the task of a model or a network, and refuse one that is for another command."""
    task = model.task
    if task.command != command:
        raise DarknetError(f"{model.cfg_path} {_WHY_UNSUITED[command]}; try `darknet {task.command}`")
    return task
