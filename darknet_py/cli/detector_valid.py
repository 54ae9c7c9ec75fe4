from time import perf_counter
from typing import Any

from ..importers.names import names_file_of
from . import declare
from .arguments import Files, Keywords
from .console import load_and_report, log, output_named
from .runner import ValidationRun
from .signals import uninterrupted


@declare.command("DATA CFG WEIGHTS")
@declare.option(
    "-out STEM",
    declare.PATH,
    "What the files' names start with; - for standard output.  [default: the format's]",
)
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
    from ..evaluation.result_files import format_for

    with ValidationRun(files) as run:
        kind = format_for(run.valid)
        settings["names"] = settings["names"] or names_file_of(run.valid.data.path)
        network = load_and_report(run.cfg, run.weights, **options)
        results = run.closing(kind(run.valid, network, out and output_named(out), **settings))
        started, written = perf_counter(), []
        for number, found in run.results(results.task, batch):
            with uninterrupted():
                results.add(number, found)
            written = results.paths
        log.info("Total Detection Time: %f Seconds", perf_counter() - started)
        if written:
            log.info("Wrote %s%s", written[0], f" and {len(written) - 1} more" if written[1:] else "")
