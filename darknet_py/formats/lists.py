"""Class names and lists of pictures: files of one entry a line, folders and globs."""

import glob
import logging
import os
import re
from pathlib import Path

from ..errors import DarknetError
from .files import PathLike, locate, read_text, wrap_os_errors

log = logging.getLogger(__name__)

MAX_NAMES_BYTES = 16 << 20
MAX_LIST_BYTES = 512 << 20

_PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif"),
)
_LIST_SUFFIXES = (".txt", ".list", ".lst")
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts")
_LINE_END = re.compile(r"\r\n|\r|\n")  # str.splitlines would also split inside names


def is_picture_name(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(_PICTURE_SUFFIXES)


def is_video_name(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(_VIDEO_SUFFIXES)


def expand(path: str) -> list[str]:
    """The pictures meant by a folder, a list file or a glob. Any other path stands for itself."""
    if os.path.isdir(path):
        with wrap_os_errors(path):
            names = sorted(name for name in os.listdir(path) if not name.startswith("."))
        pictures = _pictures_among([os.path.join(path, name) for name in names])
        if not pictures:
            deeper = os.path.join(path, "**")
            log.warning("%s holds no pictures; for those in folders below it, give '%s'", path, deeper)
        return pictures
    if not os.path.exists(path) and "\0" not in path and re.search(r"[*?[]", path):
        return _pictures_among(sorted(glob.glob(os.path.expanduser(path), recursive=True))) or [path]
    return read_list(path) if path.lower().endswith(_LIST_SUFFIXES) else [path]


def _pictures_among(paths: list[str]) -> list[str]:
    return [path for path in paths if is_picture_name(path) and not os.path.isdir(path)]


def split_lines(text: str) -> list[str]:
    return [line.strip() for line in _LINE_END.split(text)]


def read_names(path: PathLike) -> list[str]:
    """The class names in a .names file. Blank lines at its end are dropped; others keep their place."""
    names = split_lines(read_text(locate(path), MAX_NAMES_BYTES))
    while names and not names[-1]:
        names.pop()
    if not names:
        raise DarknetError(f"{path} holds no class names; write one name a line")
    return names


def read_list(path: PathLike, *beside: PathLike) -> list[str]:
    """The paths in a list file, as `resolve` finds them from the list and the files in `beside`."""
    lines = split_lines(read_text(path, MAX_LIST_BYTES, "surrogateescape"))
    return [resolve(unquoted(line), path, *beside) for line in lines if line]


def unquoted(path: str) -> str:
    """A path without the quotes that "Copy as path", or dragging it to a terminal, puts round it."""
    return path[1:-1] if len(path) > 1 and path[0] == path[-1] and path[0] in "'\"" else path


def resolve(written: str, *referrers: PathLike) -> str:
    """The file meant by a path that is written in another file.

    Darknet looks only in the working directory, so that comes first. Then come the folder of each
    referring file and those above it, since `data/obj.data` usually says `data/obj.names`.
    """
    if os.path.exists(written):
        return written
    path = written.replace("\\", "/")
    if os.path.exists(path) or os.path.isabs(path):
        return path
    for referrer in referrers:
        folder = Path(referrer).parent
        # Each folder in the path may be one that the referrer is already inside.
        for base in (folder, *folder.absolute().parents[: path.count("/")]):
            if os.path.exists(base / path):
                return str(base / path)
    return str(locate(path))


def label_path(picture: PathLike) -> Path:
    """Where Darknet keeps a picture's labels: beside it, except in the VOC and COCO folder layouts."""
    path = re.sub(r"(^|/)JPEGImages/", r"\1labels/", Path(picture).as_posix(), count=1)
    path = re.sub(r"(^|/)images/((?:train|val)201[47]/)", r"\1labels/\2", path, count=1)
    return Path(path).with_suffix(".txt")
