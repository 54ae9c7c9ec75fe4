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
from ..datasets.pairing import MATCH_BY
from ..datasets.validation_split import ValidationSplit, is_dataset, read_validation_split
from ..errors import DarknetError, checked_choice
from ..formats.data import read_data
from ..formats.files import PathLike, checked_path, protect_inputs, read_text
from ..formats.labels import NO_TRUTHS, Truths, read_labels
from ..formats.lists import MAX_LIST_BYTES, label_path, resolve, split_lines
from ..importers.names import Names, class_names, default_names_file, names_file_of, reported_classes
from ..importers.trained import trained_with
from ..network import Network
from .class_matching import find_class, list_names, mismatch_error

log = logging.getLogger(__name__)

NO_CLASS = -1  # in place of a class number, for a picture or a box whose class the model does not have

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

    def __init__(self, path: PathLike) -> None:
        self.data = read_data(path)
        self.pictures = self.data.pictures("valid")
        if not self.pictures:
            raise DarknetError(f"{self.data.file('valid')} lists no pictures")
        named = [resolve(value, self.data.path) for value in self.data.values.values()]
        self.files: list[PathLike] = [self.data.path, *named, *self.pictures, *map(label_path, self.pictures)]
        protect_inputs(*self.files)

    def read_boxes(self, network: Network, names: Names | None, classes: Classes | None) -> LabelledBoxes:
        if names is None:
            names = names_file_of(self.data.path)
        model_names = class_names(network, network.task.classes, names)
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
        known_names = _known_names(network, names)
        split = self._read_split(names)

        model_names = known_names or class_names(
            network, network.task.classes, self._names_from_set(split, network)
        )
        is_measured = _measured_classes(model_names, classes)
        labelled = np.unique(np.concatenate([each.class_id for each in split.truths])).tolist()
        if known_names and split.names:
            numbers = self._match_by_name(
                split.names, labelled, known_names, is_measured, classes is not None
            )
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

    def read_classes(self, model_names: Sequence[str]) -> tuple[list[str], list[int]]:
        """Return the pictures, and for each the class that its folder is named after."""
        folders = read_class_folders(self.path)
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
            raise mismatch_error(self.path, unknown, model_names, ", or rename the folders")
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
                f"{self.path} has the classes {list_names(split.names)}, but {network.cfg_path} has no names "
                f"for its {count}; give them, in the model's order, with -names FILE"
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
        if unknown and (absent or not are_classes_chosen):
            raise mismatch_error(self.path, unknown, model_names, ", or choose shared classes with -classes")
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
                f"{self.path} has the class {max(labelled)}, but the model has only 0 to "
                f"{len(model_names) - 1}; give the set's data.yaml, or put a classes.txt beside its labels, "
                "so that the classes can be matched by name"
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


def open_labels(path: PathLike, format: str | None = None, match_by: str | None = None) -> LabelSource:
    """Open a .data file, a folder, or another file that describes a set. The keywords are as for `init`."""
    if format is not None:
        checked_choice("format", format, FORMATS)
    if match_by is not None:
        checked_choice("match_by", match_by, MATCH_BY)
    if is_dataset(checked_path(path)):
        return DatasetSource(Path(path), DatasetOptions(format=format, match_by=match_by))
    if format or match_by:
        raise DarknetError(
            f"-format and -match_by are for a folder or a data.yaml, and {path} is a .data file"
        )
    return DataFileSource(path)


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


def _known_names(network: Network, given: Names | None) -> tuple[str, ...] | None:
    """Return the names that are given or that come with the model, or None if it has only numbers."""
    task = network.task
    if given is None:
        given = (
            task.names
            or default_names_file(network.cfg_path, task.classes)
            or trained_with(network.weights_path, ".names")
        )
    return None if given is None else class_names(network, task.classes, given)


def _measured_classes(model_names: Sequence[str], classes: Classes | None) -> np.ndarray:
    is_measured = np.array(
        reported_classes(model_names, range(len(model_names)) if classes is None else classes)
    )
    if not is_measured.any():
        raise DarknetError("classes must name at least one class")
    return is_measured
