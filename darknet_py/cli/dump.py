import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..formats.files import make_folder, protect_inputs, refuse_to_replace
from . import declare
from .arguments import Files, Keywords, chosen_layers, model_and_picture, reading
from .console import log

if TYPE_CHECKING:
    from ..layers.model import Model
    from ..ops import Tensor


@declare.command("CFG WEIGHTS IMAGE")
@declare.option("-outdir DIR", declare.PATH, "Write input.npy, layer_000.npy and so on here.")
@declare.option("-layer N,A-B", declare.layer_ranges, "Only these layers.  [default: all]", multiple=True)
@declare.option(
    "-format", ["npy", "raw"], "raw is little-endian float32, in .bin files.", "form", default="npy"
)
@declare.option("-against DIR", declare.PATH, "Name the first layer where these dumps differ.")
@declare.tolerance_option(1e-3)  # Winograd convolution, ours included, exceeds 1e-4 on trained models
@declare.letter_box_option
@declare.network_options
def command(
    files: Files,
    outdir: str | None,
    layer: tuple[list[range], ...],
    form: str,
    against: str | None,
    tolerance: float,
    letter_box: bool | None,
    options: Keywords,
) -> None:
    """Save each layer's output for a picture, or find where another program's outputs depart from ours.

    Examples:
      darknet dump cfg/qr.cfg data/qr.weights data/qr.jpg -outdir ours
      darknet dump cfg/qr.cfg data/qr.weights data/qr.jpg -outdir ours -layer 0,4-6 -format raw
      darknet dump cfg/qr.cfg data/qr.weights data/qr.jpg -against theirs
    """
    from ..analysis import dumps
    from ..backends.selection import backend_starter
    from ..formats.tensors import write_tensor
    from ..importers.loading import open_model
    from ..layers.base import INPUT
    from ..tasks.inputs import network_input

    cfg, weights, picture = model_and_picture(files)
    if outdir is None and against is None:
        raise click.UsageError("give -outdir, -against or both")
    if outdir and against and os.path.realpath(outdir) == os.path.realpath(against):
        raise click.UsageError("-outdir would replace the files in -against; choose another folder")
    start = backend_starter(**{name: options[name] for name in options.keys() - reading(options)})
    model = open_model(cfg, weights, **reading(options))
    indices = chosen_layers(layer, len(model.layers))
    theirs = dumps.find_dumps(against, [INPUT, *indices], len(model.layers)) if against is not None else {}

    image = network_input(model, picture, letter_box)
    outputs = (batch[0] for batch in start(model, indices).forward(image[None]))
    tensors = {INPUT: image, **dict(zip(indices, outputs, strict=True))}

    if outdir is not None:
        paths = {index: dumps.dump_path(outdir, index, form) for index in tensors}
        protect_inputs(*files, *theirs.values())
        for path in paths.values():
            refuse_to_replace(path)
        make_folder(outdir)
        for index, path in paths.items():
            write_tensor(path, tensors[index])
            if not theirs:
                click.echo(f"{_row(model, index)}  {_range(model, index, tensors[index])}  {path}")
    if theirs:
        _compare(model, tensors, theirs, tolerance)


def _name(model: "Model", index: int) -> str:
    return f"layer {index} [{model.layers[index].type}]" if index >= 0 else "the input"


def _row(model: "Model", index: int) -> str:
    return f"{_name(model, index):27}{list(model.shape_of(index))!s:18}"


def _range(model: "Model", index: int, tensor: "Tensor") -> str:
    """Of its values, and in an int8 model, how bytes hold them."""
    values = f"{tensor.min():10.4g} to {tensor.max():<10.4g}"
    if units := model.ranges.get(index):
        return f"{values}  scale {units.scale:<15.9g} zero point {units.zero_point:3}"
    return values + " " * 38 * bool(model.ranges)


def _compare(model: "Model", ours: dict[int, "Tensor"], theirs: dict[int, Path], tolerance: float) -> None:
    from ..analysis.dumps import compare
    from ..formats.tensors import read_tensor

    first = None
    for index, path in theirs.items():
        error, departure = compare(ours[index], read_tensor(path), tolerance)
        click.echo(f"{_row(model, index)}  largest error {error:8.2e}  {'DIFFERS' if departure else 'ok'}")
        if departure and not first:
            first = f"First departure: {_name(model, index)}, in {path}\n{departure}"
    if absent := [index for index in ours if index >= 0 and index not in theirs]:
        log.info("not compared, for want of a file: %d of the %d layers", len(absent), len(ours) - 1)
    click.echo(first or f"No departure in {len(theirs)} tensors, at a tolerance of {tolerance:g}")
    if first:
        raise click.exceptions.Exit(1)
