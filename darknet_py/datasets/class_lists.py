"""A set's list of class names, which says what the numbers in Darknet's labels mean."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import DarknetError
from ..formats.lists import LABEL_NAMES, read_names

# Darknet's coco.names has VOC's words for these classes.
_COCO_WORDS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


class ClassNamesError(DarknetError):
    """A set does not say clearly what its class numbers mean. A file of names would settle that."""


@dataclass(frozen=True)
class ClassList:
    file: Path
    names: tuple[str, ...]
    is_given: bool = False  # by the user, with -names or as part of the file that stands for the set

    def extends(self, other: "ClassList") -> bool:
        """Return whether this list starts with the other. labelImg's list grows as classes are first used."""
        return self.names[: len(other.names)] == other.names

    def contradicts(self, other: "ClassList") -> bool:
        """Return whether a name has another number there. Lists with no common name may be translations."""
        return any(
            name in other.names and other.names[at : at + 1] != (name,) for at, name in enumerate(self.names)
        )


def comparable_name(name: str) -> str:
    """Return one form for all the spellings of a class, such as `Potted_Plant` and `pottedplant`."""
    word = re.sub(r"[\s_-]", "", name.casefold())
    return _COCO_WORDS.get(word, word)


def is_class_list(file: Path) -> bool:
    return file.suffix.lower() in (".names", ".labels") or file.name.lower() == LABEL_NAMES


def read_class_list(file: Path, is_given: bool = False) -> ClassList:
    return ClassList(file, tuple(name or str(at) for at, name in enumerate(read_names(file))), is_given)
