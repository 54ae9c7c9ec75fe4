"""What a set consists of, by the file that the user names or else by those that it holds."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import DarknetError
from ..formats.files import wrap_os_errors
from ..formats.lists import read_list
from . import declarations, readers
from .account import UsageRecord
from .annotations import UNREAD, Annotation
from .class_lists import ClassList, ClassNamesError, is_class_list
from .declarations import Declaration
from .inventory import Inventory, have_same_contents, is_within, root_for
from .layout import derived_words, is_picture, no_split_error, split_named
from .lists import Members, find_lists, is_list_name, members_of
from .parent_folders import declarations_above

log = logging.getLogger(__name__)

_ULTRALYTICS_RUN = re.compile(r"(^|/)runs/(detect|segment|pose|obb|train|val)/")


class Scope:
    """Which pictures belong to a set, which splits it declares, and which list names its classes."""

    def __init__(
        self,
        path: Path,
        names: Path | None,
        outdir: Path | None,
        account: UsageRecord,
        *,
        for_validation: bool = False,
        split: str | None = None,
    ) -> None:
        """With `for_validation`, the set needs no training split, and a named list is the whole of it.

        `split` is then the split to score, if the user has chosen one.
        """
        root = root_for(path)
        suffix = path.suffix.lower() if path.is_file() else None
        named = declarations.read_declaration(path) if suffix in declarations.SUFFIXES else None
        self.inventory = Inventory(named.base if named and named.base != path.parent else root, outdir)
        if names is None and suffix and is_class_list(path):
            names = path

        # A COCO or CVAT file that is named is the set's only one.
        in_named_file = readers.read_file(path) if suffix in (".json", ".xml", ".csv") else []
        self.named_labels: list[Annotation] = [each for each in in_named_file if each.subset is not None]
        if self.named_labels and self.named_labels[0].format == UNREAD:
            raise DarknetError(self.named_labels[0].faults[0])
        named_list = path if suffix in (".txt", ".list") and is_list_of_pictures(path) else None

        self.declarations: list[Declaration] = []  # all that were found
        self.active_declarations: list[Declaration] = []  # those that say which pictures the set has
        if named:
            self.declarations = [named]
            self.active_declarations = [named]
        elif not self.named_labels:
            self.declarations = declarations.find_declarations(self.inventory.all_files())
            self.active_declarations = declarations.active_declarations(
                self.declarations, self.inventory, names is None
            )
        self.class_list = self._main_list(names, is_named=named is not None)

        self.named_list = named_list
        if named_list and split:
            raise DarknetError(f"{path} is one list of pictures; to choose a split, give the set's folder")
        if named_list:
            sources = {"val": [named_list]} if for_validation else _lists_with(named_list, self.inventory)
        elif for_validation:
            sources = self._declared_validation_sources(split) or self._declared_sources(named)
        else:
            sources = self._declared_sources(named)
            self._log_distant_bases(root)
        self.declaring_file = (named_list or self.active_declarations[0].file) if sources else None
        if not sources:
            lists = find_lists(self.inventory.all_files())
            if len(lists) > 1 or (for_validation and (split or "val") in lists):
                sources = lists
        self.parts: dict[str, Members] = members_of(sources, self.inventory, account)  # by split
        self.scored_split = _scored_split(sources, split) if for_validation and self.declaring_file else None
        if self.scored_split:
            if not self.parts[self.scored_split]:
                raise DarknetError(
                    f"{self.declaring_file}: {sources[self.scored_split][0]} leads to no pictures; "
                    "correct that path, or choose another split with -split"
                )
        elif self.declaring_file and not (self.parts.get("train") or self.parts.get("trainval")):
            self._drop_empty_declaration(
                sources.get("train") or sources["trainval"], is_named=path == self.declaring_file
            )
        self.listed = {picture for part in self.parts.values() for picture in part}
        self._is_declared_within = bool(self.declaring_file and not (named or named_list)) and all(
            each.file.parent != root and each.contains_its_pictures for each in self.active_declarations
        )
        self.inventory.add_label_folders()

        self.parent_declarations: list[Declaration] = []  # These give only class names and key points.
        if not (self.class_list or self.named_labels or any(each.class_list for each in self.declarations)):
            self.parent_declarations = self._find_parent_declarations()

    def includes(self, picture: Path) -> bool:
        return self.why_excluded(picture) is None

    def why_excluded(self, picture: Path) -> str | None:
        """Return why a picture is not part of the set, or None if it is."""
        if picture in self.listed:
            return None
        if self.declaring_file:
            return f"{self.declaring_file.name} does not include it"
        if self._is_trainer_output(picture):
            return "another trainer drew it"
        return None

    def refuse_a_second_set(self, excluded_labelled: Iterable[Path]) -> None:
        """Refuse labelled pictures outside the subfolder that a declaration describes."""
        if not self._is_declared_within:
            return
        by_name = defaultdict(list)
        for picture in self.listed:
            by_name[picture.name].append(picture)
        for picture in excluded_labelled:
            is_output = self._is_trainer_output(picture) or derived_words(
                self.inventory.words_of(picture.parent)
            )
            if is_output or any(each.contains(picture) for each in self.active_declarations):
                continue
            if not any(have_same_contents(picture, other) for other in by_name[picture.name]):
                for_both = self.inventory.root / "data.yaml"
                raise DarknetError(
                    f"{self.declaring_file} describes one set, and {picture} is labelled outside it; "
                    f"give that file or the other set's folder, or list both sets in {for_both}"
                )

    def _is_trainer_output(self, picture: Path) -> bool:
        """Return whether a picture is among the outputs of an Ultralytics run."""
        return bool(_ULTRALYTICS_RUN.search("/".join(self.inventory.names_below_root(picture))))

    def use_originals(self, copies: dict[Path, Path]) -> None:
        """Replace each copy of a picture in the splits by its original."""
        self.parts = {
            split: {copies.get(picture, picture): source for picture, source in part.items()}
            for split, part in self.parts.items()
        }
        self.listed.update(*self.parts.values())

    def _find_parent_declarations(self) -> list[Declaration]:
        """Look above the set's folder, and above any listed pictures that lie outside it."""
        folders = {picture.parent for picture in self.listed}
        outside = sorted(folder for folder in folders if not self.inventory.contains(folder))
        return [each for folder in (self.inventory.root, *outside) for each in declarations_above(folder)]

    def _log_distant_bases(self, root: Path) -> None:
        """Say so if a declaration's `path` leads out of the folder that was given."""
        for each in self.active_declarations:
            if each.sources and not is_within(each.base, root):
                log.info("the `path` in %s leads to %s", each.file, os.path.normpath(each.base))

    def _drop_empty_declaration(self, sources: list[Path], is_named: bool) -> None:
        """Ignore a list that has not been filled in yet. Any other empty declaration is an error."""
        fault = f"{self.declaring_file}: {sources[0]} leads to no pictures"
        if is_named or not all(source.is_file() and not read_list(source) for source in sources):
            raise DarknetError(f"{fault}; correct that, or give the folder that holds the pictures")
        log.warning("%s, so every labelled picture is used", fault)
        self.declaring_file = None
        self.parts = {}

    def _main_list(self, names: Path | None, is_named: bool) -> ClassList | None:
        if names:
            return declarations.read_given_names(names)
        for each in self.active_declarations:
            if "names" in each.missing:
                raise ClassNamesError(
                    f"{each.file}: cannot find {each.missing['names']}; correct that, or give -names FILE"
                )
        declared = self.active_declarations[0].class_list if len(self.active_declarations) == 1 else None
        return replace(declared, is_given=is_named) if declared else None

    def _declared_validation_sources(self, split: str | None) -> dict[str, list[Path]]:
        """Return the declared splits, or nothing if none is for scoring. The others may be missing."""
        wanted = split or "val"
        sources: dict[str, list[Path]] = defaultdict(list)
        for each in self.active_declarations:
            if wanted in each.missing:
                raise DarknetError(
                    f"{each.file}: cannot find {each.missing[wanted]}; "
                    "correct that path, or choose another split with -split"
                )
            for name, paths in each.sources.items():
                sources[name] += paths
        if split and sources and split not in sources:
            raise no_split_error(self.active_declarations[0].file, split, sources)
        return dict(sources) if _scored_split(sources, split) else {}

    def _declared_sources(self, named: Declaration | None) -> dict[str, list[Path]]:
        sources: dict[str, list[Path]] = defaultdict(list)
        for each in self.active_declarations:
            if "train" in each.missing:
                lost = f"{each.file}: cannot find {each.missing['train']}"
                if named or "train" in each.sources:
                    raise DarknetError(f"{lost}; correct that path, or its `path`")
                log.warning("%s, so only its classes are used", lost)
            elif "train" in each.sources:
                for split, paths in each.sources.items():
                    sources[split] += paths
        return dict(sources)


def _scored_split(declared: Collection[str], chosen: str | None) -> str | None:
    """Name the declared split to score. Between `train` and `test`, only their labels can decide."""
    if chosen:
        return chosen if chosen in declared else None
    if "val" in declared:
        return "val"
    return "test" if set(declared) == {"test"} else None


def is_list_of_pictures(file: Path) -> bool:
    with wrap_os_errors(file), open(file, "rb") as opened:
        first_line = opened.readline(4096).decode(errors="replace").strip()
    return is_list_name(file) or is_picture(Path(first_line))


def _lists_with(named: Path, inventory: Inventory) -> dict[str, list[Path]]:
    """Return a split's list, with the other splits' lists that lie beside it."""
    if not is_list_name(named):
        return {"train": [named]}
    split = str(split_named([named.stem]))
    lists = find_lists(inventory.files.get(inventory.canonical_path(named).parent, ())) | {split: [named]}
    if split in ("train", "val"):
        lists.pop("trainval", None)
    elif "trainval" in lists:
        lists = {name: lists[name] for name in ("trainval", "test") if name in lists}
    return lists if lists.keys() & {"train", "trainval"} else {"train": [named]}
