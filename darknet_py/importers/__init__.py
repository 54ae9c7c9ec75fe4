"""From files to a Model. `loading` is the way in, and each format of named tensors gives it an Archive."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..formats.weights import Header
from ..layers.base import Layer, Parameters
from ..layers.model import Model


@dataclass(frozen=True)
class Archive:
    """A file of named tensors, which may describe its network too."""

    reader: Callable[[Model], Callable[[Layer], Parameters]]  # raises if the tensors do not fit the model
    cfg_text: str | None = None
    names: list[str] | None = None
    dialect: str | None = None
    header: Header | None = None  # of the .weights file that it was made from
    attached: dict[str, str] = field(default_factory=dict)  # the texts of files that the cfg names
