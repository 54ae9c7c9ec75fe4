"""The pictures that a .data file lists for a run, with their boxes."""

import logging
import os

from ..errors import DarknetError
from ..evaluation.ground_truth import read_truths
from ..formats.data import DataFile
from ..formats.labels import Truths
from ..formats.lists import label_path
from ..vision.boxes import corners

log = logging.getLogger(__name__)


def read_training_set(data: DataFile, classes: int) -> tuple[list[str], list[Truths]]:
    pictures = listed_pictures(data, "train")
    declared = data.integer("classes", classes)
    if declared != classes:
        log.warning("%s: classes=%s, but the cfg has %d", data.place("classes"), declared, classes)
    truths = read_truths(pictures, classes)
    faulty = [picture for picture, each in zip(pictures, truths, strict=True) if not _are_visible(each)]
    if faulty:
        log.warning(
            "label files with a box that covers none of its picture, which is left out: %d, such as %s",
            len(faulty),
            label_path(faulty[0]),
        )
    return pictures, truths


def listed_pictures(data: DataFile, key: str) -> list[str]:
    """A run goes on if a few of the pictures are missing, but not if most of them are."""
    pictures = data.pictures(key)
    if not pictures:
        raise DarknetError(f"{data.file(key)} lists no pictures")
    missing = [picture for picture in pictures if not os.path.exists(picture)]
    if 2 * len(missing) > len(pictures):
        raise DarknetError(
            f"{data.file(key)}: cannot find {len(missing)} of its {len(pictures)} pictures, such as "
            f"{missing[0]}\nIf they have moved, correct the list, or run `darknet init` with -overwrite."
        )
    return pictures


def _are_visible(truths: Truths) -> bool:
    edges = corners(truths.boxes).clip(0, 1)
    return bool((edges[:, :2] < edges[:, 2:]).all())
