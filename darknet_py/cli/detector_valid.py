from time import perf_counter
from typing import Any

from ..importers.names import names_file_of
from . import declare
from .arguments import Files, Keywords
from .console import load_and_report, log
from .runner import ValidationRun


@declare.command("DATA CFG WEIGHTS")
@declare.option("-out STEM", str, "What the files' names start with.  [default: the format's]")
@declare.letter_box_option
@declare.names_option
@declare.batch_option
@declare.network_options
def command(files: Files, out: str | None, batch: int, options: Keywords, **settings: Any) -> None:
    """Write result files for the pictures that `valid` in DATA lists.

    In DATA, `eval` is the format (voc, coco, imagenet, kitti or bdd) and `results` is the folder.

    Examples:
      darknet detector valid voc.data voc.cfg voc.weights
      darknet detector valid coco.data cfg/yolov4.cfg yolov4.weights -out val2017
    """
    from ..tasks.result_files import format_for

    with ValidationRun(files) as run:
        kind = format_for(run.valid)
        settings["names"] = settings["names"] or names_file_of(run.valid.data.path)
        results = kind(run.valid, load_and_report(run.cfg, run.weights, **options), out, **settings)
        started = perf_counter()
        for number, found in run.results(results.task, batch):
            results.add(number, found)
        log.info("Total Detection Time: %f Seconds", perf_counter() - started)
        first, *others = results.paths
        log.info("Wrote %s%s", first, f" and {len(others)} more" if others else "")
