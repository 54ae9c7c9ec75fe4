"""`darknet convert`: a model as GGUF, ONNX or Darknet's own files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats.files import refuse_to_replace
from .console import log
from .options import PATH, dialect_option, files_argument, force_option, size_option, split_model

if TYPE_CHECKING:
    from ..layers.model import Model

_FORMATS = (".gguf", ".onnx", ".weights")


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
def command(
    files: tuple[str, ...],
    names: str | None,
    dtype: str | None,
    decode: bool,
    dynamic: bool,
    overwrite: bool,
    **options: Any,
) -> None:
    """Write a model in the format of OUT's extension: .gguf, .onnx or .weights.

    One .gguf or .pth file may stand for CFG and WEIGHTS. A .weights file gets its cfg and class names
    beside it. The files written are printed.
    """
    from ..export import conversion
    from ..importers.loading import open_model

    cfg, weights, out = _arguments(files)
    suffix = out.suffix.lower()
    if dtype and suffix != ".gguf" and dtype != "f32":
        raise click.UsageError(f"-dtype {dtype} is for .gguf files; a {suffix} file is written in float32")
    if (decode or dynamic) and suffix != ".onnx":
        raise click.UsageError(f"{'-decode' if decode else '-dynamic'} is for .onnx files")

    model = open_model(cfg, weights, **options)
    log.info("dialect: %s (%s)", model.dialect, model.dialect_reason)
    labels = _class_names(model, names)
    beside = conversion.companions(out, model, labels) if suffix == ".weights" else {}
    for path in (out, *beside):
        refuse_to_replace(path, model.cfg_path, model.weights_path, names)
        if os.path.isdir(path):
            raise DarknetError(f"{path} is a folder; choose another name for the output")
        if os.path.lexists(path) and not overwrite:
            raise DarknetError(f"{path} exists; choose another name for the output, or add -overwrite")

    if suffix == ".gguf":
        conversion.save_gguf(out, model, labels, half=dtype != "f32")
    elif suffix == ".onnx":
        from ..export.onnx import write_onnx

        write_onnx(out, model, labels, decode=decode, dynamic=dynamic)
    else:
        conversion.save_weights(out, model, beside)
        _warn_if_dialect_is_lost(out, model)
    click.echo("\n".join(map(str, (out, *beside))))


def _arguments(files: tuple[str, ...]) -> tuple[str, str | None, Path]:
    if len(files) < 2:
        raise click.UsageError("give the model, and then the file to write")
    cfg, weights, rest = split_model(files[:-1], needs_weights=False)
    if rest:
        raise click.UsageError(f"unexpected argument '{rest[0]}'; give the model, and then one file to write")
    if weights is None and not cfg.lower().endswith((".gguf", ".pth")):
        raise click.UsageError(f"give CFG, WEIGHTS and OUT; {cfg} alone holds no weights")
    if (out := Path(files[-1])).suffix.lower() not in _FORMATS:
        raise click.UsageError(f"cannot tell which format {files[-1]} is; end it in {', '.join(_FORMATS)}")
    return cfg, weights, out


def _class_names(model: "Model", given: str | None) -> tuple[str, ...]:
    """The names that the other commands would show, unless those would be mere numbers."""
    from ..layers.heads import Head
    from ..layers.solo import Solo
    from ..tasks.names import class_names

    last = model.layers[model.default_outputs[0]]
    heads = [layer.classes for layer in model.layers if isinstance(layer, Head | Solo)]
    classifies = len(model.input_shape) == 3 and last.outputs == last.output_shape[0]
    if not (given or heads or classifies):
        return tuple(model.names or ())
    names = class_names(model, max(heads, default=last.outputs), given)
    return () if all(name == str(at) for at, name in enumerate(names)) else names


def _warn_if_dialect_is_lost(weights: Path, model: "Model") -> None:
    from ..formats.weights import WeightsFile
    from ..importers.loading import infer_dialect

    if infer_dialect(model.sections, WeightsFile(weights))[0] is not model.dialect:
        log.warning("a .weights file cannot record the dialect; run this one with -dialect %s", model.dialect)
