"""The steps from a folder to a checked data set. Each step records whatever it leaves out."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import DarknetError
from . import examples, readers, splits
from .account import (
    BACKGROUND,
    BOXES,
    FAULTY,
    LABELS,
    LOST_PICTURE,
    NOT_READ,
    PICTURES,
    WITH_PICTURE,
    UsageRecord,
)
from .annotations import FORMATS, UNREAD, Annotation
from .backgrounds import Backgrounds
from .class_names import TwoListsError, all_names, resolve_class_numbers
from .examples import Example, PictureInfo
from .geometry import correct_rotated_labels
from .layout import split_named
from .lists import Members
from .manifest import EarlierSplit
from .matching import Matcher
from .pairing import pair_labels, why_unpaired
from .scope import Scope

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetOptions:
    """The user's choices, where a set could be read in more than one way."""

    names: Path | None = None  # a file of class names to use in place of the set's own
    format: str | None = None  # the only one of FORMATS to use
    match_by: str | None = None  # one of MATCH_BY
    split: str | None = None  # the split to score: train, val, test or trainval
    seed: int = 0
    earlier: EarlierSplit = field(default_factory=EarlierSplit)
    outdir: Path | None = None


class Dataset(NamedTuple):
    names: list[str]
    splits: dict[str, list[Example]]  # train, valid and perhaps test
    account: UsageRecord


class DatasetReader:
    """The steps that reading a set for training and reading it for validation have in common.

    Each step may remove pictures from `_labels`, and records why in the account.
    """

    def __init__(self, scope: Scope, settings: DatasetOptions, account: UsageRecord) -> None:
        self._scope = scope
        self._settings = settings
        self._account = account
        self._inventory = scope.inventory
        self._class_list = scope.class_list
        self._labels: dict[Path, list[Annotation]] = {}  # of each picture that is still in the set
        self._named_splits: dict[Path, set[str]] = {}
        self._excluded_labelled: list[Path] = []
        self._excluded_unlabelled: list[Path] = []  # These have no label, and are not backgrounds.
        self._may_have_objects: set[Path] = set()  # by any label, even one that is not used

    def _find_labels(self) -> None:
        """Fill `_labels`. No picture is opened yet."""
        self._pair_labels()
        self._keep_wanted_formats()
        self._resolve_class_numbers()

    def _check_labels(self, opened: dict[Path, PictureInfo]) -> None:
        """Check the labels against their pictures' sizes, and against each other."""
        sizes = {label: (picture, opened[picture].size) for picture, label in self._each_label()}
        correct_rotated_labels(sizes)
        self._choose_labels(opened)

    def _names(self) -> list[str]:
        labels = [each for _, each in self._each_label()]
        return all_names(labels, self._class_list, bool(self._scope.declaring_file))

    def _each_label(self) -> list[tuple[Path, Annotation]]:
        return [(picture, label) for picture, annotations in self._labels.items() for label in annotations]

    def _leave_out(self, picture: Path, reason: str, *faults: str) -> None:
        self._account.leave_out(PICTURES, picture, reason, *filter(None, faults))
        for label in self._labels.pop(picture, ()):
            examples.account_for_unused(label, WITH_PICTURE, self._account)

    def _pair_labels(self) -> None:
        """Give each picture its labels, or none if it is a background, or else leave it out."""
        scope = self._scope
        pictures = self._inventory.pictures()
        if not pictures:
            raise DarknetError(f"there are no pictures in or below {self._inventory.root}")
        matcher = Matcher(self._inventory, scope.includes)
        scope.use_originals(matcher.copies)
        all_labels = self._read_labels(matcher)
        paired = pair_labels(all_labels, matcher, scope.includes, self._settings.match_by)
        orphans = [each for each in all_labels if each not in paired]
        labels = defaultdict(list)
        for annotation, picture in paired.items():
            labels[picture].append(annotation)
        self._refuse_if_unlabelled(pictures, paired, orphans)
        for each in orphans:
            if each.format != UNREAD:
                self._account.leave_out(LABELS, each.origin, LOST_PICTURE, why_unpaired(each, matcher))

        backgrounds = Backgrounds(labels, orphans, scope.listed, self._inventory)
        for picture in pictures:
            annotations = labels.get(picture, [])
            if picture in matcher.copies:
                self._leave_out(picture, "it is a copy of another")
            elif reason := scope.why_excluded(picture):
                self._leave_out(picture, reason)
                for label in annotations:
                    self._account.leave_out(LABELS, label.origin, WITH_PICTURE)
                if annotations:
                    self._excluded_labelled.append(picture)
            elif not annotations and (objection := backgrounds.why_not_background(picture)):
                self._leave_out(picture, *objection)
                self._excluded_unlabelled.append(picture)
            else:
                self._labels[picture] = annotations
                if backgrounds.may_show_objects(picture, annotations):
                    self._may_have_objects.add(picture)
                self._named_splits[picture] = self._splits_named_for(picture, annotations)
        scope.refuse_a_second_set(self._excluded_labelled)

    def _read_labels(self, matcher: Matcher) -> list[Annotation]:
        declarations = [*self._scope.declarations, *self._scope.parent_declarations]
        keypoint_values = {each.keypoint_values for each in declarations if each.keypoint_values}
        found = self._scope.named_labels or readers.read_all(
            self._inventory, matcher.has_picture_named, keypoint_values
        )
        of_no_picture = {each for each in found if each.subset is not None and not each.picture_name}
        for annotation in of_no_picture:
            for reason, fault in annotation.skipped:
                self._account.leave_out(BOXES, annotation.file, reason, fault)
        return [each for each in found if each not in of_no_picture]

    def _refuse_if_unlabelled(
        self, pictures: list[Path], paired: Iterable[Annotation], orphans: list[Annotation]
    ) -> None:
        if any(each.format != UNREAD for each in paired):
            return
        found = f"found {len(pictures)} pictures in {self._inventory.root}"
        if unread := [each for each in (*paired, *orphans) if each.format == UNREAD]:
            raise DarknetError(unread[0].faults[0])
        if orphans:
            raise DarknetError(
                f"{found}, but none that belongs to {orphans[0].origin} or any other label; "
                "put the labels beside their pictures, under the same names"
            )
        raise DarknetError(
            f"{found}, but no labels for them; give the folder that holds both the pictures and their "
            f"labels, in one of these formats: {', '.join(FORMATS.values())}"
        )

    def _keep_wanted_formats(self) -> None:
        """Keep the requested format. Without one, a set with a data.yaml or .data file prefers Darknet's."""
        wanted = self._settings.format
        if wanted and all(label.format != wanted for _, label in self._each_label()):
            raise DarknetError(
                f"no picture in {self._inventory.root} has a {FORMATS[wanted]} label; leave out -format"
            )
        for picture, annotations in list(self._labels.items()):
            formats = {each.format for each in annotations}
            if wanted:
                kept = {wanted}
            elif self._scope.active_declarations and "darknet" in formats:
                kept = {"darknet"}
            else:
                kept = (formats - {UNREAD}) or formats
            self._labels[picture] = [each for each in annotations if each.format in kept]
            for label in annotations:
                if label.format not in kept:
                    self._account.leave_out(LABELS, label.origin, "another format is used")
            if wanted and wanted not in formats and (annotations or wanted != "darknet"):
                self._leave_out(picture, f"it has no {FORMATS[wanted]} label")

    def _resolve_class_numbers(self) -> None:
        numbered = {each: picture for picture, each in self._each_label() if each.format == "darknet"}
        try:
            self._class_list = resolve_class_numbers(numbered, self._scope)
        except TwoListsError:
            if not examples.is_darknet_redundant(self._labels.values()):  # Otherwise other labels give them.
                raise

    def _choose_labels(self, opened: dict[Path, PictureInfo]) -> None:
        has_names = self._class_list is not None or any(
            each.classes for _, each in self._each_label() if each.format == "darknet"
        )
        formats = examples.preferred_formats(self._labels.values(), has_names)
        for picture, annotations in list(self._labels.items()):
            chosen = examples.choose_labels(
                picture, opened[picture].size, annotations, formats, self._class_list
            )
            if annotations and not chosen:
                self._leave_out(picture, NOT_READ if annotations[0].format == UNREAD else FAULTY)
                continue
            self._labels[picture] = chosen
            for label in annotations:
                if label not in chosen:
                    examples.account_for_unused(label, "it repeats another", self._account)

    def _examples(self, opened: dict[Path, PictureInfo], names: list[str]) -> dict[Path, Example]:
        numbers = examples.class_numbers(names)
        usable = {}
        for picture, annotations in list(self._labels.items()):
            examples.mark_unknown_names(annotations, numbers, self._class_list)
            if any(each.faults for each in annotations):
                self._leave_out(picture, FAULTY)
                continue
            truths = examples.truths_of(annotations, opened[picture].size, numbers)
            if not len(truths.boxes) and picture in self._may_have_objects:
                self._leave_out(picture, "it has no usable box, yet is not empty")
            else:
                usable[picture] = Example(picture, *opened[picture], truths)
        return usable

    def _splits_named_for(self, picture: Path, labels: Sequence[Annotation]) -> set[str]:
        """Return the splits named by a picture's COCO or CVAT file, its folder, or its labels' folder."""
        below_root = self._inventory.names_below_root
        labels = [each for each in labels if each.format != UNREAD]
        for paths in (
            [(*below_root(each.file.parent), each.subset) for each in labels if each.subset],
            [below_root(picture.parent)],
            [below_root(each.file.parent) for each in labels],
        ):
            if named := set(filter(None, map(split_named, paths))):
                return named
        return set()

    def _parts_by_name(self, pictures: Iterable[Path]) -> dict[str, Members]:
        parts: dict[str, Members] = defaultdict(dict)
        for picture in pictures:
            for name in self._named_splits[picture]:
                parts[name][picture] = picture.parent
        return dict(parts)


def read_dataset(
    path: Path, settings: DatasetOptions, advance: Callable[[], object] = lambda: None
) -> Dataset:
    """Read a set, and split it for training. `advance` is called after each picture is checked."""
    account = UsageRecord()
    try:
        scope = Scope(path, settings.names, settings.outdir, account)
        return _TrainingSetReader(scope, settings, account).run(advance)
    finally:
        account.warn()


class _TrainingSetReader(DatasetReader):
    def run(self, advance: Callable[[], object]) -> Dataset:
        self._find_labels()
        opened = self._open_pictures(advance)
        self._check_labels(opened)
        names = self._names()
        usable = self._examples(opened, names)
        if not any(len(each.truths.boxes) for each in usable.values()):
            raise DarknetError(
                f"no picture in {self._inventory.root} has a sound box, so there is nothing to learn"
            )
        by_split = self._split(usable)
        self._leave_out_unplaced(
            usable.values(), {each.picture for part in by_split.values() for each in part}
        )
        remaining = self._names()
        if remaining != names:  # Some classes were only in pictures that no split includes.
            names = remaining
            usable = self._examples(opened, names)
            by_split = {role: [usable[each.picture] for each in part] for role, part in by_split.items()}
        if self._scope.declaring_file and len(self._scope.active_declarations) > 1:
            splits.check_joined_sets(by_split, self._scope.active_declarations)
        splits.warn_of_copies(by_split["train"], by_split["valid"])
        numbered = (each for _, each in self._each_label() if each.format == "darknet" and not each.classes)
        if self._class_list is None and any(each.boxes for each in numbered):
            log.info("hint: the classes have no names; give them with -names FILE")
        self._account_for_used(usable[picture] for picture in self._labels)
        return Dataset(names, by_split, self._account)

    def _open_pictures(self, advance: Callable[[], object]) -> dict[Path, PictureInfo]:
        opened = {}
        for picture, result in examples.open_pictures(self._labels, advance).items():
            if isinstance(result, DarknetError):
                self._leave_out(picture, "it cannot be read", str(result))
            else:
                opened[picture] = result
        return opened

    def _split(self, usable: dict[Path, Example]) -> dict[str, list[Example]]:
        """Split by the set's declaration or lists, or else by its folders' and files' names, or at random."""
        scope = self._scope
        by_name = self._parts_by_name(usable)
        with_boxes = {picture for picture, each in usable.items() if len(each.truths.boxes)}
        if scope.declaring_file:
            self._check_declared(with_boxes)
        for parts in [scope.parts] if scope.declaring_file else [scope.parts, by_name]:
            if chosen := splits.choose_splits(parts, with_boxes):
                by_split = {
                    role: {each: part[each] for each in part if each in usable}
                    for role, part in chosen.items()
                }
                splits.check_overlap(
                    by_split, is_declared=scope.declaring_file is not None or parts is by_name
                )
                return {role: [usable[each] for each in part] for role, part in by_split.items()}
        if scope.declaring_file:
            train = scope.parts.get("trainval") or scope.parts["train"]
            pool = [each for each in usable.values() if each.picture in train]
        else:  # A test split is often published without its boxes.
            held_out = [by_name.get(name, {}) for name in ("val", "test")]
            unlabelled = {picture for part in held_out if with_boxes.isdisjoint(part) for picture in part}
            pool = [each for each in usable.values() if each.picture not in unlabelled]
        return splits.split_at_random(pool, self._settings.seed, self._settings.earlier)

    def _check_declared(self, with_boxes: set[Path]) -> None:
        """Refuse a declared split that has no boxes, or whose path seems to be wrong."""
        declaring_file = self._scope.declaring_file
        parts = self._scope.parts
        for split in ("trainval", "train", "val"):
            if parts.get(split) and with_boxes.isdisjoint(parts[split]):
                raise DarknetError(
                    f"none of the `{split}` pictures in {declaring_file}, such as "
                    f"{next(iter(parts[split]))}, has a sound box; label them, or declare others"
                )
        below_root = self._inventory.names_below_root
        perhaps_val = [
            each for each in self._excluded_labelled if split_named(below_root(each.parent)) != "train"
        ]
        for each in self._scope.active_declarations:
            if written := each.missing.get("val"):
                if perhaps_val:  # Some tools declare a split that has no pictures, which is no error.
                    raise DarknetError(
                        f"{each.file}: cannot find {written}; if it means the folder of "
                        f"{perhaps_val[0]}, correct that path, and otherwise remove it"
                    )
                log.warning("%s: cannot find %s", each.file, written)

    def _leave_out_unplaced(self, usable: Iterable[Example], placed: set[Path]) -> None:
        for picture, _, _, truths in usable:
            if picture in placed:
                continue
            if len(truths.boxes):
                fault = f"{picture} is outside the set's own split; to use it, add it to train or valid"
                self._leave_out(picture, "it is outside the set's own split", fault)
            else:
                self._leave_out(picture, "it is in no split that has boxes")

    def _account_for_used(self, used: Iterable[Example]) -> None:
        for picture, size, _, truths in used:
            if len(truths.boxes):
                self._account.use(PICTURES, picture)
            else:
                self._account.use(PICTURES, picture, BACKGROUND)
            for label in self._labels[picture]:
                examples.account_for_used(label, size, self._account)
