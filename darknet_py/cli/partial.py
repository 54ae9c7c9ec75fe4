import click

from . import declare
from .arguments import Files, split_model


@declare.command("CFG WEIGHTS OUT N")
@declare.flag("-force", "Accept any weights file that is long enough for those layers.")
@declare.dialect_option
def command(files: Files, force: bool, dialect: str) -> None:
    """Write the weights of layers 0 to N-1 to OUT, as a start for training.

    Examples:
      darknet partial cfg/yolov3-tiny.cfg yolov3-tiny.weights yolov3-tiny.conv.15 15
    """
    from ..export.weights import save_partial

    cfg, weights, rest = split_model(files)
    if len(rest) != 2 or not (rest[1].isdecimal() and len(rest[1]) < 10):
        raise click.UsageError("after the model, give the file to write and the number of layers to keep")
    out, count = rest
    save_partial(cfg, weights, out, int(count), force=force, dialect=dialect)
