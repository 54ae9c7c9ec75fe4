"""Making a long job's paths absolute when it starts, so that `os.chdir` cannot lead it to other files.

The library does this, since a callback or another thread may change the working directory. A command never
changes it, and keeps the paths as they were typed, because its messages show them.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..addresses import is_stream
from ..errors import DarknetError
from .data import DataFile, read_data
from .files import PathLike, checked_path, locate, wrap_os_errors
from .lists import resolve

_PATH_KEYS = ("train", "valid", "difficult", "names", "labels", "backup")  # those that training uses


def expand_home(path: PathLike) -> str:
    """Replace a leading ~ by the home folder, as a shell does."""
    checked_path(path)
    return os.path.expanduser(path)


def pin_path(path: PathLike) -> Path:
    """Return the absolute form of an argument. Its links and `..` stay, so it names the same file."""
    return Path(_absolute(expand_home(path)))


def pin_input(path: PathLike) -> Path:
    """Return the absolute form of an argument that may name a bundled file, such as cfg/yolov4.cfg."""
    return Path(_absolute(os.fspath(locate(expand_home(path)))))


def pin_pictures(pictures: Iterable[str]) -> list[str]:
    return [_absolute(picture) for picture in pictures]


@dataclass(frozen=True)
class PinnedDataFile(DataFile):
    """A .data file whose paths are absolute, and whose lists have been read."""

    lists: dict[str, list[str]]  # the pictures of each key

    def pictures(self, *keys: str) -> list[str]:
        key = next((key for key in keys if key in self.values), None)
        if key in self.lists:
            return self.lists[key]
        return super().pictures(*keys)


def pin_data_file(path: PathLike, list_keys: Iterable[str]) -> PinnedDataFile:
    """Read a .data file, and the lists of pictures that it names with `list_keys`."""
    data = read_data(pin_input(path))
    lists = {}
    for key in list_keys:
        with suppress(DarknetError):  # The fault is raised again if the list is asked for.
            lists[key] = pin_pictures(data.pictures(key))
    values = {"backup": "backup"} | data.values  # The default folder is a relative path too.
    for key in _PATH_KEYS:
        if key in values:
            values[key] = _absolute(resolve(values[key], data.path))
    return PinnedDataFile(path=data.path, values=values, lines=data.lines, lists=lists)


def _absolute(path: str) -> str:
    if os.path.isabs(path) or is_stream(path):
        return path
    with wrap_os_errors(path, "find"):  # The working directory may have been deleted.
        return Path(path).absolute().as_posix()
