from typing import TYPE_CHECKING

import click

from ..errors import Size
from ..formats.files import spare
from . import declare
from .arguments import Files
from .console import aligned, log, progress, shell_line

if TYPE_CHECKING:
    from ..training.datasets import Dataset


@declare.command("DATASET CFG [WEIGHTS]")
@declare.option("-outdir DIR", declare.PATH, "Where the files go.", required=True)
@declare.size_option
@declare.option("-batch N", click.IntRange(1, 4096), "Pictures in each iteration.", default=8)
@declare.option("-steps N", click.IntRange(1, 10**9), "Iterations. Default: 10 epochs, and at least 400.")
@declare.names_option
@declare.option("-seed N", click.IntRange(min=0), "For the split and the new layers.", default=0)
@declare.flag("-overwrite", "Replace the files of an earlier `init`.")
def command(
    files: Files,
    outdir: str,
    size: Size | None,
    batch: int,
    steps: int | None,
    names: str | None,
    seed: int,
    overwrite: bool,
) -> None:
    """Prepare to train the detector in CFG on a folder of labelled pictures.

    DATASET has Darknet labels, beside the pictures or under labels/; or VOC XML; or COCO JSON. It is left
    as it is. WEIGHTS are CFG's own, or a backbone for it; without them, training starts from nothing.

    Examples:
      darknet init cells/ cfg/yolov4-tiny.cfg yolov4-tiny.weights -outdir run
      darknet init cells/ cfg/yolov4-tiny.cfg yolov4-tiny.weights -outdir run -batch 64 -steps 6000
    """
    from ..formats.lists import read_names
    from ..training.datasets import read_dataset
    from ..training.project import Project, transplanted
    from ..training.recipe import fitted_cfg
    from ..training.start import open_start

    if len(files) not in (2, 3) or files[0].lower().endswith(".cfg"):
        raise click.UsageError("give the folder of labelled pictures, then CFG, and WEIGHTS if there are any")
    spare(*files)
    folder, cfg, weights = files[0], files[1], files[2] if files[2:] else None
    project = Project(outdir, overwrite)
    model, loaded = open_start(cfg, weights, seed, size=size)
    with progress(None, " pictures", desc="checking", leave=False) as advance:
        dataset = read_dataset(folder, read_names(names) if names else None, seed, advance)
    cfg_text = fitted_cfg(model, dataset.splits["train"], len(dataset.names), batch, steps)
    start, kept = transplanted(model, loaded, cfg_text, seed)
    project.write(dataset, cfg_text, start)

    print(_counts(dataset))
    layers = sum(bool(layer.specs) for layer in start.layers)
    print(f"\n{project.weights} keeps the weights of {len(kept)} of the {layers} layers that have any.")
    if not kept and steps is None:
        log.warning("from nothing, a network needs many thousands of iterations; give WEIGHTS, or -steps")
    print(f"Next:\n  {shell_line('detector train', project.data, project.cfg, project.weights, '-map')}")


def _counts(dataset: "Dataset") -> str:
    """A table of each split's pictures and boxes. It warns of classes that training or mAP will not see."""
    import numpy as np

    counts = {
        split: np.bincount(
            np.concatenate([each.truths.class_id for each in part]), minlength=len(dataset.names)
        )
        for split, part in dataset.splits.items()
    }
    for split, outcome in (("train", "cannot be learned"), ("valid", "score 0 in mAP")):
        if absent := [name for name, boxes in zip(dataset.names, counts[split], strict=True) if not boxes]:
            log.warning("classes with no box in %s, which %s: %s", split, outcome, ", ".join(absent))
    rows = [(at, name, *(column[at] for column in counts.values())) for at, name in enumerate(dataset.names)]
    heading, pictures = ("", "class", *counts), ("", "(pictures)", *map(len, dataset.splits.values()))
    return aligned([heading, *rows, pictures], "><" + ">" * len(counts))
