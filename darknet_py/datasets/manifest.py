"""What `darknet init` has written to a folder, and where it put each picture.

With that record, a later `init` replaces only its own files, and moves no picture between train and valid.
"""

import json
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import DarknetError
from ..formats.files import wrap_os_errors, write_bytes
from ..formats.lists import is_picture_name, split_lines
from .digests import file_digest

MANIFEST = "init.json"
PICTURES = "pictures"
WEIGHTS = "start.weights"
NOTES_FILE = "dataset_notes.txt"
OUTPUTS = (
    "obj.data",
    "obj.cfg",
    "obj.names",
    WEIGHTS,
    "test.data",
    "train.txt",
    "valid.txt",
    "test.txt",
    NOTES_FILE,
)
CFG_HEADING = "# Fitted to a set of {} classes by `darknet init`, from:\n"

_FORMAT = 1
_OWN_NAME = re.compile(rf"{PICTURES}/[^/\\]+|{'|'.join(map(re.escape, OUTPUTS))}")


class SplitEntry(NamedTuple):
    """A picture, and the split that `init` put it in."""

    path: str  # with links resolved
    digest: str  # empty if the picture had gone before it could be read
    split: str


class EarlierSplit:
    """An earlier `init`'s split. A picture is recognised by its path, its name and bytes, or its bytes."""

    def __init__(self, placed: Iterable[SplitEntry] = ()) -> None:
        self._splits: dict[object, str] = {}
        for path, digest, split in placed:
            for key in _keys(path, digest) if digest else _name_keys(path):
                if self._splits.get(key) != "train":  # A copy of a training picture is not held out.
                    self._splits[key] = split

    def split_of(self, picture: Path, digest: str) -> str | None:
        path = os.path.realpath(picture)
        return next(filter(None, map(self._splits.get, _keys(path, digest) + _name_keys(path))), None)

    def was_trained_on(self, picture: Path) -> bool:
        return self._splits.get(os.path.realpath(picture)) == "train"


def _keys(path: str, digest: str) -> list[object]:
    return [path, (os.path.basename(path), digest), digest]


def _name_keys(path: str) -> list[object]:
    """Return the keys for a picture whose bytes are not known: the ends of its path, longest first."""
    names = Path(path).parts
    return [names[start:] for start in range(len(names))]


@dataclass
class Manifest:
    # Each file's digest, by its path from the folder. A file whose bytes have changed belongs to the user.
    files: dict[str, str | None] = field(default_factory=dict)
    # This includes the pictures that have left the set, since they may return.
    placed: list[SplitEntry] = field(default_factory=list)
    seed: int | None = None

    def owns(self, folder: Path, name: str) -> bool:
        path = folder / name
        if name not in self.files:
            return False
        if path.is_symlink():
            return is_picture_name(path)
        return path.is_file() and (self.files[name] is None or self.files[name] == file_digest(path))

    def save(self, folder: Path) -> None:
        record = {"format": _FORMAT, "seed": self.seed, "files": self.files, "pictures": self.placed}
        write_bytes(folder / MANIFEST, json.dumps(record).encode())


def read_manifest(folder: Path) -> Manifest | None:
    """Return a folder's manifest, or None if `init` has not written to the folder."""
    path = folder / MANIFEST
    if not os.path.lexists(path):
        return _rebuild_manifest(folder)
    try:
        with wrap_os_errors(path):
            record = json.loads(path.read_bytes())
        if record["format"] != _FORMAT or not all(map(_OWN_NAME.fullmatch, record["files"])):
            raise ValueError
        placed = [SplitEntry(*map(str, each)) for each in record["pictures"]]
        return Manifest(files=dict(record["files"]), placed=placed, seed=record["seed"])
    except (ValueError, KeyError, TypeError):
        raise DarknetError(
            f"{path} is not a record that this `init` can read; choose another -outdir"
        ) from None


def _rebuild_manifest(folder: Path) -> Manifest | None:
    """Rebuild a missing manifest. The lists give the split, and only the links are surely from `init`."""
    cfg = folder / "obj.cfg"
    with wrap_os_errors(cfg):
        if not (cfg.is_file() and cfg.read_bytes().startswith(CFG_HEADING.partition("{")[0].encode())):
            return None
    manifest = Manifest(dict.fromkeys(name for name in OUTPUTS if name != NOTES_FILE))
    if _has_been_trained(folder / WEIGHTS):
        del manifest.files[WEIGHTS]
    for split in ("train", "valid", "test"):
        file = folder / f"{split}.txt"
        with wrap_os_errors(file):
            lines = split_lines(file.read_text("utf-8", "surrogateescape")) if file.is_file() else []
        for listed in lines:
            picture = folder / PICTURES / os.path.basename(listed)
            if picture.is_file():
                manifest.placed.append(SplitEntry(os.path.realpath(picture), file_digest(picture), split))
            elif picture.is_symlink():
                manifest.placed.append(SplitEntry(os.path.realpath(picture), "", split))
    for link in (folder / PICTURES).glob("*"):
        label = link.with_suffix(".txt")
        if link.is_symlink() and label.is_file():
            manifest.files |= dict.fromkeys([f"{PICTURES}/{link.name}", f"{PICTURES}/{label.name}"])
    return manifest


def _has_been_trained(weights: Path) -> bool:
    """Return whether the weights have seen pictures. That count follows the three version numbers."""
    if not weights.is_file():
        return False
    with wrap_os_errors(weights), open(weights, "rb") as file:
        return any(file.read(20)[12:])


def written_by_init(names: Collection[str]) -> Collection[str]:
    """Return the names in a folder that `init` wrote, or that training and its report wrote after it."""
    if (MANIFEST in names and PICTURES in names) or ("obj.cfg" in names and WEIGHTS in names):
        return {*OUTPUTS, MANIFEST, PICTURES, "backup", "report"}
    return ()
