from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import declare
from .arguments import Files
from .console import format_table, progress, shell_line

if TYPE_CHECKING:
    from ..training.initialization import InitResult

_PATH = click.Path(readable=False, path_type=Path)


@declare.command("DATASET CFG [WEIGHTS]")
@declare.option("-outdir DIR", _PATH, "Where the files go.", required=True)
@declare.size_option
@declare.option("-batch N", click.IntRange(2, 4096), "Pictures in each iteration.", default=8)
@declare.option("-steps N", click.IntRange(1, 10**9), "Iterations. Default: 10 epochs, and at least 400.")
@declare.option("-names FILE", _PATH, "The set's class names, one a line.")
@declare.option("-weights_names FILE", _PATH, "The names of the classes that WEIGHTS know.")
@declare.flag("-new_heads", "Start the heads afresh, with anchors from the set, even for known classes.")
@declare.option("-format", declare.LABEL_FORMATS, "Use only the labels in this format.")
@declare.match_by_option
@declare.option(
    "-seed N", click.IntRange(min=0), "For the split and the new layers. Default: 0, or the last init's."
)
@declare.flag("-overwrite", "Replace the files of an earlier `init`.")
def command(files: Files, **flags: Any) -> None:
    """Prepare to train the detector in CFG on a set of labelled pictures.

    DATASET is a folder, or a file that describes the set: data.yaml, a .data file, a list, or COCO's or
    CVAT's labels. It may have Darknet, VOC, COCO, LabelMe or CVAT labels, and is left as it is. WEIGHTS are
    CFG's own, or a backbone for it; without them, training starts from nothing.

    Examples:
      darknet init cells/ cfg/yolov4-tiny.cfg yolov4-tiny.weights -outdir run
      darknet init cells/data.yaml cfg/yolov4-tiny.cfg yolov4-tiny.weights -outdir run -batch 64 -steps 6000
    """
    from ..training.initialization import InitSettings, create_project

    if len(files) not in (2, 3) or files[0].lower().endswith(".cfg"):
        raise click.UsageError("give the folder of labelled pictures, then CFG, and WEIGHTS if there are any")
    weights = files[2] if len(files) == 3 else None
    with progress(None, " pictures", desc="checking", leave=False) as advance:
        result = create_project(
            files[0], files[1], weights, InitSettings(**flags), lambda _checked: advance()
        )

    print(_summary_table(result), _class_table(result), _what_is_kept(result), sep="\n\n")
    print(f"Next:\n  {shell_line('detector train', result.data, result.cfg, result.weights, '-map')}")


def _summary_table(result: "InitResult") -> str:
    """Show what became of every picture, label and box."""
    rows = [(row.count, row.kind, row.outcome, row.example or "") for row in result.summary]
    if all(row.example is None for row in result.summary):
        return format_table(rows, "><<<")
    return format_table([("", "", "", "such as"), *rows], "><<<") + f"\n{result.notes} names them all."


def _class_table(result: "InitResult") -> str:
    """Show the boxes of each class, and the pictures, with a column for each split."""
    heading = ("", "class", *result.box_counts)
    rows = [
        (class_id, name, *(counts[class_id] for counts in result.box_counts.values()))
        for class_id, name in enumerate(result.class_names)
    ]
    pictures = ("", "(pictures)", *result.picture_counts.values())
    return format_table([heading, *rows, pictures], "><" + ">" * len(result.box_counts))


def _what_is_kept(result: "InitResult") -> str:
    from ..training.initialization import abbreviate

    share = f"{result.kept_layers} of the {result.layers}"
    layers = f"{result.weights} keeps the weights of {share} layers that have any."
    if not result.known_classes:
        return f"{layers}\nIts heads are new, with anchors from the set."
    return f"{layers}\nIts heads keep their anchors, and already know: {abbreviate(result.known_classes)}."
