import click

from ..errors import DarknetError
from ..formats.files import write_bytes
from . import declare
from .arguments import Files

_MOST_CLASSES = 10_000
_LARGEST_GRID = 32  # [region] counts its anchors in cells, so for such a width they need decimals


@declare.command("DATA")
@declare.option("-num_of_clusters N", click.IntRange(1, 100), "How many anchors.", "count", default=5)
@declare.option("-width N", click.IntRange(min=1), "The network's input.", required=True)
@declare.option("-height N", click.IntRange(min=1), "The network's input.", required=True)
@click.option("-show", is_flag=True, hidden=True, expose_value=False)
def command(files: Files, count: int, width: int, height: int) -> None:
    """Find anchors for the boxes of the pictures that `train` in DATA lists.

    It writes anchors.txt and counters_per_class.txt here. `darknet init` puts anchors in a cfg by itself.

    Examples:
      darknet detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
    """
    import numpy as np

    from ..evaluation.validation import true_boxes
    from ..formats.data import read_data
    from ..formats.labels import concatenate_truths
    from ..training.anchors import average_iou, find_anchors

    if len(files) != 1:
        raise click.UsageError("give one .data file")
    data = read_data(files[0])
    truths = true_boxes(pictures := data.pictures("train"), _MOST_CLASSES)
    class_ids, boxes = concatenate_truths(truths)
    sizes = boxes[(boxes[:, 2:] > 0).all(axis=1), 2:] * (width, height)
    if len(sizes) < count:
        raise DarknetError(
            f"the pictures in {data.file('train')} have {len(sizes)} boxes, too few for {count} anchors"
        )

    anchors = find_anchors(sizes, count)
    pair = "{:3.0f},{:3.0f}" if width > _LARGEST_GRID else "{:2.4f},{:2.4f}"
    listed = ", ".join(pair.format(*anchor) for anchor in anchors)
    counts = np.bincount(class_ids, minlength=min(data.integer("classes") or 1, _MOST_CLASSES))
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    write_bytes("counters_per_class.txt", counters.encode())
    write_bytes("anchors.txt", listed.encode())
    print(f"\n num_of_clusters = {count}, width = {width}, height = {height} ")
    print(f" read labels from {len(pictures)} images \n\n{counters}\n")
    print(f" avg IoU = {100 * average_iou(sizes, anchors):2.2f} % \n")
    print(f"Saving anchors to the file: anchors.txt \nanchors = {listed}")
