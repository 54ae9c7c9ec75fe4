"""`init`: from a set of labelled pictures and a model to a folder that is ready to train."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from ..datasets import Dataset, DatasetOptions, read_dataset
from ..datasets.account import USED
from ..datasets.annotations import FORMATS
from ..datasets.manifest import EarlierSplit, Manifest
from ..datasets.pairing import MATCH_BY
from ..errors import (
    DarknetError,
    Size,
    checked_call,
    checked_callback,
    checked_choice,
    checked_size,
    checked_switch,
    checked_whole,
)
from ..export.weights import new_header
from ..formats.files import PathLike, checked_path, protecting_inputs, write_bytes
from ..formats.pinning import pin_input, pin_path
from ..importers.names import Names
from ..importers.trained import check_anchors
from .heads import with_cfg
from .known_classes import match_classes, pretrained_names
from .pretrained import open_pretrained, with_pretrained_classes
from .project import Project
from .recipe import count_boxes, fit_cfg
from .start import describe_trainable
from .transfer import transfer_parameters

log = logging.getLogger(__name__)

_MAX_BATCH = 4096
_MAX_STEPS = 10**9
_MAX_NAMES_SHOWN = 8


@dataclass(frozen=True)
class SummaryRow:
    """What became of some of a data set's pictures, labels or boxes."""

    count: int
    kind: str  # "pictures", "labels" or "boxes"
    outcome: str  # "used", or how they were changed, or why they were left out
    example: str | None  # one of them, unless they were simply used


@dataclass(frozen=True)
class InitResult:
    """What `init` wrote and found. `data`, `cfg` and `weights` are the arguments for `train`."""

    data: Path
    cfg: Path
    weights: Path
    names: Path
    train_list: Path  # lists the training pictures, which `quantize` can calibrate on
    valid_list: Path
    test_data: Path | None  # a .data file for `evaluate`, if the set has a test split
    notes: Path  # names everything that was left out or changed
    class_names: list[str]
    picture_counts: dict[str, int]  # by split: "train", "valid" and perhaps "test"
    box_counts: dict[str, list[int]]  # by split, and then by class
    summary: list[SummaryRow]
    layers: int  # how many layers have weights
    kept_layers: int  # how many of those start from the weights that were given
    known_classes: list[str]  # the classes that those weights already knew


@dataclass(frozen=True)
class InitSettings:
    """The docstring of `init` explains each of these."""

    outdir: Path
    size: Size | None
    batch: int
    steps: int | None
    names: Path | None
    weights_names: Path | list[str] | None
    new_heads: bool
    format: str | None
    match_by: str | None
    seed: int | None
    overwrite: bool


@checked_call
def init(
    dataset: PathLike,
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    outdir: PathLike,
    size: Size | None = None,
    batch: int = 8,
    steps: int | None = None,
    names: Names | None = None,
    weights_names: Names | None = None,
    new_heads: bool = False,
    format: str | None = None,
    match_by: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> InitResult:
    """Prepare to train the detector in `cfg` on a set of labelled pictures, as `darknet init` does.

    dataset        a folder, or a data.yaml, a .data file, a list, or a file of COCO's or CVAT's labels
    weights        the cfg's own or a backbone for it; without them, training starts from nothing
    outdir         the folder that gets the files; the data set is left as it is
    size           (width, height), in place of the cfg's
    batch          pictures in each iteration
    steps          iterations; by default ten epochs, and at least 400
    names          the set's class names: a list, or a file with one name on each line
    weights_names  the names of the classes that `weights` know, in either form
    new_heads      start the heads afresh, with anchors from the set, even for known classes
    format         use only the labels in this format: "darknet", "voc", "coco", "labelme" or "cvat"
    match_by       find a label's picture by the label's own name ("stem") or the one in it ("filename")
    seed           for the split and the new layers; by default 0, or that of the last `init` in `outdir`
    overwrite      replace the files of an earlier `init`
    on_progress    is called after each picture is checked, with the number of pictures so far

    Paths keep the meaning that they have when the call begins, and the result's paths are absolute.
    """
    dataset = pin_path(dataset)
    cfg = pin_input(cfg)
    if weights is not None:
        weights = pin_input(weights)
    report_progress = checked_callback("on_progress", on_progress)
    with _as_names_file(_checked_names("names", names)) as names_file:
        settings = InitSettings(
            outdir=pin_path(outdir),
            size=checked_size(size),
            batch=checked_whole("batch", batch, 2, _MAX_BATCH),
            steps=None if steps is None else checked_whole("steps", steps, 1, _MAX_STEPS),
            names=names_file,
            weights_names=_checked_names("weights_names", weights_names),
            new_heads=checked_switch("new_heads", new_heads),
            format=None if format is None else checked_choice("format", format, FORMATS),
            match_by=None if match_by is None else checked_choice("match_by", match_by, MATCH_BY),
            seed=None if seed is None else checked_whole("seed", seed, 0),
            overwrite=checked_switch("overwrite", overwrite),
        )
        return create_project(dataset, cfg, weights, settings, report_progress)


def create_project(
    dataset: PathLike,
    cfg: PathLike,
    weights: PathLike | None,
    settings: InitSettings,
    report_progress: Callable[[int], object],
) -> InitResult:
    """Do the work of `init`. The paths are used as they are given, in messages and in the result too."""
    dataset = checked_path(dataset)
    with protecting_inputs(dataset, cfg, weights):
        project = Project(checked_path(settings.outdir), settings.overwrite)
        seed = settings.seed
        if seed is None:
            seed = project.earlier.seed or 0
        model, source = describe_trainable(cfg, weights, size=settings.size)
        if not settings.new_heads:
            check_anchors(model)
        pretrained = open_pretrained(with_pretrained_classes(model, source), source)
        old_names = None
        if pretrained.classes:
            old_names = pretrained_names(model, pretrained.classes, settings.weights_names)

        options = DatasetOptions(
            names=settings.names,
            format=settings.format,
            match_by=settings.match_by,
            seed=seed,
            earlier=_split_to_keep(project.earlier, seed),
            outdir=settings.outdir,
        )
        pictures_checked = count(1)
        labelled = read_dataset(dataset, options, lambda: report_progress(next(pictures_checked)))
        _warn_of_trained_pictures(labelled, EarlierSplit(project.earlier.placed))

        class_map = None
        if pretrained.classes and not settings.new_heads:
            class_map = match_classes(labelled.names, old_names, pretrained.classes)
        keeps_heads = class_map is not None
        if not keeps_heads:
            pretrained = pretrained.without_heads()
        cfg_text = fit_cfg(
            model, labelled.splits["train"], len(labelled.names), settings.batch, settings.steps, keeps_heads
        )
        start = with_cfg(model, cfg_text)
        kept_layers = transfer_parameters(pretrained, start, seed, class_map)
        project.write(labelled, cfg_text, replace(start, header=new_header(start)), seed)

    result = InitResult(
        data=project.data,
        cfg=project.cfg,
        weights=project.weights,
        names=project.names,
        train_list=project.picture_list("train"),
        valid_list=project.picture_list("valid"),
        test_data=project.test_data if "test" in labelled.splits else None,
        notes=project.notes,
        class_names=labelled.names,
        picture_counts={split: len(part) for split, part in labelled.splits.items()},
        box_counts={
            split: count_boxes(part, len(labelled.names)).tolist() for split, part in labelled.splits.items()
        },
        summary=_summarize(labelled),
        layers=len([layer for layer in start.layers if layer.specs]),
        kept_layers=len(kept_layers),
        known_classes=[labelled.names[new] for new, old in enumerate(class_map or ()) if old is not None],
    )
    _warn_of_absent_classes(result)
    if not kept_layers and settings.steps is None:
        log.warning("from nothing, a network needs many thousands of iterations; give WEIGHTS, or -steps")
    return result


def abbreviate(names: list[str]) -> str:
    """Join the first few names, and count the rest."""
    shown = ", ".join(names[:_MAX_NAMES_SHOWN])
    if len(names) <= _MAX_NAMES_SHOWN:
        return shown
    return f"{shown} and {len(names) - _MAX_NAMES_SHOWN} more"


def _checked_names(keyword: str, names: object) -> Path | list[str] | None:
    """Return the absolute path of a file of names, or else the checked list of names."""
    if names is None:
        return None
    if isinstance(names, str | os.PathLike):
        return pin_input(names)
    expected = f"{keyword} must be a file's path or a list of class names"
    items = names
    if isinstance(names, Mapping):  # Other detectors keep their names by class number.
        items = [names.get(number) for number in range(len(names))]
    listed = list(items) if isinstance(items, Iterable) and not isinstance(items, bytes | Set) else []
    if not listed:
        raise DarknetError(f"{expected}, not {names!r:.60}")
    for name in listed:
        if not isinstance(name, str) or not name.strip() or re.search(r"[\0\r\n]", name):
            raise DarknetError(f"{expected}, each one line of text, but it holds {name!r:.60}")
    return [name.strip() for name in listed]


@contextmanager
def _as_names_file(names: Path | list[str] | None) -> Iterator[Path | None]:
    """Put a list of names in a temporary file, since a set's reader takes its names only from files."""
    if not isinstance(names, list):
        yield names
        return
    with TemporaryDirectory() as folder:
        file = Path(folder, "given.names")
        write_bytes(file, "\n".join(names).encode(errors="replace"))
        yield file


def _split_to_keep(earlier: Manifest, seed: int) -> EarlierSplit:
    """Pictures stay in the splits that the last `init` gave them, unless the seed has changed."""
    return EarlierSplit(earlier.placed if earlier.seed in (None, seed) else ())


def _summarize(dataset: Dataset) -> list[SummaryRow]:
    return [
        SummaryRow(
            count=len(items), kind=kind, outcome=outcome, example=None if outcome == USED else items[0]
        )
        for kind, outcome, items in dataset.account.rows()
    ]


def _warn_of_trained_pictures(dataset: Dataset, earlier: EarlierSplit) -> None:
    """The set's own split, or another seed, may validate on pictures that an earlier run has learned."""
    train = {example.picture for example in dataset.splits["train"]}
    held_out = [example.picture for example in dataset.splits["valid"] if example.picture not in train]
    moved = [picture for picture in held_out if earlier.was_trained_on(picture)]
    if moved:
        log.warning(
            "%d pictures have moved from train to valid, such as %s; that flatters a model that saw them",
            len(moved),
            moved[0],
        )


def _warn_of_absent_classes(result: InitResult) -> None:
    for split, consequence in (("train", "cannot be learned"), ("valid", "score 0 in mAP")):
        counts = zip(result.class_names, result.box_counts[split], strict=True)
        absent = [name for name, boxes in counts if not boxes]
        if absent:
            log.warning("classes with no box in %s, which %s: %s", split, consequence, abbreviate(absent))
