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

MANIFEST, PICTURES, WEIGHTS, NOTES = "init.json", "pictures", "start.weights", "dataset_notes.txt"
OUTPUTS = (
    "obj.data",
    "obj.cfg",
    "obj.names",
    WEIGHTS,
    "test.data",
    "train.txt",
    "valid.txt",
    "test.txt",
    NOTES,
)
CFG_HEADING = "# Fitted to a set of {} classes by `darknet init`, from:\n"

_FORMAT = 1
_OWN_NAME = re.compile(rf"{PICTURES}/[^/\\]+|{'|'.join(map(re.escape, OUTPUTS))}")


class Placed(NamedTuple):
    path: str  # the picture's real one
    digest: str  # empty if the picture had gone before it could be read
    split: str


class EarlierSplit:
    """A picture is known again by its path, or after a move by its name and bytes, or else by its bytes."""

    def __init__(self, placed: Iterable[Placed] = ()) -> None:
        self._splits: dict[object, str] = {}
        for path, digest, split in placed:
            for key in _keys(path, digest) if digest else _name_keys(path):
                if self._splits.get(key) != "train":  # a copy of what was trained on is not kept back
                    self._splits[key] = split

    def split_of(self, picture: Path, digest: str) -> str | None:
        path = os.path.realpath(picture)
        return next(filter(None, map(self._splits.get, _keys(path, digest) + _name_keys(path))), None)

    def was_trained_on(self, picture: Path) -> bool:
        return self._splits.get(os.path.realpath(picture)) == "train"


def _keys(path: str, digest: str) -> list[object]:
    return [path, (os.path.basename(path), digest), digest]


def _name_keys(path: str) -> list[object]:
    """For a picture whose bytes are not known: the ends of its path, the longest first."""
    names = Path(path).parts
    return [names[start:] for start in range(len(names))]


@dataclass
class Manifest:
    # By path from the folder. A file with a digest is no longer init's once its bytes differ.
    files: dict[str, str | None] = field(default_factory=dict)
    placed: list[Placed] = field(default_factory=list)  # with those that have left the set, which may return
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
    """None if `init` has not written to the folder."""
    if not os.path.lexists(path := folder / MANIFEST):
        return _reconstructed(folder)
    try:
        with wrap_os_errors(path):
            record = json.loads(path.read_bytes())
        if record["format"] != _FORMAT or not all(map(_OWN_NAME.fullmatch, record["files"])):
            raise ValueError
        return Manifest(
            dict(record["files"]), [Placed(*map(str, each)) for each in record["pictures"]], record["seed"]
        )
    except (ValueError, KeyError, TypeError):
        raise DarknetError(
            f"{path} is not a record that this `init` can read; choose another -outdir"
        ) from None


def _reconstructed(folder: Path) -> Manifest | None:
    """For a folder with no manifest. Its lists give the split, and only its links are surely init's."""
    cfg = folder / "obj.cfg"
    with wrap_os_errors(cfg):
        if not (cfg.is_file() and cfg.read_bytes().startswith(CFG_HEADING.partition("{")[0].encode())):
            return None
    manifest = Manifest(dict.fromkeys(name for name in OUTPUTS if name != NOTES))
    if _has_been_trained(folder / WEIGHTS):
        del manifest.files[WEIGHTS]
    for split in ("train", "valid", "test"):
        with wrap_os_errors(file := folder / f"{split}.txt"):
            lines = split_lines(file.read_text("utf-8", "surrogateescape")) if file.is_file() else []
        for listed in lines:
            if (picture := folder / PICTURES / os.path.basename(listed)).is_file():
                manifest.placed.append(Placed(os.path.realpath(picture), file_digest(picture), split))
            elif picture.is_symlink():
                manifest.placed.append(Placed(os.path.realpath(picture), "", split))
    for link in (folder / PICTURES).glob("*"):
        if link.is_symlink() and (label := link.with_suffix(".txt")).is_file():
            manifest.files |= dict.fromkeys([f"{PICTURES}/{link.name}", f"{PICTURES}/{label.name}"])
    return manifest


def _has_been_trained(weights: Path) -> bool:
    """Those that `init` writes have seen no pictures. The count follows the three numbers of the version."""
    if not weights.is_file():
        return False
    with wrap_os_errors(weights), open(weights, "rb") as file:
        return any(file.read(20)[12:])


def written_by_init(names: Collection[str]) -> Collection[str]:
    """Those of a folder's entries that `init` wrote, or that training and its report wrote after it."""
    if (MANIFEST in names and PICTURES in names) or ("obj.cfg" in names and WEIGHTS in names):
        return {*OUTPUTS, MANIFEST, PICTURES, "backup", "report"}
    return ()
