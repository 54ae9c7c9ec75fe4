from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..formats.files import protect_inputs
from . import declare
from .arguments import Files
from .console import aligned, log, progress, shell_line

if TYPE_CHECKING:
    from ..datasets import Dataset
    from ..training.initialization import Initialized

_PATH = click.Path(readable=False, path_type=Path)
_MOST_NAMED = 8


@declare.command("DATASET CFG [WEIGHTS]")
@declare.option("-outdir DIR", _PATH, "Where the files go.", required=True)
@declare.size_option
@declare.option("-batch N", click.IntRange(2, 4096), "Pictures in each iteration.", default=8)
@declare.option("-steps N", click.IntRange(1, 10**9), "Iterations. Default: 10 epochs, and at least 400.")
@declare.option("-names FILE", _PATH, "The set's class names, one a line.")
@declare.option("-weights_names FILE", _PATH, "The names of the classes that WEIGHTS know.")
@declare.flag("-new_heads", "Start the heads afresh, with anchors from the set, even for known classes.")
@declare.option(
    "-format", ["darknet", "voc", "coco", "labelme", "cvat"], "Use only the labels in this format."
)
@declare.option(
    "-match_by", ["stem", "filename"], "Find a label's picture by the label's own name, or the one in it."
)
@declare.option(
    "-seed N", click.IntRange(min=0), "For the split and the new layers. Default: 0, or the last init's."
)
@declare.flag("-overwrite", "Replace the files of an earlier `init`.")
def command(files: Files, outdir: Path, **flags: Any) -> None:
    """Prepare to train the detector in CFG on a set of labelled pictures.

    DATASET is a folder, or a file that describes the set: data.yaml, a .data file, a list, or COCO's or
    CVAT's labels. It may have Darknet, VOC, COCO, LabelMe or CVAT labels, and is left as it is. WEIGHTS are
    CFG's own, or a backbone for it; without them, training starts from nothing.

    Examples:
      darknet init cells/ cfg/yolov4-tiny.cfg yolov4-tiny.weights -outdir run
      darknet init cells/data.yaml cfg/yolov4-tiny.cfg yolov4-tiny.weights -outdir run -batch 64 -steps 6000
    """
    from ..training.initialization import initialize

    if len(files) not in (2, 3) or files[0].lower().endswith(".cfg"):
        raise click.UsageError("give the folder of labelled pictures, then CFG, and WEIGHTS if there are any")
    protect_inputs(*files)
    weights = files[2] if len(files) == 3 else None
    with progress(None, " pictures", desc="checking", leave=False) as advance:
        result = initialize(Path(files[0]), files[1], weights, outdir, advance=advance, **flags)

    project = result.project
    print(_account(result.dataset, project.notes), _counts(result.dataset), _what_is_kept(result), sep="\n\n")
    if not result.kept_layers and flags["steps"] is None:
        log.warning("from nothing, a network needs many thousands of iterations; give WEIGHTS, or -steps")
    print(f"Next:\n  {shell_line('detector train', project.data, project.cfg, project.weights, '-map')}")


def _account(dataset: "Dataset", notes: Path) -> str:
    """A table of what became of every picture and label."""
    from ..datasets.account import USED

    rows = list(dataset.account.rows())
    cells = [
        (len(items), kind, outcome, "" if outcome == USED else items[0]) for kind, outcome, items in rows
    ]
    if all(row.outcome == USED for row in rows):
        return aligned(cells, "><<<")
    return aligned([("", "", "", "such as"), *cells], "><<<") + f"\n{notes} names them all."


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
            log.warning("classes with no box in %s, which %s: %s", split, outcome, _some_of(absent))
    rows = [(at, name, *(column[at] for column in counts.values())) for at, name in enumerate(dataset.names)]
    heading, pictures = ("", "class", *counts), ("", "(pictures)", *map(len, dataset.splits.values()))
    return aligned([heading, *rows, pictures], "><" + ">" * len(counts))


def _what_is_kept(result: "Initialized") -> str:
    share = f"{result.kept_layers} of the {result.layers}"
    layers = f"{result.project.weights} keeps the weights of {share} layers that have any."
    if not result.known_classes:
        return f"{layers}\nIts heads are new, with anchors from the set."
    return f"{layers}\nIts heads keep their anchors, and already know: {_some_of(result.known_classes)}."


def _some_of(names: list[str]) -> str:
    named = ", ".join(names[:_MOST_NAMED])
    return f"{named} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else named
