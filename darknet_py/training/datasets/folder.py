"""The files of a data set, and which picture a label or a list means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

from ...errors import DarknetError
from ...formats.lists import is_picture_name

_SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test)(ing|id|idation)?(?![a-z])")
_INIT_WROTE = {"obj.cfg", "start.weights"}


class Folder:
    def __init__(self, path: str) -> None:
        """A file, such as data.yaml or annotations/train.json, stands for the set that it describes."""
        self.named = root = Path(path)
        if not root.exists():
            raise DarknetError(f"cannot find {path}; give the folder of labelled pictures")
        if root.suffix.lower() in (".zip", ".tar", ".gz", ".tgz") and root.is_file():
            raise DarknetError(f"{path} is an archive; unpack it, and give the folder")
        if root.is_file():
            root = root.parent.parent if root.parent.name.lower() == "annotations" else root.parent
        self.root = root
        self.files = sorted(_walk(root), key=lambda file: (len(file.parts), file))  # the shallowest first
        self.pictures = sorted(filter(is_picture_name, self.files))
        self._by_stem = defaultdict(list)
        for picture in self.pictures:
            self._by_stem[picture.stem.casefold()].append(picture)

    def ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    def find(self, written: str, referrer: Path) -> Path | None:
        """The picture with this name or stem. Paths seldom survive a move, so they only break ties."""
        name = PurePath(written.strip().replace("\\", "/"))
        found = self._by_stem.get((name.stem if is_picture_name(name) else name.name).casefold(), [])
        if len(found) < 2:
            return found[0] if found else None
        hints = {*name.parts, *referrer.parent.parts, "images", "JPEGImages"}
        split = self.split_named_in(referrer)

        def likeness(picture: Path) -> tuple[bool, int, bool, int]:
            is_meant = picture.parts[-len(name.parts) :] == name.parts and len(name.parts) > 1
            shared = len(hints.intersection(picture.parts))
            return is_meant, shared, self.split_named_in(picture.parent) == split, -len(picture.parts)

        return max(found, key=likeness)

    def split_named_in(self, path: Path) -> str | None:
        """train, val, test or trainval, if a part of the path below the root says so."""
        named = _SPLIT.findall(os.path.relpath(path, self.root).lower())
        return named[-1][0] if named else None


def _walk(root: Path) -> Iterator[Path]:
    """Without hidden files, or the folders that `init` itself has written."""
    visited: set[str] = set()
    for folder, below, names in os.walk(root, followlinks=True):
        below[:] = sorted(name for name in below if not name.startswith((".", "__MACOSX")))
        if (real := os.path.realpath(folder)) in visited or (visited and _INIT_WROTE.issubset(names)):
            below.clear()
        else:
            visited.add(real)
            yield from (Path(folder, name) for name in names if not name.startswith("."))
