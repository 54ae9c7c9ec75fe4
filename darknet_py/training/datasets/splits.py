"""Which pictures to train on, and which to keep back."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...formats.files import read_text
from ...formats.lists import MAX_LIST_BYTES, split_lines, unquoted
from .annotations import Annotation, warn_of_many
from .folder import Folder

log = logging.getLogger(__name__)

Splits = dict[str, list[Path]]

_LIST = re.compile(r"(trainval|train|val|valid|validation|test)\d*\.(txt|list)", re.IGNORECASE)
_OTHER_TASKS = {"Action", "Layout", "Segmentation"}  # VOC's lists for those have the same names
_KEPT_BACK = 0.2


def split(folder: Folder, annotations: Sequence[Annotation], boxes: Mapping[Path, int], seed: int) -> Splits:
    """The set's own split, by its lists or else its folders' names. `boxes` counts each picture's."""
    for own in (_listed(folder), _named(folder, annotations)):
        parts = {name: [each for each in dict.fromkeys(part) if each in boxes] for name, part in own.items()}
        if splits := _roles({name: part for name, part in parts.items() if any(map(boxes.get, part))}):
            placed = {picture for part in splits.values() for picture in part}
            warn_of_many(
                "left out, being in no labelled split", [each for each in boxes if each not in placed]
            )
            warn_of_many("in both train and valid", sorted({*splits["train"]} & {*splits["valid"]}))
            return splits
    log.info("the set has no split of its own, so %.0f%% of it is kept back as `valid`", 100 * _KEPT_BACK)
    return _by_chance(boxes, seed)


def _listed(folder: Folder) -> Splits:
    splits: Splits = defaultdict(list)
    for file in folder.files:
        if _LIST.fullmatch(file.name) and file.parent.name not in _OTHER_TASKS:
            lines = filter(None, split_lines(read_text(file, MAX_LIST_BYTES, "surrogateescape")))
            found = {line: folder.find(unquoted(line), file) for line in lines}
            warn_of_many(
                f"listed in {file}, but not found", [Path(line) for line in found if not found[line]]
            )
            splits[str(folder.split_named_in(file))] += filter(None, found.values())
    return splits


def _named(folder: Folder, annotations: Sequence[Annotation]) -> Splits:
    splits: Splits = defaultdict(list)
    for picture, _, _, source in annotations:
        if name := (source and folder.split_named_in(source)) or folder.split_named_in(picture.parent):
            splits[name].append(picture)
    return splits


def _roles(parts: Splits) -> Splits | None:
    """A set that has `trainval` and `test`, as VOC does, means them to be used so."""
    for train, valid in (("trainval", "test"), ("train", "val"), ("train", "test")):
        if train in parts and valid in parts:
            third = {"test": parts["test"]} if valid == "val" and "test" in parts else {}
            log.info("the set's own split: `%s` to train on, and `%s` as `valid`", train, valid)
            return {"train": parts[train], "valid": parts[valid], **third}
    return None


def _by_chance(boxes: Mapping[Path, int], seed: int) -> Splits:
    """Pictures with objects and those without are divided apart, so that both splits get some objects."""
    rng, kept_back = np.random.default_rng(seed), set()
    for kind in ([each for each in boxes if boxes[each]], [each for each in boxes if not boxes[each]]):
        count = max(round(_KEPT_BACK * len(kind)), len(kind) > 1)
        kept_back |= {kind[at] for at in rng.permutation(len(kind))[:count]}
    train = [each for each in boxes if each not in kept_back]
    return {"train": train, "valid": sorted(kept_back) or train}
