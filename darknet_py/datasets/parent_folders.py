"""What the folders above say of a folder that is only part of a set, such as images/val."""

import logging
import os
from pathlib import Path

from ..errors import DarknetError
from ..formats.lists import read_list
from .declarations import Declaration, find_declarations
from .inventory import is_within
from .layout import is_layout_name, is_picture
from .manifest import PICTURES, written_by_init

log = logging.getLogger(__name__)

_MOST_LEVELS = 3  # to look above a set's own folders for a declaration that leads into it


def parents_in_set(folder: Path) -> list[Path]:
    """Return the folders above that belong to the same set, by their names. The nearest comes first."""
    folder = Path(os.path.abspath(folder))
    parents = []
    while is_layout_name(folder.name) or _is_pictures_or_labels(folder.parent):
        folder = folder.parent
        parents.append(folder)
    return parents


def files_above(folder: Path, parent: Path) -> list[Path]:
    """List a parent's files. Those that `init` wrote describe only the pictures that it wrote."""
    try:
        names = {name for name in os.listdir(parent) if not name.startswith(".")}
    except OSError:
        return []
    if not is_within(folder, parent / PICTURES):
        names.difference_update(written_by_init(names))
    return [parent / name for name in sorted(names)]


def declarations_above(folder: Path) -> list[Declaration]:
    """Return the nearest declarations above a folder that lead into it, or that are of the same set."""
    in_set = parents_in_set(folder)
    for parent in Path(os.path.abspath(folder)).parents[: len(in_set) + _MOST_LEVELS]:
        files = files_above(folder, parent)
        found = find_declarations(files) if parent in in_set else _readable_declarations(files)
        covering = [each for each in found if _covers(each, folder)]
        if not covering and parent in in_set:
            # Another set's file leads elsewhere. A stock file leads nowhere, so it is the last choice.
            covering = [each for each in found if _has_pictures_in(each, parent)]
            covering = covering or [each for each in found if not each.sources]
        if covering:
            return covering
    return []


def _is_pictures_or_labels(folder: Path) -> bool:
    return folder.name.lower() in ("images", "jpegimages", "labels")


def _readable_declarations(files: list[Path]) -> list[Declaration]:
    """Read files that may have nothing to do with the set, so that a fault in them is no error."""
    found = []
    for file in files:
        try:
            found += find_declarations([file])
        except DarknetError as error:
            log.warning("%s is not used for the class names: %s", file, error)
    return found


def _covers(declaration: Declaration, folder: Path) -> bool:
    """Return whether any of the declared pictures are in the folder."""
    for source in _all_sources(declaration):
        if source.is_dir():
            if is_within(source, folder) or is_within(folder, source):
                return True
        elif any(is_within(picture, folder) for picture in _pictures_of(source, declaration)):
            return True
    return False


def _pictures_of(source: Path, declaration: Declaration) -> list[Path]:
    if is_picture(source):
        return [source]
    try:
        return [Path(picture) for picture in read_list(source, declaration.file)]
    except DarknetError:  # A file that is not a list declares no pictures.
        return []


def _has_pictures_in(declaration: Declaration, folder: Path) -> bool:
    return any(is_within(source, folder) for source in _all_sources(declaration))


def _all_sources(declaration: Declaration) -> list[Path]:
    return [source for sources in declaration.sources.values() for source in sources]
