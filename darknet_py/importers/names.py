"""Where a model's class names come from."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DarknetError, near_miss
from ..formats.data import read_data
from ..formats.files import BUNDLED, PathLike
from ..formats.lists import read_names
from .trained import check_names

if TYPE_CHECKING:
    from ..task import HasTask

log = logging.getLogger(__name__)

Names = PathLike | Sequence[str]  # a .names file, a .data file that points to one, or the names

YAML_SUFFIXES = ".yaml", ".yml"
COCO_NAMES = BUNDLED / "data/coco.names"
_COCO_CLASSES = 80


def class_names(model: "HasTask", classes: int, given: Names | None = None) -> tuple[str, ...]:
    """One name for each class of a model or a network.

    They are those given, or else the model file's own, those in a .names file of the cfg's stem,
    COCO's for a model of 80 classes, or the class numbers.
    """
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() == ".data":
        given = names_file_of(given)
    if given is None:
        given = model.task.names or default_names_file(model.cfg_path, classes)
    if given is None:
        log.info("hint: classes are shown as numbers; give their names with -names FILE")
        return tuple(map(str, range(classes)))
    if is_yaml(given):
        raise DarknetError(f"{given} is a YAML file; give -names a file with one name on each line")
    if isinstance(given, str | os.PathLike):
        names = one_for_each_class(read_names(given), classes, os.fspath(given))
        check_names(model, names, os.fspath(given))
        return names
    if isinstance(given, Mapping):  # by class number, as other detectors keep them
        given = [given.get(at, "") for at in range(len(given))]
    if isinstance(given, bytes | Set) or not isinstance(given, Iterable):
        raise DarknetError(f"names must be a file's path or a list of names, not {given!r:.60}")
    return one_for_each_class([str(name) for name in given], classes, "the list of names")


def is_yaml(names: Names | None) -> bool:
    return isinstance(names, str | os.PathLike) and Path(names).suffix.lower() in YAML_SUFFIXES


def names_file_of(data_path: PathLike) -> str | None:
    data = read_data(data_path)
    return data.file("names", "labels") if data.get("names") or data.get("labels") else None


def class_ids(wanted: Iterable[str | int], names: Sequence[str]) -> list[int]:
    """The classes meant by some names and numbers. A name that is a number counts as the name."""
    ids = []
    for word in wanted:
        named = [at for at, name in enumerate(names) if isinstance(word, str) and name == word]
        if named:
            ids.extend(named)
        elif str(word).isdecimal() and len(str(word)) < 10 and int(word) < len(names):
            ids.append(int(word))
        else:
            meant = near_miss(str(word), names)
            choices = f"'{names[0]}' or 0" if len(names) == 1 else f"a name or 0 to {len(names) - 1}"
            remedy = f"did you mean '{meant}'?" if meant else f"give {choices}"
            raise DarknetError(f"this model has no class '{word}'; {remedy}")
    return ids


def reported_classes(names: Sequence[str], wanted: Iterable[str | int] | None) -> list[bool]:
    """Whether each class is among those wanted. By default all are, except those named dont_show."""
    if wanted is None:
        return [not name.startswith("dont_show") for name in names]
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [wanted]
    ids = set(class_ids(wanted, names))
    return [at in ids for at in range(len(names))]


def default_names_file(cfg: Path | None, classes: int) -> Path | None:
    beside = Path(cfg).with_suffix(".names") if cfg else None
    if beside and os.path.isfile(beside):
        return beside
    return COCO_NAMES if classes == _COCO_CLASSES else None


def one_for_each_class(names: list[str], classes: int, origin: str) -> tuple[str, ...]:
    written = [name for name in names if name]
    if len(names) > classes:  # so blank lines are spacing, and not classes without a name
        if len(written) < classes:
            raise DarknetError(
                f"{origin} has {len(written)} names on {len(names)} lines, but the model has {classes} "
                "classes; write one line for each class"
            )
        names = written
    if len(names) < classes:
        raise DarknetError(
            f"{origin} has {len(names)} names, but the model has {classes} classes; "
            "write one line for each class, or give the names that belong to this model"
        )
    if len(names) > classes:
        log.warning("%s has %d names, but the model has only %d classes", origin, len(names), classes)
    return tuple(name or str(at) for at, name in enumerate(names[:classes]))
