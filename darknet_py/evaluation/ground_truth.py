"""The pictures that a model is scored on, and their labels, with the model's own class numbers.

They come from the `valid` list of a .data file, or from a set in any layout that `darknet init` reads.
"""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets import DatasetOptions
from ..datasets.annotations import FORMATS
from ..datasets.class_folders import read_class_folders
from ..datasets.class_lists import ClassNamesError
from ..datasets.layout import SPLITS, split_named
from ..datasets.pairing import MATCH_BY
from ..datasets.validation_split import ValidationSplit, is_dataset, read_validation_split
from ..errors import DarknetError, checked_choice
from ..formats.data import DataFile, read_data
from ..formats.files import PathLike, checked_path, protect_inputs, read_text
from ..formats.labels import NO_TRUTHS, Truths, read_labels
from ..formats.lists import MAX_LIST_BYTES, label_path, resolve, split_lines
from ..formats.pinning import pin_data_file, pin_input
from ..importers.names import Names, class_names, names_file_of, reported_classes
from ..network import Network
from .class_matching import count_classes, find_class, list_names, mismatch_error
from .model_names import (
    describe_renumbering,
    expand_yaml,
    find_moved_class,
    known_names,
    read_names_if_possible,
)

log = logging.getLogger(__name__)

NO_CLASS = -1  # in place of a class number, for a picture or a box whose class the model does not have

_MATCHED_BY_NUMBER = (
    "A .data file's classes are matched by number, so the score may be wrong; "
    "to match them by name, give the set's folder"
)

Classes = Iterable[str | int]  # some classes' names or numbers


class LabelledBoxes(NamedTuple):
    """What a detector is scored against. The last three lists have an item for each picture."""

    class_names: Sequence[str]
    is_measured: np.ndarray  # for each class
    pictures: list[str]
    truths: list[Truths]  # of the measured classes only
    difficult: list[Truths]  # objects that need not be found


class DataFileSource:
    """The pictures that a .data file lists as `valid`. Their labels go by the model's class numbers."""

    def __init__(self, data: DataFile) -> None:
        self.data = data
        self.pictures = self.data.pictures("valid")
        if not self.pictures:
            raise DarknetError(f"{self.data.file('valid')} lists no pictures")
        named = [resolve(value, self.data.path) for value in self.data.values.values()]
        self.files: list[PathLike] = [self.data.path, *named, *self.pictures, *map(label_path, self.pictures)]
        protect_inputs(*self.files)

    def read_boxes(self, network: Network, names: Names | None, classes: Classes | None) -> LabelledBoxes:
        are_names_given = names is not None
        if names is None:
            names = names_file_of(self.data.path)
        model_names = class_names(network, network.task.classes, expand_yaml(names, network))
        self.check_names(model_names, names, network)
        if are_names_given:
            self._check_own_names(model_names)
        is_measured = _measured_classes(model_names, classes)
        truths = read_truths(self.pictures, len(model_names))
        difficult = [NO_TRUTHS] * len(truths)
        if self.data.get("difficult"):
            difficult = read_truths(self.data.pictures("difficult"), len(model_names), required=False)
        if len(difficult) != len(truths):
            raise DarknetError(
                f"{self.data.place('difficult')}: this list has {len(difficult)} lines, "
                f"but needs one for each of the {len(truths)} pictures in `valid`"
            )
        return LabelledBoxes(
            class_names=model_names,
            is_measured=is_measured,
            pictures=self.pictures,
            truths=[each.only(is_measured[each.class_id]) for each in truths],
            difficult=difficult,
        )

    def check_names(self, names: Sequence[str], origin: Names | None, network: Network) -> None:
        """Warn if the names from `origin` are the model's own in another order. Darknet goes by number."""
        if origin is not None and (fault := describe_renumbering(names, origin, network)):
            log.warning("%s. %s", fault, _MATCHED_BY_NUMBER)

    def _check_own_names(self, given_names: Sequence[str]) -> None:
        """Warn if the .data file's own names show that its labels are not numbered like the given names."""
        written = self.data.get("names")
        if not written:
            return
        own_names = read_names_if_possible(resolve(written, self.data.path), len(given_names))
        if moved := find_moved_class(own_names, given_names):
            number, given_number = moved
            fault = f"{written} has '{own_names[number]}' as class {number}"
            log.warning("%s, but -names has it as class %d. %s", fault, given_number, _MATCHED_BY_NUMBER)

    def read_classes(self, model_names: Sequence[str]) -> tuple[list[str], list[int]]:
        """Return the pictures, and for each the first class whose name is in its path.

        A path is taken as it is written, so that the folder that the set lies in cannot add a name.
        """
        valid = self.data.file("valid")
        if os.path.isdir(valid):
            paths = [os.path.relpath(picture, valid) for picture in self.pictures]
        else:
            paths = list(filter(None, split_lines(read_text(valid, MAX_LIST_BYTES, "replace"))))
        found = [[number for number, name in enumerate(model_names) if name in path] for path in paths]
        if not any(found):
            raise DarknetError(f"no path in {valid} holds a label; put each picture's in its name")
        if without := [path for path, ids in zip(paths, found, strict=True) if not ids]:
            log.warning("paths with no label, which count as wrong: %d, such as %s", len(without), without[0])
        if several := [path for path, ids in zip(paths, found, strict=True) if len(ids) > 1]:
            log.warning(
                "paths with several labels, of which the first counts: %d, such as %s",
                len(several),
                several[0],
            )
        return self.pictures, [ids[0] if ids else NO_CLASS for ids in found]


@dataclass(frozen=True)
class DatasetSource:
    """A folder, or a file such as data.yaml. Its classes are matched to the model's by name."""

    path: Path
    settings: DatasetOptions

    def read_boxes(self, network: Network, names: Names | None, classes: Classes | None) -> LabelledBoxes:
        own_names = known_names(network, names)
        self.check_names(own_names or (), names, network)
        split = self._read_split(names)

        model_names = own_names or class_names(
            network, network.task.classes, self._names_from_set(split, network)
        )
        is_measured = _measured_classes(model_names, classes)
        labelled = np.unique(np.concatenate([each.class_id for each in split.truths])).tolist()
        if own_names and split.names:
            numbers = self._match_by_name(split.names, labelled, own_names, is_measured, classes is not None)
        else:
            numbers = self._match_by_number(split, labelled, model_names)

        def renumber(truths: Truths) -> Truths:
            class_ids = np.array(
                [numbers.get(number, NO_CLASS) for number in truths.class_id.tolist()], np.intp
            )
            return Truths(class_ids, truths.boxes).only((class_ids != NO_CLASS) & is_measured[class_ids])

        difficult_count = sum(len(each.boxes) for each in split.difficult)
        if difficult_count:
            log.info("objects marked as difficult, which need not be found: %d", difficult_count)
        return LabelledBoxes(
            class_names=model_names,
            is_measured=is_measured,
            pictures=[picture.as_posix() for picture in split.pictures],
            truths=[renumber(each) for each in split.truths],
            difficult=[renumber(each) for each in split.difficult],
        )

    def check_names(self, names: Sequence[str], origin: Names | None, network: Network) -> None:
        """Refuse given names that are the model's own in another order, since they must be the set's."""
        if origin is None or not (fault := describe_renumbering(names, origin, network)):
            return
        remedy = "Leave it out, as the set's names come from its own data.yaml, classes.txt or folders."
        if network.cfg_path and not network.task.names:
            beside = Path(network.cfg_path).with_suffix(".names")
            remedy += f" If the model was trained in this order, save the names as {beside}."
        raise DarknetError(f"{fault}.\nHere -names is for the model's classes, not the set's. {remedy}")

    def read_classes(self, model_names: Sequence[str]) -> tuple[list[str], list[int]]:
        """Return the pictures, and for each the class that its folder is named after."""
        folders = read_class_folders(self.path, self.settings.split)
        protect_inputs(*folders)
        numbers = {}
        unknown = []
        for name in dict.fromkeys(folders.values()):
            number = find_class(name, model_names)
            if number is None:
                unknown.append(name)
            else:
                numbers[name] = number
        if unknown:
            raise mismatch_error(self.path, unknown, model_names, "rename the folders")
        return [picture.as_posix() for picture in folders], [numbers[name] for name in folders.values()]

    def _read_split(self, names: Names | None) -> ValidationSplit:
        """Read the set. The model's `names` are used for it only if its own names are unclear."""
        try:
            return read_validation_split(self.path, self.settings)
        except ClassNamesError:
            if not isinstance(names, str | os.PathLike):
                raise
        log.warning("the class names in %s are unclear, so its class numbers go by %s", self.path, names)
        return read_validation_split(self.path, replace(self.settings, names=Path(names)))

    def _names_from_set(self, split: ValidationSplit, network: Network) -> list[str] | None:
        """Return the set's names for a model that has none, if the set numbers as many classes."""
        if split.names is None:
            return None
        count = network.task.classes
        if len(split.names) != count or not (split.has_class_numbers or count == 1):
            raise DarknetError(
                f"{self.path} has the classes {list_names(split.names)}, and the model has "
                f"{count_classes(count)} but no class names; give the model's names with -names FILE"
            )
        return split.names

    def _match_by_name(
        self,
        set_names: Sequence[str],
        labelled: Sequence[int],
        model_names: Sequence[str],
        is_measured: np.ndarray,
        are_classes_chosen: bool,
    ) -> dict[int, int]:
        """Map the set's class numbers to the model's. A class with no box need not be one of the model's."""
        if list(set_names) == list(model_names):
            return {number: number for number in range(len(set_names))}
        found = {number: find_class(name, model_names) for number, name in enumerate(set_names)}
        numbers = {number: match for number, match in found.items() if match is not None}
        unknown = [set_names[number] for number in labelled if number not in numbers]
        absent = [
            model_names[number]
            for number in np.flatnonzero(is_measured).tolist()
            if number not in numbers.values()
        ]
        # An unknown class can be left out only if it cannot be another name for one that is measured.
        if unknown and not are_classes_chosen:
            raise mismatch_error(self.path, unknown, model_names, "choose the shared classes with -classes")
        if unknown and absent:
            remedy = f"remove {list_names(absent)} from -classes, since the set has no such name"
            raise mismatch_error(self.path, unknown, model_names, remedy)
        if any(number != match for number, match in numbers.items()):
            log.info(
                "%s numbers its classes differently from the model, so they are matched by name", self.path
            )
        if absent:
            log.warning(
                "classes that %s lacks, which score 0 unless -classes leaves them out: %s",
                self.path,
                list_names(absent),
            )
        return numbers

    def _match_by_number(
        self, split: ValidationSplit, labelled: Sequence[int], model_names: Sequence[str]
    ) -> dict[int, int]:
        if max(labelled, default=0) >= len(model_names):
            raise DarknetError(
                f"{self.path} has labels of class {max(labelled)}, counting from 0, but the model has only "
                f"{count_classes(len(model_names))}; give the set's data.yaml, or put a classes.txt beside "
                "its labels, so that the classes can be matched by name"
            )
        if split.names is None:
            log.warning("%s has no class names, so its class numbers are taken to be the model's", self.path)
        else:
            log.warning(
                "the model has no class names, so its classes are taken to be those of %s, in that order; "
                "if they are not, give -names FILE",
                self.path,
            )
        return {number: number for number in range(len(model_names))}


LabelSource = DataFileSource | DatasetSource


def open_labels(
    path: PathLike,
    format: str | None = None,
    match_by: str | None = None,
    split: str | None = None,
    pin: bool = False,
) -> LabelSource:
    """Open a .data file, a folder, or another file that describes a set. The rest is as for `evaluate`.

    With `pin`, the paths become absolute, so that `os.chdir` cannot lead to other pictures.
    """
    if pin:
        path = pin_input(path)
    if split is not None:
        checked_choice("split", split, SPLITS)
        split = split_named([split])
    if format is not None:
        checked_choice("format", format, FORMATS)
    if match_by is not None:
        checked_choice("match_by", match_by, MATCH_BY)
    if is_dataset(checked_path(path)):
        return DatasetSource(Path(path), DatasetOptions(format=format, match_by=match_by, split=split))
    if format or match_by or split:
        raise DarknetError(
            f"-format, -match_by and -split are for a folder or a data.yaml, and {path} is a .data file"
        )
    return DataFileSource(pin_data_file(path, ("valid", "difficult")) if pin else read_data(path))


def read_truths(pictures: Sequence[str], classes: int, required: bool = True) -> list[Truths]:
    """Read each picture's labels. A picture without a label file has no objects, as in COCO."""
    paths = [label_path(picture) for picture in pictures]
    missing = dict.fromkeys(path for path in paths if not os.path.exists(path))
    if required and missing:
        example = next(iter(missing))
        if missing.keys() == set(paths):
            if absent := next((picture for picture in pictures if not os.path.exists(picture)), None):
                raise DarknetError(f"cannot find {absent}; if the pictures have moved, correct their list")
            raise DarknetError(f"none of the pictures has a label file; the first should be {example}")
        log.warning("label files missing, so taken as empty: %d, such as %s", len(missing), example)
    return [NO_TRUTHS if path in missing else read_labels(path, classes) for path in paths]


def _measured_classes(model_names: Sequence[str], classes: Classes | None) -> np.ndarray:
    """Return whether each class is among `classes`, whose names may be spelled as a set's may."""
    if classes is None:
        classes = range(len(model_names))
    elif isinstance(classes, str) or not isinstance(classes, Iterable):
        classes = [classes]
    wanted = []
    for word in classes:
        number = find_class(word, model_names) if isinstance(word, str) else None
        wanted.append(word if number is None else number)
    is_measured = np.array(reported_classes(model_names, wanted))
    if not is_measured.any():
        raise DarknetError("classes must name at least one class")
    return is_measured
