import functools
from typing import TYPE_CHECKING, Any

import click

from .batch_job import BatchJob, Outputs, output_options
from .console import load_and_report
from .detecting import classes_option, ext_output_option, object_lines
from .options import FRACTION, files_argument, names_option, network_options, split_model
from .runner import on_this_machine

if TYPE_CHECKING:
    from ..tasks.instances import Instances


@click.command(
    epilog="""\b
Examples:
  darknet segment solov2.pth data/dog.jpg
  darknet segment solov2.pth photos/ -outdir drawn -out found.json
  darknet segment solov2.cfg solov2.weights photos/ -size 512x320 -classes person
"""
)
@files_argument("CHECKPOINT.pth [INPUT]...")
@click.option("-thresh", type=FRACTION, help="Final score to exceed.  [default: 0.3]")
@click.option(
    "-mask_nms",
    type=click.Choice(["matrix", "greedy"], case_sensitive=False),
    default="matrix",
    help="Lower the scores of overlapping masks, or remove them.  [default: matrix]",
)
@click.option(
    "-nms", type=FRACTION, help="With greedy: overlap that removes the weaker mask.  [default: 0.3]"
)
@names_option
@classes_option
@ext_output_option
@output_options
@click.option("-dont_show", is_flag=True, expose_value=False, help="Accepted; no window is ever opened.")
@network_options
def command(
    files: tuple[str, ...], ext_output: bool, outputs: Outputs, options: dict[str, Any], **settings: Any
) -> None:
    """Find objects and their masks with a SOLOv2 model.

    The model is an mmdetection checkpoint, or what `darknet convert` makes of one: a .gguf file, or CFG
    and WEIGHTS. Inputs and outputs are those of `darknet detect`. Here -size is the box that a picture is
    scaled to fit, turned to suit the picture.
    """
    from ..tasks.segmenter import Segmenter

    if not files:
        raise click.UsageError("missing the model: give a .pth or .gguf file, or CFG and WEIGHTS")
    if settings["nms"] is not None and settings["mask_nms"] != "greedy":
        raise click.UsageError("-nms is the overlap for greedy suppression; add -mask_nms greedy")
    cfg, weights, arguments = split_model(files)
    job = BatchJob(arguments, outputs, [cfg, weights, settings["names"]])
    size = options.pop("size")  # the segmenter's, and not the network's
    segmenter = Segmenter(load_and_report(cfg, weights, **options), size=size, **settings)
    job.run(on_this_machine(segmenter), functools.partial(_describe, ext_output), extra_columns=["area"])


def _describe(ext_output: bool, found: "Instances") -> str:
    heading = f"{found.path}: Predicted in {found.seconds:f} seconds."
    return "\n".join([heading, *object_lines(found, "pjreddie", ext_output)])  # whose order is the rows'
