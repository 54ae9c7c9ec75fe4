"""The pictures that a classifier is scored on, in a folder that has a subfolder for each class."""

import logging
from collections import defaultdict
from pathlib import Path

from ..errors import DarknetError
from .inventory import Inventory
from .layout import no_split_error, split_named, words_in

log = logging.getLogger(__name__)

_LAYOUT = "put each class's pictures in a subfolder that has the class's name"


def read_class_folders(root: Path, split: str | None = None) -> dict[Path, str]:
    """Return each picture's class, from ROOT/CLASS/..., or from ROOT/val/CLASS/... if the set has splits."""
    if not root.is_dir():
        raise DarknetError(f"{root} is not a classifier's set; give a .data file or a folder, and {_LAYOUT}")
    pictures = Inventory(root).pictures()
    folder = _split_folder(root, pictures, split)
    classes = {}
    unlabelled = []
    for picture in pictures:
        if picture.parent == folder:
            unlabelled.append(picture)
        elif picture.is_relative_to(folder):
            classes[picture] = picture.relative_to(folder).parts[0]
    if not classes:
        raise DarknetError(f"there are no pictures in subfolders of {folder}; {_LAYOUT}")
    if unlabelled:
        log.warning(
            "pictures in no class's folder, so not scored: %d, such as %s", len(unlabelled), unlabelled[0]
        )
    if folder == root:
        log.info("%s declares no validation split, so all its %d pictures are scored", root, len(classes))
    else:
        log.info("scoring the %d pictures in %s", len(classes), folder)
    return classes


def _split_folder(root: Path, pictures: list[Path], chosen: str | None) -> Path:
    """Return the folder of the chosen or validation split, or the root if its subfolders are the classes."""
    # A class may be called `train` too. Its folder has pictures, where a split's folder has only subfolders.
    with_pictures = {picture.parent for picture in pictures}
    tops = {root / picture.relative_to(root).parts[0] for picture in pictures if picture.parent != root}
    splits = defaultdict(list)
    for top in sorted(tops - with_pictures):
        split = split_named([top.name])
        is_one_word = len([word for word in words_in(top.name) if word.isalpha()]) == 1
        if split and is_one_word:
            splits[split].append(top)
    if chosen:
        if chosen not in splits:
            raise no_split_error(root, chosen, splits)
        folders = splits[chosen]
    elif not splits or (splits.keys() == {"train"} and len(tops) > 1):
        return root
    else:
        folders = splits.get("val") or splits.get("test") or [top for each in splits.values() for top in each]
    if len(folders) > 1:
        raise DarknetError(
            f"either {folders[0]} or {folders[1]} could be the split to score; give one of them"
        )
    return folders[0]
