from typing import Any

from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_data
from .console import load_and_report, log, path_or_stdout
from .runner import CommandRun
from .signals import uninterrupted
from .stage_bars import StageBars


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
    from ..evaluation.ground_truth import DataFileSource
    from ..evaluation.result_files import result_format, write_results
    from ..formats.data import read_data

    data, cfg, weights, rest = split_data(files)
    refuse_surplus(rest, f"the pictures come from `valid` in {data}")
    valid = DataFileSource(read_data(data))
    files_class = result_format(valid)
    network = load_and_report(cfg, weights, **options)
    with CommandRun() as run:
        written = write_results(
            valid,
            network,
            files_class,
            out=path_or_stdout(out) if out else None,
            batch=batch,
            on_error=run.fail,
            on_progress=run.enter_context(StageBars(run)).update,
            uninterrupted=uninterrupted,
            **settings,
        )
        if len(written) == 1:
            log.info("Wrote %s", written[0])
        elif written:
            log.info("Wrote %s and %d more", written[0], len(written) - 1)
