"""What a set says of itself, in an Ultralytics data.yaml or a Darknet .data file."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import DarknetError, import_extra
from ..formats.data import MAX_DATA_BYTES, read_data
from ..formats.files import read_text, wrap_os_errors
from ..importers.names import YAML_SUFFIXES
from .annotations import one_line
from .class_lists import ClassList, ClassNamesError, read_class_list
from .inventory import Inventory, have_same_contents, is_within
from .layout import split_named, written_path
from .readers.darknet import MOST_CLASSES

SUFFIXES = *YAML_SUFFIXES, ".data"

_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_YAML_KEYS = re.compile(rb"(?m)^(\xef\xbb\xbf)?((names|kpt_shape)\s*:|train *: *[^\s#{]|\{.*\bnames\b)")
_DATA_KEYS = re.compile(rb"(?mi)^(\xef\xbb\xbf)?\s*(names|train)\s*=")


@dataclass
class Declaration:
    """The contents of one data.yaml or .data file."""

    file: Path
    base: Path  # the folder that its paths start from
    class_list: ClassList | None = None
    sources: dict[str, list[Path]] = field(default_factory=dict)  # each split's folders, lists or pictures
    missing: dict[str, str] = field(default_factory=dict)  # for a split, a path that leads nowhere
    keypoint_values: int = 0  # how many numbers follow each box
    has_lost_path: bool = False  # Its `path` leads nowhere.

    def contains(self, path: Path) -> bool:
        return _is_in_folder_of(path, self.file)

    @property
    def contains_its_pictures(self) -> bool:
        return all(map(self.contains, self.sources["train"]))

    def add_source(self, key: str, written: str, bases: Sequence[Path]) -> None:
        if path := _locate(written, self.file, bases):
            self.sources.setdefault(_SPLIT_KEYS[key], []).append(path)
        else:
            self.missing[_SPLIT_KEYS[key]] = written


def read_declaration(file: Path) -> Declaration:
    return _from_data(file) if _is_data(file) else _from_yaml(file)


def read_given_names(file: Path) -> ClassList:
    """Read the file that -names gives: a list of names, a data.yaml or a .data file."""
    if file.suffix.lower() not in SUFFIXES:
        return read_class_list(file, is_given=True)
    if declared := read_declaration(file).class_list:
        return replace(declared, is_given=True)
    raise DarknetError(f"{file} leads to no class names; give -names a file with one name on each line")


def find_declarations(files: Iterable[Path]) -> list[Declaration]:
    """Read the declarations among some files. A .data file whose list is missing is for another set."""
    found = [read_declaration(file) for file in files if _declares_a_set(file)]
    found = [each for each in found if each.class_list or each.sources or each.keypoint_values]
    return [each for each in found if not (_is_data(each.file) and "train" in each.missing)]


def active_declarations(
    found: Sequence[Declaration], inventory: Inventory, needs_names: bool
) -> list[Declaration]:
    """Return the declarations that say which pictures the set has. Others only name a folder's classes."""
    folders = {picture.parent for picture in inventory.pictures()}
    above_pictures = {above for folder in folders for above in (folder, *folder.parents)}
    with_pictures = [each for each in found if "train" in each.sources]
    of_the_root = [each for each in found if each.file.parent == inventory.root]
    # A declaration may lie apart from its pictures, for example in cfg/.
    outside_pictures = [each for each in with_pictures if each.file.parent not in above_pictures]
    if whole := of_the_root or outside_pictures:
        return [_choose_declaration(whole, needs_names)]
    by_folder = defaultdict(list)
    for each in with_pictures:
        # Without its `path`, a stock file's images/train can lead to anybody's pictures.
        if each.contains_its_pictures or not each.has_lost_path:
            by_folder[each.file.parent].append(each)
    return [_choose_declaration(candidates, needs_names) for candidates in by_folder.values()]


def _choose_declaration(candidates: list[Declaration], needs_names: bool) -> Declaration:
    """Choose the one declaration that describes the set, or raise if two of them differ.

    Stock files lead to no pictures, and a second file for the test split says so in its name.
    """
    candidates = [each for each in candidates if "train" in each.sources] or candidates
    candidates = [each for each in candidates if split_named([each.file.stem]) != "test"] or candidates
    first, *others = sorted(candidates, key=lambda each: (each.class_list is None, _is_data(each.file)))
    for other in others:
        both = f"both {first.file} and {other.file} describe the set"
        # One set is often declared for both trainers, by folders in one file and by lists in the other.
        if _is_data(first.file) == _is_data(other.file) and _real_sources(first) != _real_sources(other):
            raise DarknetError(f"{both}, with other pictures; give the right one in place of the folder")
        if (
            needs_names
            and first.class_list
            and other.class_list
            and first.class_list.names != other.class_list.names
        ):
            raise ClassNamesError(
                f"{both}, with other classes; give the right one in place of the folder, or give -names FILE"
            )
    return first


def _is_data(file: Path) -> bool:
    return file.suffix.lower() == ".data"


def _real_sources(declaration: Declaration) -> dict[str, set[str]]:
    return {split: set(map(os.path.realpath, paths)) for split, paths in declaration.sources.items()}


def _declares_a_set(file: Path) -> bool:
    if not (file.name.lower().endswith(SUFFIXES) and file.is_file()):
        return False
    with wrap_os_errors(file), open(file, "rb") as opened:
        start = opened.read(MAX_DATA_BYTES)
    return b"\0" not in start and bool((_DATA_KEYS if _is_data(file) else _YAML_KEYS).search(start))


def _from_data(file: Path) -> Declaration:
    data = read_data(file)
    declaration = Declaration(file, file.parent)
    bases = [file.parent, file.parent / "..", Path()]
    for key in _SPLIT_KEYS:
        if written := data.get(key):
            declaration.add_source(key, written, bases)
    if written := data.get("names"):
        names_file = _locate(written, file, bases)
        if names_file:
            declaration.class_list = read_class_list(names_file)
        else:
            declaration.missing["names"] = written
    return declaration


def _from_yaml(file: Path) -> Declaration:
    yaml = import_extra("yaml", "train")
    try:
        # This loader keeps `no` and `007` as they are written.
        document = yaml.load(read_text(file, MAX_DATA_BYTES), yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ValueError("expected keys such as train, val and names")
        return _from_document(file, document)
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise DarknetError(f"cannot read {file}: {one_line(error)}") from None


def _from_document(file: Path, document: dict[str, Any]) -> Declaration:
    bases = [file.parent, file.parent / "..", Path()]
    base = None
    written = str(document.get("path") or "")
    if written:
        base = _locate_base(written, file, _split_entries(document))
    if base:
        bases.insert(0, base)
    names = _names(document.get("names"))
    class_list = ClassList(file, tuple(names)) if names else None
    declaration = Declaration(file, bases[0], class_list, has_lost_path=bool(written) and base is None)
    # A file that also declares pictures of its own joins two sets, and is no copy.
    leads_elsewhere = all(
        os.path.isabs(entry) and not _is_in_folder_of(Path(entry), file) for entry in _split_entries(document)
    )
    for key in _SPLIT_KEYS:
        for entry in _entries(document, key):
            if leads_elsewhere and os.path.isabs(entry) and os.path.exists(entry):
                meant = _prefer_copy(Path(entry), file, os.path.exists)
                declaration.add_source(key, os.path.abspath(meant), bases)
            else:
                declaration.add_source(key, entry, bases)
    if shape := document.get("kpt_shape"):
        declaration.keypoint_values = math.prod(map(int, shape))
    return declaration


def _entries(document: dict[str, Any], key: str) -> list[str]:
    """Return a split's paths. The file may give one path or a list."""
    value = document.get(key, [])
    entries = value if isinstance(value, list) else [value]
    return [each for each in entries if isinstance(each, str) and each not in ("", "null", "~", "None")]


def _split_entries(document: dict[str, Any]) -> list[str]:
    """Return the paths that show where a set lies. A folder called `test` could be part of any project."""
    entries = [entry for key in _SPLIT_KEYS if key != "test" for entry in _entries(document, key)]
    return entries or _entries(document, "test")


def _names(names: object) -> list[str]:
    """Read the names from a list, or from a mapping of numbers to names."""
    if isinstance(names, dict) and names:
        numbered = {int(key): name for key, name in names.items()}
        names = [numbered.get(at, "") for at in range(min(max(numbered) + 1, MOST_CLASSES))]
    if not isinstance(names, list):
        return []
    if not all(isinstance(name, str) for name in names):
        raise ValueError("each of the names must be one word or phrase")
    return [one_line(name) or str(at) for at, name in enumerate(names)]


def _locate_base(written: str, file: Path, entries: Sequence[str]) -> Path | None:
    """Find the folder that `path` means, or return None if it leads nowhere. `entries` start from it."""

    def has_split(base: Path) -> bool:
        return any(os.path.exists(base / written_path(entry)) for entry in entries)

    def has_split_inside(base: Path) -> bool:
        """An entry may be absolute, or start with the `..` that Roboflow writes."""
        inside: list[Path] = []
        for entry in map(written_path, entries):
            if entry.is_absolute() or ".." in entry.parts:
                inside += _endings(entry, base, fewest_names=2)
            else:
                inside.append(base / entry)
        return any(map(os.path.exists, inside))

    path = PurePosixPath(os.path.expanduser(written_path(written)))
    # Ultralytics also looks in a folder called datasets.
    for start in (file.parent, file.parent / "..", file.parent / "datasets", Path(), Path("datasets")):
        if os.path.isdir(start / path):
            if path.name in ("", ".."):  # Such a path stays right when the set is copied.
                return start / path
            return _prefer_copy(start / path, file, has_split_inside)

    # The set has moved, so only the end of its old `path` may still be right.
    if has_split(file.parent):
        return None
    endings = (each for folder in [file.parent, *_folders_above(file)] for each in _endings(path, folder))
    return next(filter(has_split, endings), None)


def _prefer_copy(declared: Path, file: Path, has_pictures: Callable[[Path], bool]) -> Path:
    """Return the copy of a declared path, if `file` was copied together with its set. Else return the path.

    If the file differs from the original's, it may be meant to lead there, so that is an error.
    """
    if _is_in_folder_of(declared, file):
        return declared
    absolute = Path(os.path.abspath(declared))
    for original_top in (absolute, *absolute.parents):
        for top in (file.parent, *_folders_above(file)):
            original = original_top / os.path.relpath(file, top)
            copy = Path(os.path.normpath(top / absolute.relative_to(original_top)))
            if not os.path.isfile(original) or os.path.samefile(original, file) or not has_pictures(copy):
                continue
            if not have_same_contents(original, file):
                raise DarknetError(
                    f"{file} leads to {declared}, but may be a changed copy of {original} that means "
                    f"{copy}; correct its paths to use {copy}, or else give {original}"
                )
            return copy
    return declared


def _folders_above(file: Path) -> list[Path]:
    """Return the folders where a set may lie whose file is in cfg/ or in yolov5/data/."""
    return [file.parent / "..", file.parent / ".." / ".."]


def _locate(written: str, file: Path, bases: Sequence[Path]) -> Path | None:
    """Find where a path leads. In a set that has been moved or copied, only the path's end is still right."""
    path = PurePosixPath(os.path.expanduser(written_path(written)))
    exact = next((base / path for base in bases if os.path.exists(base / path)), None)
    moved = next((each for each in _endings(path, bases[0]) if os.path.exists(each)), None)
    if exact is None and moved is None:
        # A shorter ending, such as images/train, could be any set's.
        far = (each for folder in _folders_above(file) for each in _endings(path, folder, fewest_names=3))
        return next(filter(os.path.exists, far), None)
    if exact is None:
        return moved
    # Roboflow writes ../train/images for train/images.
    is_roboflow_path = (
        path.parts[:1] == ("..",) and len(path.parts) == 3 and moved == bases[0].joinpath(*path.parts[1:])
    )
    return moved if moved and (is_roboflow_path or leads_to_original(exact, file)) else exact


def _endings(path: PurePosixPath, base: Path, fewest_names: int = 1) -> Iterator[Path]:
    """Yield a path's endings, longest first. `valid/images` does not give `images`, which loses the split."""
    for start in range(1, len(path.parts) - fewest_names + 1):
        if split_named(path.parts[start:]) == split_named(path.parts[-2:]) or start < len(path.parts) - 1:
            yield base.joinpath(*path.parts[start:])


def _is_in_folder_of(path: Path, file: Path) -> bool:
    """Return whether a path is in or below the folder of `file`."""
    return is_within(path, file.parent)


def leads_to_original(path: Path, file: Path) -> bool:
    """Return whether `file` is in a copy of a set, and its `path` leads back to the original."""
    if _is_in_folder_of(path, file):
        return False
    same_named = (folder / file.name for folder in Path(os.path.abspath(path)).parents)
    original = next(filter(os.path.isfile, same_named), None)
    return (
        original is not None and not os.path.samefile(original, file) and have_same_contents(original, file)
    )
