"""`darknet convert`: a model as GGUF, ONNX or Darknet's own files."""

from typing import Any

import click

from ..importers import is_archive
from .options import PATH, dialect_option, files_argument, force_option, size_option, split_model


@click.command(
    "convert",
    epilog="""\b
Examples:
  darknet convert cfg/yolov3-tiny.cfg yolov3-tiny.weights yolov3-tiny.gguf
  darknet convert model.gguf restored.weights
  darknet convert model.cfg model.weights model.onnx -decode -dynamic -size 640x384
""",
)
@files_argument("CFG WEIGHTS OUT")
@click.option("-names", type=PATH, metavar="FILE", help="Class names: a .names or .data file.")
@click.option(
    "-dtype",
    type=click.Choice(["f16", "f32"], case_sensitive=False),
    help="GGUF: the type of the weights.  [default: f16]",
)
@click.option("-decode", is_flag=True, help="ONNX: output boxes and scores, not the heads' planes.")
@click.option("-dynamic", is_flag=True, help="ONNX: accept any batch size.")
@click.option("-overwrite", is_flag=True, help="Replace existing files.")
@dialect_option
@size_option
@force_option
def command(files: tuple[str, ...], **settings: Any) -> None:
    """Write a model in the format of OUT's extension: .gguf, .onnx or .weights.

    One .gguf or .pth file may stand for CFG and WEIGHTS. A .weights file gets its cfg and class names
    beside it. The files written are printed.
    """
    from ..export.conversion import RequestError, convert

    if len(files) < 2:
        raise click.UsageError("give the model, and then the file to write")
    cfg, weights, rest = split_model(files[:-1], needs_weights=False)
    if rest:
        raise click.UsageError(f"unexpected argument '{rest[0]}'; give the model, and then one file to write")
    if weights is None and not is_archive(cfg):
        raise click.UsageError(f"give CFG, WEIGHTS and OUT; {cfg} alone holds no weights")
    try:
        written = convert(cfg, weights, out=files[-1], **settings)
    except RequestError as error:
        raise click.UsageError(str(error)) from None
    click.echo("\n".join(map(str, written)))
