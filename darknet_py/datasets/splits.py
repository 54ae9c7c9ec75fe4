"""Which pictures to train on, and which to hold out for validation."""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import DarknetError, Size
from .declarations import Declaration
from .examples import Example
from .layout import picture_stem
from .lists import Members
from .manifest import EarlierSplit

log = logging.getLogger(__name__)

_VALID_SHARE = 0.2
_BOX_TOLERANCE = 0.005  # Saving a box again may move it by this share of the picture.


def choose_splits(parts: Mapping[str, Members], with_boxes: Collection[Path]) -> dict[str, Members] | None:
    """Return train, valid and perhaps test, if the parts make a split. VOC trains on `trainval`."""
    labelled = {name for name, part in parts.items() if any(picture in with_boxes for picture in part)}
    for train, valid in (("trainval", "test"), ("train", "val"), ("train", "test")):
        if {train, valid} <= labelled and parts[train].keys() != parts[valid].keys():
            log.info("the set's own split: `%s` to train on, and `%s` as `valid`", train, valid)
            splits = {"train": parts[train], "valid": parts[valid]}
            if valid == "val" and "test" in labelled and parts["test"].keys() != parts["val"].keys():
                splits["test"] = parts["test"]
            return splits
    return None


def check_overlap(splits: Mapping[str, Members], is_declared: bool) -> None:
    """Warn of pictures in both splits. Overlapping lists in several folders are folds, and are refused."""
    both = [picture for picture in splits["valid"] if picture in splits["train"]]
    for picture in both:
        first = splits["train"][picture]
        second = splits["valid"][picture]
        if first.parent != second.parent and not is_declared:
            raise DarknetError(
                f"{first} trains on {picture}, and {second} keeps it back; "
                "give the file that is meant in place of the folder"
            )
    if both:
        log.warning(
            "%d pictures are in both train and valid, which flatters mAP; one is %s", len(both), both[0]
        )


def check_joined_sets(splits: Mapping[str, Sequence[Example]], declarations: Sequence[Declaration]) -> None:
    """Check sets that lie side by side. If they disagree about a picture, they are versions of one set."""
    first_seen: dict[tuple[str, str], tuple[Path, str, Example]] = {}
    for split, part in splits.items():
        for example in part:
            file = next((each.file for each in declarations if each.contains(example.picture)), None)
            if file is None:
                continue
            key = example.picture.name, example.digest
            other_file, other_split, other = first_seen.setdefault(key, (file, split, example))
            if file != other_file and not (split == other_split and _have_same_labels(example, other)):
                raise DarknetError(
                    f"{other.picture} and {example.picture} are one picture, with other labels or in another "
                    f"split; give {other_file} or {file} in place of the folder"
                )
    log.info("these sets are joined: %s", ", ".join(str(each.file) for each in declarations))


def _have_same_labels(first: Example, second: Example) -> bool:
    """Return whether each box of either example has an equal box in the other, in any order."""
    classes, boxes = first.truths
    other_classes, other_boxes = second.truths
    coincide = np.isclose(boxes[:, None], other_boxes, atol=_BOX_TOLERANCE).all(axis=2)
    same = coincide & (classes[:, None] == other_classes)
    return len(boxes) == len(other_boxes) and bool(same.any(axis=0).all() and same.any(axis=1).all())


def warn_of_copies(train: Sequence[Example], valid: Sequence[Example]) -> None:
    """Warn of validation pictures that are copies of training ones. They stay where the set has them."""
    trained_on = {each.digest: each.picture for each in train}
    in_train = {each.picture for each in train}
    if copies := [each for each in valid if each.digest in trained_on and each.picture not in in_train]:
        log.warning(
            "%d pictures in valid are copies of ones in train, which flatters mAP; %s is the same as %s",
            len(copies),
            copies[0].picture,
            trained_on[copies[0].digest],
        )


def split_at_random(
    examples: Sequence[Example], seed: int, earlier: EarlierSplit
) -> dict[str, list[Example]]:
    """Split at random. A picture's own name and bytes decide, so other pictures' changes do not move it."""
    log.info(
        "the set has no split of its own, so about %.0f%% of it is kept back as `valid`", 100 * _VALID_SHARE
    )
    numbers = {each.picture: _random_number(each, seed) for each in examples}
    earlier_sides = {each.picture: earlier.split_of(each.picture, each.digest) for each in examples}
    sides = {
        picture: earlier_sides[picture] or ("valid" if number < _VALID_SHARE else "train")
        for picture, number in numbers.items()
    }
    trained_on = {each.digest for each in examples if sides[each.picture] == "train"}
    for each in examples:
        if each.digest in trained_on and not earlier_sides[each.picture]:
            sides[each.picture] = "train"
    for copy, original in _converted_copies(examples):
        if earlier_sides[copy] and not earlier_sides[original]:
            sides[original] = sides[copy]
        elif not earlier_sides[copy]:
            sides[copy] = sides[original]
    with_boxes = sorted(
        (each.picture for each in examples if len(each.truths.boxes)), key=numbers.__getitem__
    )
    for side, in_order in (("valid", with_boxes), ("train", with_boxes[::-1])):  # Each side needs an object.
        if all(sides[picture] != side for picture in with_boxes):
            movable = [picture for picture in in_order if not earlier_sides[picture]]
            if side == "train" or (movable and len(with_boxes) > 1):
                sides[(movable or in_order)[0]] = side
    train = [each for each in examples if sides[each.picture] == "train"]
    valid = [each for each in examples if sides[each.picture] != "train"]
    if not any(len(each.truths.boxes) for each in valid):
        log.warning("no picture with a box can be kept back, so `valid` repeats `train`, which flatters mAP")
        return {"train": list(examples), "valid": list(examples)}
    return {"train": train, "valid": valid}


def _converted_copies(examples: Sequence[Example]) -> Iterator[tuple[Path, Path]]:
    """Yield each copy with its original. A converter may encode a picture again, keeping name and boxes."""
    originals: dict[tuple[str, Size], Example] = {}
    for example in examples:
        original = originals.setdefault((picture_stem(example.picture), example.size), example)
        boxes, others = (np.sort(each.truths.boxes, axis=0) for each in (example, original))
        if (
            example.digest != original.digest
            and boxes.size == others.size > 0
            and np.allclose(boxes, others, atol=_BOX_TOLERANCE)
        ):
            yield example.picture, original.picture


def _random_number(example: Example, seed: int) -> float:
    """Return a number from 0 to 1 that depends only on the seed and the picture."""
    key = f"{seed} {example.picture.name} {example.digest}".encode(errors="surrogateescape")
    return int.from_bytes(hashlib.sha256(key).digest()[:8], "big") / 2**64
