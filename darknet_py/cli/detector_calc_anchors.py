import click

from . import declare
from .arguments import Files


@declare.command("DATA")
@declare.option("-num_of_clusters N", click.IntRange(1, 100), "How many anchors.", default=5)
@declare.option("-width N", click.IntRange(min=1), "The network's input.", required=True)
@declare.option("-height N", click.IntRange(min=1), "The network's input.", required=True)
@click.option("-show", is_flag=True, hidden=True, expose_value=False)
def command(files: Files, num_of_clusters: int, width: int, height: int) -> None:
    """Find anchors for the boxes of the pictures that `train` in DATA lists.

    It writes anchors.txt and counters_per_class.txt here. `darknet init` puts anchors in a cfg by itself.

    Examples:
      darknet detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
    """
    from ..training.calc_anchors import calc_anchors

    if len(files) != 1:
        raise click.UsageError("give one .data file")
    result = calc_anchors(files[0], num_of_clusters=num_of_clusters, width=width, height=height)
    print(f"\n num_of_clusters = {num_of_clusters}, width = {width}, height = {height} ")
    print(f" read labels from {result.pictures} images \n\n{result.counters_line}\n")
    print(f" avg IoU = {100 * result.average_iou:2.2f} % \n")
    print(f"Saving anchors to the file: {result.anchors_file} \nanchors = {result.anchors}")
