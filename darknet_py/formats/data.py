"""The .data file, which names a model's classes and its sets of pictures."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import DarknetError, near_miss, refuse_stream
from .files import PathLike, locate, read_text
from .lists import pictures_below, read_list, resolve, split_lines, unquoted

log = logging.getLogger(__name__)

MAX_DATA_BYTES = 1 << 20

_KEYS = (
    *("classes", "names", "labels", "train", "valid", "test", "difficult", "map"),
    *("backup", "results", "eval", "top", "leaves", "tag", "train_ids", "valid_ids"),
)
_COMMENT = re.compile(r"(^|\s)[#;].*")  # After a value, it needs a space, since a path may hold # or ;.


@dataclass(frozen=True)
class DataFile:
    path: Path
    values: dict[str, str]
    lines: dict[str, int]  # each key's line number

    def get(self, key: str, default: str | None = None) -> str | None:
        return self.values.get(key, default)

    def integer(self, key: str, default: int | None = None) -> int | None:
        if key not in self.values:
            return default
        match = re.fullmatch(r"(\d{1,9}),?([#;].*)?", self.values[key])
        if not match:
            raise DarknetError(f"{self.place(key)}: {key} must be a whole number, not '{self.values[key]}'")
        return int(match[1])

    def file(self, *keys: str) -> str:
        """Return the existing file that is named by the first of these keys that is present."""
        key = next((key for key in keys if key in self.values), None)
        if key is None:
            raise DarknetError(f"{self.path} has no '{keys[0]}' line; add one: {keys[0]} = FILE")
        refuse_stream(self.values[key])
        path = resolve(self.values[key], self.path)
        if not Path(path).exists():
            beside = self.path.parent / Path(path).name
            if os.path.isabs(path) and beside.exists():
                raise DarknetError(
                    f"{self.place(key)}: cannot find {path}, though there is {beside}\n"
                    "If the folder has moved, correct its paths, or run `darknet init` again with -overwrite."
                )
            raise DarknetError(
                f"{self.place(key)}: cannot find {self.values[key]}, "
                "either from the working directory or from this file's folder"
            )
        return path

    def pictures(self, *keys: str) -> list[str]:
        """Return the pictures in the list file, or below the folder, that `file` finds."""
        path = self.file(*keys)
        return pictures_below(path) if Path(path).is_dir() else read_list(path, self.path)

    def place(self, key: str) -> str:
        """Return a key's file and line, for a message."""
        return f"{self.path}:{self.lines[key]}"


def read_data(path: PathLike) -> DataFile:
    data = DataFile(path=locate(path), values={}, lines={})
    for number, line in enumerate(split_lines(read_text(data.path, MAX_DATA_BYTES)), 1):
        line = _COMMENT.sub("", line)
        if not line:
            continue
        key, equals, value = line.partition("=")
        if not equals:
            if line.startswith("["):
                raise DarknetError(f"{path}:{number}: this looks like a cfg, which goes after the .data file")
            raise DarknetError(f"{path}:{number}: expected key = value, not {line[:60]!r}")
        key = key.strip().lower()
        value = unquoted(value.rstrip(",").strip())
        if key not in _KEYS and (meant := near_miss(key, _KEYS)):
            log.warning("%s:%d: unknown key '%s'; did you mean '%s'?", path, number, key, meant)
        if value and key not in data.values:
            data.values[key] = value
            data.lines[key] = number
        elif value and value != data.values[key]:
            log.warning(
                "%s:%d: '%s' is repeated; the first, on line %d, wins", path, number, key, data.lines[key]
            )
    return data
