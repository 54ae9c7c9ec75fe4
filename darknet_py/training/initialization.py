"""`darknet init`: from a set of labelled pictures and a model to a folder that is ready to train."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..datasets import Dataset, Settings, read_dataset
from ..datasets.manifest import EarlierSplit
from ..errors import Size
from ..export.weights import new_header
from ..importers.trained import check_anchors
from .known_classes import class_map, names_of_model
from .project import Project
from .recipe import fitted_cfg
from .start import describe_trainable
from .transfer import rebuilt, stored_model, transplant, with_stored_classes

log = logging.getLogger(__name__)


class Initialized(NamedTuple):
    project: Project
    dataset: Dataset
    layers: int  # that have weights
    kept_layers: int
    known_classes: list[str]  # whose rows in the heads are kept


def initialize(
    dataset: Path,
    cfg: str,
    weights: str | None,
    outdir: Path,
    *,
    size: Size | None = None,
    batch: int = 8,
    steps: int | None = None,
    names: Path | None = None,
    weights_names: Path | None = None,
    new_heads: bool = False,
    format: str | None = None,
    match_by: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    advance: Callable[[], object] = lambda: None,
) -> Initialized:
    """The keywords are the command's flags. `advance` hears of each picture that is checked."""
    project = Project(outdir, overwrite)
    earlier = project.earlier
    if seed is None:
        seed = earlier.seed or 0
    earlier_split = EarlierSplit(earlier.placed if earlier.seed in (None, seed) else ())

    model, source = describe_trainable(cfg, weights, size=size)
    if not new_heads:
        check_anchors(model)
    stored = stored_model(with_stored_classes(model, source), source)
    known = names_of_model(model, stored.classes, weights_names) if stored.classes else None
    checked = read_dataset(dataset, Settings(names, format, match_by, seed, earlier_split, outdir), advance)
    _warn_of_trained_pictures(checked, EarlierSplit(earlier.placed))

    classes = class_map(checked.names, known, stored.classes) if stored.classes and not new_heads else None
    train = checked.splits["train"]
    cfg_text = fitted_cfg(model, train, len(checked.names), batch, steps, keeps_heads=classes is not None)
    start = rebuilt(model, cfg_text)
    kept = transplant(stored.without_heads() if classes is None else stored, start, seed, classes)
    project.write(checked, cfg_text, replace(start, header=new_header(start)), seed)
    known_classes = [name for name, old in zip(checked.names, classes or (), strict=False) if old is not None]
    return Initialized(
        project, checked, sum(bool(layer.specs) for layer in start.layers), len(kept), known_classes
    )


def _warn_of_trained_pictures(dataset: Dataset, earlier: EarlierSplit) -> None:
    """The set's own split, or another seed, may keep back what an earlier run has learned."""
    train = {each.picture for each in dataset.splits["train"]}
    kept_back = [each for each in dataset.splits["valid"] if each.picture not in train]
    if moved := [each.picture for each in kept_back if earlier.was_trained_on(each.picture)]:
        log.warning(
            "%d pictures have moved from train to valid, such as %s; that flatters a model that saw them",
            len(moved),
            moved[0],
        )
