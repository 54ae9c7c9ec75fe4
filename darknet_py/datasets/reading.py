"""The steps from a folder to a checked data set. Each accounts for whatever it leaves out."""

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
    Account,
)
from .annotations import FORMATS, UNREAD, Annotation
from .backgrounds import Backgrounds
from .class_names import TwoListsError, all_names, name_the_numbers
from .examples import Example, Opened
from .geometry import settle_rotation
from .layout import split_named
from .lists import Members
from .manifest import EarlierSplit
from .matching import Matcher
from .pairing import pair, why_unpaired
from .scope import Scope

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    names: Path | None = None  # a file of class names, which outranks the set's own
    format: str | None = None  # the only one of FORMATS to use
    match_by: str | None = None  # one of MATCH_BY
    seed: int = 0
    earlier: EarlierSplit = field(default_factory=EarlierSplit)
    outdir: Path | None = None


class Dataset(NamedTuple):
    names: list[str]
    splits: dict[str, list[Example]]  # train, valid and perhaps test
    account: Account


def read_dataset(path: Path, settings: Settings, advance: Callable[[], object] = lambda: None) -> Dataset:
    """`advance` hears of each picture that is checked."""
    account = Account()
    try:
        return _Reading(Scope(path, settings.names, settings.outdir, account), settings, account).run(advance)
    finally:
        account.warn()


class _Reading:
    def __init__(self, scope: Scope, settings: Settings, account: Account) -> None:
        self._scope, self._settings, self._account = scope, settings, account
        self._inventory, self._class_list = scope.inventory, scope.class_list
        self._labels: dict[Path, list[Annotation]] = {}  # of each picture that is still in the set
        self._named_splits: dict[Path, set[str]] = {}
        self._excluded_labelled: list[Path] = []
        self._showing_objects: set[Path] = set()  # by any label, even one that is not used

    def run(self, advance: Callable[[], object]) -> Dataset:
        self._pair_labels()
        self._keep_wanted_formats()
        self._name_the_numbers()
        opened = self._open_pictures(advance)
        settle_rotation({each: (picture, opened[picture].size) for picture, each in self._each_label()})
        self._choose_labels(opened)
        names = self._names()
        sound = self._examples(opened, names)
        if not any(len(each.truths.boxes) for each in sound.values()):
            raise DarknetError(
                f"no picture in {self._inventory.root} has a sound box, so there is nothing to learn"
            )
        divided = self._divide(sound)
        self._leave_out_unplaced(sound.values(), {each.picture for part in divided.values() for each in part})
        if (remaining := self._names()) != names:  # only pictures in no split had some of the classes
            names = remaining
            sound = self._examples(opened, names)
            divided = {role: [sound[each.picture] for each in part] for role, part in divided.items()}
        if self._scope.declarer and len(self._scope.in_force) > 1:
            splits.check_joined_sets(divided, self._scope.in_force)
        splits.warn_of_copies(divided["train"], divided["valid"])
        numbered = (each for _, each in self._each_label() if each.format == "darknet" and not each.classes)
        if self._class_list is None and any(each.boxes for each in numbered):
            log.info("hint: the classes have no names; give them with -names FILE")
        self._account_for_used(sound[picture] for picture in self._labels)
        return Dataset(names, divided, self._account)

    def _names(self) -> list[str]:
        labels = [each for _, each in self._each_label()]
        return all_names(labels, self._class_list, bool(self._scope.declarer))

    def _each_label(self) -> list[tuple[Path, Annotation]]:
        return [(picture, label) for picture, own in self._labels.items() for label in own]

    def _leave_out(self, picture: Path, reason: str, *faults: str) -> None:
        self._account.leave_out(PICTURES, picture, reason, *filter(None, faults))
        for label in self._labels.pop(picture, ()):
            examples.account_for_unused(label, WITH_PICTURE, self._account)

    def _pair_labels(self) -> None:
        """Each picture gets its labels, or none if it is background, or is left out."""
        scope, pictures = self._scope, self._inventory.pictures()
        if not pictures:
            raise DarknetError(f"there are no pictures in or below {self._inventory.root}")
        matcher = Matcher(self._inventory, scope.includes)
        scope.use_originals(matcher.copies)
        annotations = self._read_labels(matcher)
        paired = pair(annotations, matcher, scope.includes, self._settings.match_by)
        orphans = [each for each in annotations if each not in paired]
        labels = defaultdict(list)
        for annotation, picture in paired.items():
            labels[picture].append(annotation)
        self._refuse_if_unlabelled(pictures, paired, orphans)
        for each in orphans:
            if each.format != UNREAD:
                self._account.leave_out(LABELS, each.origin, LOST_PICTURE, why_unpaired(each, matcher))

        backgrounds = Backgrounds(labels, orphans, scope.listed, self._inventory)
        for picture in pictures:
            own = labels.get(picture, [])
            if picture in matcher.copies:
                self._leave_out(picture, "it is a copy of another")
            elif reason := scope.exclusion_of(picture):
                self._leave_out(picture, reason)
                for label in own:
                    self._account.leave_out(LABELS, label.origin, WITH_PICTURE)
                if own:
                    self._excluded_labelled.append(picture)
            elif not own and (doubt := backgrounds.doubt_about(picture)):
                self._leave_out(picture, *doubt)
            else:
                self._labels[picture] = own
                if backgrounds.may_show_objects(picture, own):
                    self._showing_objects.add(picture)
                self._named_splits[picture] = self._splits_named_for(picture, own)
        scope.refuse_a_second_set(self._excluded_labelled)

    def _read_labels(self, matcher: Matcher) -> list[Annotation]:
        keypoint_values = {each.keypoint_values for each in self._scope.declarations if each.keypoint_values}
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
        """A set that a data.yaml or a .data file declares means its Darknet labels, where it has them."""
        wanted = self._settings.format
        if wanted and all(label.format != wanted for _, label in self._each_label()):
            raise DarknetError(
                f"no picture in {self._inventory.root} has a {FORMATS[wanted]} label; leave out -format"
            )
        for picture, own in list(self._labels.items()):
            formats = {each.format for each in own}
            if wanted:
                kept = {wanted}
            elif self._scope.in_force and "darknet" in formats:
                kept = {"darknet"}
            else:
                kept = formats - {UNREAD} or formats
            self._labels[picture] = [each for each in own if each.format in kept]
            for label in own:
                if label.format not in kept:
                    self._account.leave_out(LABELS, label.origin, "another format is used")
            if wanted and wanted not in formats and (own or wanted != "darknet"):
                self._leave_out(picture, f"it has no {FORMATS[wanted]} label")

    def _name_the_numbers(self) -> None:
        numbered = {each: picture for picture, each in self._each_label() if each.format == "darknet"}
        try:
            self._class_list = name_the_numbers(numbered, self._scope)
        except TwoListsError:
            if not examples.is_darknet_redundant(self._labels.values()):  # or else others give the names
                raise

    def _open_pictures(self, advance: Callable[[], object]) -> dict[Path, Opened]:
        opened = {}
        for picture, result in examples.open_pictures(self._labels, advance).items():
            if isinstance(result, DarknetError):
                self._leave_out(picture, "it cannot be read", str(result))
            else:
                opened[picture] = result
        return opened

    def _choose_labels(self, opened: dict[Path, Opened]) -> None:
        has_names = self._class_list is not None or any(
            each.classes for _, each in self._each_label() if each.format == "darknet"
        )
        formats = examples.preferred_formats(self._labels.values(), has_names)
        for picture, own in list(self._labels.items()):
            chosen = examples.chosen_labels(picture, opened[picture].size, own, formats, self._class_list)
            if own and not chosen:
                self._leave_out(picture, NOT_READ if own[0].format == UNREAD else FAULTY)
                continue
            self._labels[picture] = chosen
            for label in own:
                if label not in chosen:
                    examples.account_for_unused(label, "it repeats another", self._account)

    def _examples(self, opened: dict[Path, Opened], names: list[str]) -> dict[Path, Example]:
        numbers = {name: number for number, name in reversed(list(enumerate(names)))}
        sound = {}
        for picture, own in list(self._labels.items()):
            examples.fault_unknown_names(own, numbers, self._class_list)
            if any(each.faults for each in own):
                self._leave_out(picture, FAULTY)
                continue
            truths = examples.truths_of(own, opened[picture].size, numbers)
            if not len(truths.boxes) and picture in self._showing_objects:
                self._leave_out(picture, "it has no usable box, yet is not empty")
            else:
                sound[picture] = Example(picture, *opened[picture], truths)
        return sound

    def _divide(self, sound: dict[Path, Example]) -> dict[str, list[Example]]:
        """By the set's declaration or lists, or else by its folders' and files' names, or by chance."""
        scope, by_name = self._scope, self._parts_by_name(sound)
        with_boxes = {picture for picture, each in sound.items() if len(each.truths.boxes)}
        if scope.declarer:
            self._check_declared(with_boxes)
        for parts in [scope.parts] if scope.declarer else [scope.parts, by_name]:
            if roles := splits.roles(parts, with_boxes):
                divided = {
                    role: {each: part[each] for each in part if each in sound} for role, part in roles.items()
                }
                splits.check_overlap(divided, is_declared=scope.declarer is not None or parts is by_name)
                return {role: [sound[each] for each in part] for role, part in divided.items()}
        if scope.declarer:
            train = scope.parts.get("trainval") or scope.parts["train"]
            pool = [each for each in sound.values() if each.picture in train]
        else:  # a test split is often published without its boxes
            held_back = [by_name.get(name, {}) for name in ("val", "test")]
            unlabelled = {picture for part in held_back if with_boxes.isdisjoint(part) for picture in part}
            pool = [each for each in sound.values() if each.picture not in unlabelled]
        return splits.by_chance(pool, self._settings.seed, self._settings.earlier)

    def _splits_named_for(self, picture: Path, labels: Sequence[Annotation]) -> set[str]:
        """By the files of many pictures that have it, or else by its folder, or by its labels' folders."""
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

    def _check_declared(self, with_boxes: set[Path]) -> None:
        declarer, parts = self._scope.declarer, self._scope.parts
        for split in ("trainval", "train", "val"):
            if parts.get(split) and with_boxes.isdisjoint(parts[split]):
                raise DarknetError(
                    f"none of the `{split}` pictures in {declarer}, such as {next(iter(parts[split]))}, "
                    "has a sound box; label them, or declare others"
                )
        below_root = self._inventory.names_below_root
        perhaps_val = [
            each for each in self._excluded_labelled if split_named(below_root(each.parent)) != "train"
        ]
        for each in self._scope.in_force:
            if written := each.missing.get("val"):
                if perhaps_val:  # exports also declare a split that has no pictures
                    raise DarknetError(
                        f"{each.file}: cannot find {written}; if it means the folder of "
                        f"{perhaps_val[0]}, mend that path, and otherwise remove it"
                    )
                log.warning("%s: cannot find %s", each.file, written)

    def _leave_out_unplaced(self, sound: Iterable[Example], placed: set[Path]) -> None:
        for picture, _, _, truths in sound:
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
