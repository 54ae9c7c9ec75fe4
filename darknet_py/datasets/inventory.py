"""The files of a data set. Each has one canonical path, however the set's own files refer to it."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ..errors import DarknetError
from ..formats.files import wrap_os_errors
from ..formats.lists import label_folder
from .layout import LABEL_WORDS, Part, Words, fold_case, is_picture, part_named, picture_stem, words_of
from .manifest import written_by_init


class Inventory:
    """The files in and below a set's folder, and in any other folders that the set refers to."""

    def __init__(self, root: Path, outdir: Path | None = None) -> None:
        """What `init` has written is no part of a set: neither in `outdir`, nor in a folder below `root`."""
        self.root = root
        self.files: dict[Path, list[Path]] = {}  # by folder
        self._absolute_roots = Path(os.path.abspath(root)), Path(os.path.realpath(root))
        self.part_of = cache(self._part_of)
        self.words_of = cache(self._words_of)
        self._is_outdir = outdir is not None and os.path.realpath(outdir) == os.path.realpath(root)
        self.add_tree(root)

    def add_tree(self, top: Path) -> list[Path]:
        """Add a folder and those below it, and return their pictures."""
        pictures: list[Path] = []
        visited: set[str] = set()
        pending = [self.canonical_path(top)]
        while pending:
            folder = pending.pop()
            real = os.path.realpath(folder)
            if real not in visited:
                visited.add(real)
                pending += reversed(self._scan(folder))
                pictures += filter(is_picture, self.files[folder])
        return pictures

    def add_folder(self, folder: Path) -> None:
        folder = self.canonical_path(folder)
        if folder not in self.files and folder.is_dir():
            self._scan(folder)

    def add_label_folders(self) -> None:
        """Add the `labels` folders, which lie outside the root if that is `images` itself."""
        for folder in {picture.parent for picture in self.pictures()}:
            if labels := label_folder(Path(os.path.abspath(folder))):
                self.add_folder(labels)

    def _scan(self, folder: Path) -> list[Path]:
        """Note a folder's files, and return its folders. Links come last, so that real names are used."""
        with wrap_os_errors(folder), os.scandir(folder) as listing:
            entries = [each for each in listing if not each.name.startswith((".", "__MACOSX"))]
        if folder != self.root or self._is_outdir:
            outputs = written_by_init({each.name for each in entries})
            entries = [each for each in entries if each.name not in outputs]
        entries.sort(key=lambda each: (os.path.isdir(each) and each.is_symlink(), each.name))
        self.files[folder] = [folder / each.name for each in entries if _is_file_or_broken_link(each)]
        return [folder / each.name for each in entries if os.path.isdir(each) and os.access(each, os.R_OK)]

    def all_files(self) -> Iterator[Path]:
        for files in self.files.values():
            yield from files

    def files_ending_in(self, *suffixes: str) -> list[Path]:
        return [file for file in self.all_files() if file.name.lower().endswith(suffixes)]

    def pictures(self) -> list[Path]:
        return list(filter(is_picture, self.all_files()))

    def pictures_by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for picture in self.pictures():
            by_stem[picture_stem(picture)].append(picture)
        return dict(by_stem)

    def copies(self) -> dict[Path, Path]:
        """Map each copy of a picture to its original, as when JPEGImages has been copied to images."""
        same_named = defaultdict(list)
        for folder, files in self.files.items():
            part = self.part_of(folder)
            for picture in filter(is_picture, files):
                same_named[part, fold_case(picture.name)].append(picture)
        return {
            other: first
            for first, *others in same_named.values()
            for other in others
            if have_same_contents(first, other)
        }

    def canonical_path(self, path: Path) -> Path:
        """Return a path from the root as the user gave it, or else absolute. Links are kept if possible."""
        if path.is_relative_to(self.root) and ".." not in path.relative_to(self.root).parts:
            return path
        absolute = Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path
        absolute = Path(os.path.abspath(absolute))
        for root in self._absolute_roots:
            if absolute.is_relative_to(root):
                return self.root / absolute.relative_to(root)
        return absolute

    def contains(self, path: Path) -> bool:
        return self.canonical_path(path).is_relative_to(self.root)

    def names_below_root(self, path: Path) -> tuple[str, ...]:
        """Return a path's names from the root on, or all of its names if it lies elsewhere."""
        return path.relative_to(self.root).parts if path.is_relative_to(self.root) else path.parts

    def _words_of(self, folder: Path) -> Words:
        return words_of(self.names_below_root(folder))

    def _part_of(self, folder: Path) -> Part:
        """Return the same part for a folder of pictures and for the folder that has their labels."""
        return part_named(Path(os.path.abspath(folder)).parts)


def root_for(path: Path) -> Path:
    """Return the folder of the set that is meant by a folder, or by a file such as annotations/train.json."""
    if not os.path.exists(path):
        raise DarknetError(f"cannot find {path}; give the folder of labelled pictures")
    if path.is_dir():
        return path
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise DarknetError(f"{path} is an archive; unpack it, and give the folder")
    folder = path.parent
    while fold_case(Path(os.path.abspath(folder)).name) in LABEL_WORDS:
        folder = Path(os.path.normpath(folder / ".."))
    return folder


def is_within(path: Path, folder: Path) -> bool:
    """Return whether a path is in or below a folder. Links are not followed."""
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))


def have_same_contents(first: Path, second: Path) -> bool:
    if not (os.path.isfile(first) and os.path.isfile(second)):
        return False
    with wrap_os_errors(second):
        return filecmp.cmp(first, second, shallow=False)


def _is_file_or_broken_link(entry: os.DirEntry[str]) -> bool:
    """Pipes and devices are left out, since they could never be read to their end."""
    return os.path.isfile(entry) or not os.path.exists(entry)
