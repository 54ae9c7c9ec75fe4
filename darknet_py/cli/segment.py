import functools
from typing import TYPE_CHECKING, Any

import click

from . import declare
from .arguments import Files, Keywords, split_model
from .batch_job import BatchJob, OutputFlags, output_options
from .console import load_and_report
from .detecting import classes_option, dont_show_option, ext_output_option, object_lines

if TYPE_CHECKING:
    from ..tasks.instances import Instances


@declare.command("CHECKPOINT.pth [INPUT]...")
@declare.option("-thresh", declare.FRACTION, "Final score to exceed.  [default: 0.3]")
@declare.option(
    "-mask_nms",
    ["matrix", "greedy"],
    "Lower the scores of overlapping masks, or remove them.",
    default="matrix",
)
@declare.option(
    "-nms", declare.FRACTION, "With greedy: overlap that removes the weaker mask.  [default: 0.3]"
)
@declare.names_option
@classes_option
@ext_output_option
@output_options
@dont_show_option
@declare.reconnect_option
@declare.network_options
def command(
    files: Files,
    ext_output: bool,
    dont_show: bool,
    reconnect: float,
    outputs: OutputFlags,
    options: Keywords,
    **settings: Any,
) -> None:
    """Find objects and their masks with a SOLOv2 model.

    The model is an mmdetection checkpoint, or what `darknet convert` makes of one: a .gguf file, or CFG
    and WEIGHTS. Outputs are those of `darknet detect`. Here -size is the box that a picture is
    scaled to fit, turned to suit the picture.

    Examples:
      darknet segment solov2.pth data/dog.jpg
      darknet segment solov2.pth photos/ -outdir drawn -out found.json
      darknet segment solov2.cfg solov2.weights photos/ -size 512x320 -classes person
    """
    from ..tasks.pipeline import local_workers
    from ..tasks.segmenter import Segmenter

    if settings["nms"] is not None and settings["mask_nms"] != "greedy":
        raise click.UsageError("-nms is the overlap for greedy suppression; add -mask_nms greedy")
    cfg, weights, arguments = split_model(files)
    job = BatchJob(arguments, outputs, reconnect)
    size = options.pop("size")  # This size is for the segmenter, and not for the network.
    segmenter = Segmenter(load_and_report(cfg, weights, **options), size=size, **settings)
    job.run(local_workers(segmenter), functools.partial(_describe, ext_output), extra_columns=["area"])


def _describe(ext_output: bool, found: "Instances") -> str:
    heading = f"{found.path}: Predicted in {found.seconds:f} seconds."
    lines = object_lines(found, "pjreddie", ext_output)  # This dialect keeps the order of the rows.
    return "\n".join([heading, *lines])
