"""The pictures of a set that a detector is scored on, with their boxes. No other picture is opened."""

import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import DarknetError, Size
from ..formats.files import protect_inputs
from ..formats.labels import Truths
from . import declarations, examples
from .account import UsageRecord
from .annotations import FRACTIONS, UNSTATED, Annotation
from .examples import PictureInfo
from .layout import no_split_error
from .lists import Members
from .reading import DatasetOptions, DatasetReader
from .scope import Scope, is_list_of_pictures

log = logging.getLogger(__name__)

_LARGE_SIZE = 1 << 16, 1 << 16


class ValidationSplit(NamedTuple):
    names: list[str] | None  # None if the labels have only class numbers
    has_class_numbers: bool  # False if the labels have only names, so that their order means nothing
    pictures: list[Path]
    truths: list[Truths]
    difficult: list[Truths]  # the objects that VOC's labels mark as difficult, which are not in `truths`


def is_dataset(path: Path) -> bool:
    """Return whether a path is a folder, or a file that describes a set in another way than a .data file."""
    suffix = path.suffix.lower()
    if suffix in (".txt", ".list") and os.path.isfile(path):
        return is_list_of_pictures(path)
    return os.path.isdir(path) or suffix in (*declarations.YAML_SUFFIXES, ".json", ".xml")


def read_validation_split(path: Path, settings: DatasetOptions) -> ValidationSplit:
    """Read the split in `settings`, or else the set's validation split, or else the whole set."""
    account = UsageRecord()
    try:
        scope = Scope(path, settings.names, None, account, for_validation=True, split=settings.split)
        protect_inputs(*scope.inventory.all_files())
        return _ValidationSplitReader(scope, settings, account).run(path)
    finally:
        account.warn()


class _ValidationSplitReader(DatasetReader):
    def run(self, path: Path) -> ValidationSplit:
        self._find_labels()
        split, chosen = self._choose_pictures(path)
        self._labels = {picture: self._labels[picture] for picture in chosen}
        opened = self._open_pictures()
        self._check_labels(opened)
        names = self._names()
        usable = self._examples(opened, names)
        which = "pictures" if split is None or self._scope.named_list else f"`{split}` pictures"
        if not any(len(example.truths.boxes) for example in usable.values()):
            raise DarknetError(f"none of the {which} in {path} has a usable box; label them, or give others")

        folder = _common_folder(usable)
        if split is None:
            log.info(
                "%s declares no validation split, so all its %d pictures are scored, from %s",
                path,
                len(usable),
                folder,
            )
        else:
            log.info("scoring the %d %s of %s, from %s", len(usable), which, path, folder)
        self._warn_of_labels(split, chosen, usable)

        numbers = examples.class_numbers(names)
        labels = [label for _, label in self._each_label()]
        is_numbered = any(isinstance(box.label, int) for label in labels for box in label.boxes)
        is_listed = self._class_list is not None and set(names) == set(self._class_list.names)

        def truths(is_difficult: bool) -> list[Truths]:
            return [
                examples.truths_of(_with_boxes(self._labels[picture], is_difficult), example.size, numbers)
                for picture, example in usable.items()
            ]

        return ValidationSplit(
            names=None if is_numbered and self._class_list is None else names,
            has_class_numbers=is_numbered or is_listed or all(label.classes for label in labels),
            pictures=list(usable),
            truths=truths(is_difficult=False),
            difficult=truths(is_difficult=True),
        )

    def _warn_of_labels(self, split: str | None, chosen: Sequence[Path], usable: Collection[Path]) -> None:
        """Count the split's pictures whose labels are missing or cannot be used."""
        unlabelled = self._excluded_unlabelled
        if split in self._scope.parts:
            unlabelled = [picture for picture in unlabelled if picture in self._scope.parts[split]]
        elif split:
            folders = {picture.parent for picture in chosen}
            unlabelled = [picture for picture in unlabelled if picture.parent in folders]
        backgrounds = [picture for picture in usable if not self._labels[picture]]
        faulty = [picture for picture in chosen if picture not in usable]
        for description, pictures in (
            ("pictures with no label file, scored as background with no objects", backgrounds),
            ("pictures not scored, as they have no label", unlabelled),
            ("pictures not scored, as their labels cannot be used", faulty),
        ):
            if pictures:
                log.warning("%s: %d, such as %s", description, len(pictures), pictures[0])

    def _choose_pictures(self, path: Path) -> tuple[str | None, list[Path]]:
        """Return the name of the split to score and its pictures, or None and the whole set."""
        scope = self._scope
        labelled = self._may_have_objects & self._labels.keys()
        if scope.declaring_file:
            split = scope.scored_split or _validation_part(scope.parts, labelled)
            members = scope.parts[split or "train"]
            return split, [picture for picture in self._labels if picture in members]

        if split := self._settings.split:
            parts = self._parts_by_name(self._labels) | scope.parts
            if split not in parts:
                raise no_split_error(path, split, parts)
            return split, [picture for picture in self._labels if picture in parts[split]]

        if split := _validation_part(scope.parts, labelled):
            return split, [picture for picture in self._labels if picture in scope.parts[split]]

        by_name = self._parts_by_name(self._labels)
        split = _validation_part(by_name, labelled)
        if split and not labelled.issubset(by_name[split]):
            return split, list(by_name[split])
        # A split is often published without its boxes. Its pictures must not count as backgrounds.
        unlabelled = {picture for part in by_name.values() if labelled.isdisjoint(part) for picture in part}
        return split, [picture for picture in self._labels if picture not in unlabelled]

    def _open_pictures(self) -> dict[Path, PictureInfo]:
        """Keep an unreadable picture, so that scoring reports it and counts its objects as missed."""
        opened = {}
        for picture, result in examples.open_pictures(self._labels, lambda: None).items():
            if isinstance(result, DarknetError):
                opened[picture] = PictureInfo(size=_stated_size(self._labels[picture]), digest="")
            else:
                opened[picture] = result
        return opened


def _common_folder(pictures: Collection[Path]) -> str:
    """Name the folder that holds all the pictures, for a message."""
    folders = sorted({picture.parent for picture in pictures})
    try:
        return os.path.commonpath(folders) or os.curdir
    except ValueError:  # Some paths are absolute and others are not, or they are on different drives.
        return f"{folders[0]} and other folders"


def _validation_part(parts: Mapping[str, Members], labelled: Collection[Path]) -> str | None:
    """Name the part that training would validate on. VOC trains on `trainval`, which includes its `val`."""
    present = {name for name, part in parts.items() if any(picture in labelled for picture in part)}
    if {"trainval", "test"} <= present:
        return "test"
    if "val" in present:
        return "val"
    return "test" if {"train", "test"} <= present else None


def _stated_size(labels: Sequence[Annotation]) -> Size:
    """Return the size that the labels state, or else one that is large enough for any of their boxes."""
    for label in labels:
        if label.frame not in (UNSTATED, FRACTIONS):
            return math.ceil(label.frame[0]), math.ceil(label.frame[1])
    return _LARGE_SIZE


def _with_boxes(labels: Sequence[Annotation], is_difficult: bool) -> list[Annotation]:
    """Return copies of the labels, with only the boxes that are difficult, or only those that are not."""
    return [
        replace(label, boxes=[box for box in label.boxes if box.is_difficult == is_difficult])
        for label in labels
    ]
