"""The pictures that a set's lists and declared folders hold."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from ..addresses import public_name
from ..errors import DarknetError
from ..formats.files import read_text
from ..formats.lists import MAX_LIST_BYTES, split_lines, unquoted
from .account import PICTURES, UsageRecord
from .declarations import leads_to_original
from .inventory import Inventory
from .layout import is_picture, split_named, written_path
from .matching import Matcher
from .survey import Reference

Members = dict[Path, Path]  # each picture of a split, and the list or folder that puts it there

_LIST = re.compile(r"(autosplit_)?(trainval|train|val|valid|validation|test)\d*\.(txt|list)", re.IGNORECASE)
_OTHER_TASKS = "Action", "Layout", "Segmentation"  # VOC's lists for those have the same names


def find_lists(files: Iterable[Path]) -> dict[str, list[Path]]:
    """Return the list files, by the split that their names give."""
    lists = defaultdict(list)
    for file in files:
        if is_list_name(file) and file.parent.name not in _OTHER_TASKS and file.is_file():
            lists[str(split_named([file.stem]))].append(file)
    return dict(lists)


def is_list_name(file: Path) -> bool:
    return bool(_LIST.fullmatch(file.name))


def members_of(
    sources: Mapping[str, Sequence[Path]], inventory: Inventory, account: UsageRecord
) -> dict[str, Members]:
    """Return each split's pictures. Any that lie outside the inventory are added to it."""
    members: dict[str, Members] = {split: {} for split in sources}
    # Each entry that is not found at once, with its split, and its picture in a copied set's original.
    pending: list[tuple[str, Reference, Path | None]] = []
    is_in_original = cache(
        lambda folder, file: not inventory.contains(folder) and leads_to_original(folder / "_", file)
    )
    for split, paths in sources.items():
        for source in map(inventory.canonical_path, paths):
            if source.is_dir():
                members[split] |= dict.fromkeys(inventory.add_tree(source), source)
                continue
            for written in [PurePosixPath(source.name)] if is_picture(source) else _read_entries(source):
                picture = _find_exactly(written, source, inventory)
                if picture and not is_in_original(picture.parent, source):
                    inventory.add_folder(picture.parent)
                    members[split][picture] = source
                else:
                    pending.append((split, Reference(source, written, source.stem), picture))
    matches = _match_by_name([reference for _, reference, _ in pending], inventory)
    lost = {}
    for (split, (file, written, _), original), found in zip(pending, matches, strict=True):
        if len(found) > 1:
            raise DarknetError(
                f"{written} in {file} could be {found[0]} or {found[1]}; write its whole path there"
            )
        picture = found[0] if found else original
        if picture:
            inventory.add_folder(picture.parent)
            members[split][picture] = file
        else:
            lost[written] = file
    for written, file in lost.items():
        account.leave_out(PICTURES, written, "it is listed, but missing", f"{file}: cannot find {written}")
    return members


def _match_by_name(references: Sequence[Reference], inventory: Inventory) -> list[list[Path]]:
    if not references:
        return []
    matcher = Matcher(inventory)
    return matcher.match(references, matcher.survey(references, are_labels=False), usual_folder="jpegimages")


def _read_entries(file: Path) -> list[PurePosixPath]:
    lines = split_lines(read_text(file, MAX_LIST_BYTES, "surrogateescape"))
    return [written_path(public_name(unquoted(line))) for line in lines if line]


def _find_exactly(written: PurePosixPath, file: Path, inventory: Inventory) -> Path | None:
    """Find a listed path from the list's folder, from one above it, or from the working directory."""
    if not is_picture(written):
        return None
    bases = [file.parent]
    if len(written.parts) > 1:  # A bare name anywhere else may be another picture of that name.
        bases += [inventory.root, file.parent / "..", Path()]
        if not inventory.contains(file):  # The root is the folder of a file such as cfg/obj.data.
            bases.insert(-1, inventory.root / "..")
    return next(
        (inventory.canonical_path(base / written) for base in bases if os.path.isfile(base / written)), None
    )
