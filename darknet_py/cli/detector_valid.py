from time import perf_counter
from typing import Any

import click

from ..importers.names import names_file_of
from .console import load_and_report, log
from .options import batch_option, files_argument, letter_box_option, names_option, network_options
from .runner import ValidationRun


@click.command(
    epilog="""\b
Examples:
  darknet detector valid voc.data voc.cfg voc.weights
  darknet detector valid coco.data cfg/yolov4.cfg yolov4.weights -out val2017
"""
)
@files_argument("DATA CFG WEIGHTS")
@click.option("-out", metavar="STEM", help="What the files' names start with.  [default: the format's]")
@letter_box_option
@names_option
@batch_option
@network_options
def command(
    files: tuple[str, ...], out: str | None, batch: int, options: dict[str, Any], **settings: Any
) -> None:
    """Write result files for the pictures that `valid` in DATA lists.

    In DATA, `eval` is the format (voc, coco, imagenet, kitti or bdd) and `results` is the folder.
    """
    from ..tasks.result_files import format_for

    with ValidationRun(files) as run:
        kind = format_for(run.valid)
        settings["names"] = settings["names"] or names_file_of(run.valid.data.path)
        results = kind(run.valid, load_and_report(run.cfg, run.weights, **options), out, **settings)
        started = perf_counter()
        for number, found in run.results(results.task, batch):
            if found is not None:
                results.add(number, found)
        log.info("Total Detection Time: %f Seconds", perf_counter() - started)
        first, *others = results.paths
        log.info("Wrote %s%s", first, f" and {len(others)} more" if others else "")
