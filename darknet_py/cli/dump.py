"""`darknet dump`: save the tensors inside a forward pass, or compare another program's with them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..formats.files import make_folder, refuse_to_replace
from .console import log
from .options import PATH, files_argument, letter_box_option, network_options, reading
from .tensors import LAYERS, chosen_layers, model_and_picture, tolerance_option

if TYPE_CHECKING:
    from ..layers.model import Model
    from ..ops import Tensor


@click.command(
    "dump",
    epilog="""\b
Examples:
  darknet dump cfg/qr.cfg data/qr.weights data/qr.jpg -outdir ours
  darknet dump cfg/qr.cfg data/qr.weights data/qr.jpg -outdir ours -layer 0,4-6 -format raw
  darknet dump cfg/qr.cfg data/qr.weights data/qr.jpg -against theirs
""",
)
@files_argument("CFG WEIGHTS IMAGE")
@click.option("-outdir", type=PATH, metavar="DIR", help="Write input.npy, layer_000.npy and so on here.")
@click.option(
    "-layer", type=LAYERS, multiple=True, metavar="N,A-B", help="Only these layers.  [default: all]"
)
@click.option(
    "-format",
    "form",
    type=click.Choice(["npy", "raw"], case_sensitive=False),
    default="npy",
    help="raw is little-endian float32, in .bin files.  [default: npy]",
)
@click.option("-against", type=PATH, metavar="DIR", help="Name the first layer where these dumps differ.")
@tolerance_option(1e-3)  # Winograd convolution, ours included, exceeds 1e-4 on trained models
@letter_box_option
@network_options
def command(
    files: tuple[str, ...],
    outdir: str | None,
    layer: tuple[list[range], ...],
    form: str,
    against: str | None,
    tolerance: float,
    letter_box: bool | None,
    options: dict[str, Any],
) -> None:
    """Save each layer's output for a picture, or find where another program's outputs depart from ours."""
    from ..analysis import dumps
    from ..importers.loading import open_model
    from ..layers.base import INPUT
    from ..network import backend_starter

    cfg, weights, picture = model_and_picture(files)
    if outdir is None and against is None:
        raise click.UsageError("give -outdir, -against or both")
    if outdir and against and os.path.realpath(outdir) == os.path.realpath(against):
        raise click.UsageError("-outdir would replace the files in -against; choose another folder")
    start = backend_starter(**{name: options[name] for name in options.keys() - reading(options)})
    model = open_model(cfg, weights, **reading(options))
    indices = chosen_layers(layer, len(model.layers))
    theirs = dumps.find_dumps(against, [INPUT, *indices], len(model.layers)) if against is not None else {}

    image = dumps.network_input(model, picture, letter_box)
    outputs = (batch[0] for batch in start(model, indices).forward(image[None]))
    tensors = {INPUT: image, **dict(zip(indices, outputs, strict=True))}

    if outdir is not None:
        paths = {index: dumps.dump_path(outdir, index, form) for index in tensors}
        for path in paths.values():
            refuse_to_replace(path, *files, *theirs.values())
        make_folder(outdir)
        for index, path in paths.items():
            dumps.write_dump(path, tensors[index])
            if not theirs:
                click.echo(f"{_row(model, index)}  {path}")
    if theirs:
        _compare(model, tensors, theirs, tolerance)


def _name(model: "Model", index: int) -> str:
    return f"layer {index} [{model.layers[index].type}]" if index >= 0 else "the input"


def _row(model: "Model", index: int) -> str:
    return f"{_name(model, index):27}{list(model.shape_of(index))!s:18}"


def _compare(model: "Model", ours: dict[int, "Tensor"], theirs: dict[int, Path], tolerance: float) -> None:
    from ..analysis.dumps import compare, read_dump

    first = None
    for index, path in theirs.items():
        error, departure = compare(ours[index], read_dump(path), tolerance)
        click.echo(f"{_row(model, index)}  largest error {error:8.2e}  {'DIFFERS' if departure else 'ok'}")
        if departure and not first:
            first = f"First departure: {_name(model, index)}, in {path}\n{departure}"
    if absent := [index for index in ours if index >= 0 and index not in theirs]:
        log.info("not compared, for want of a file: %d of the %d layers", len(absent), len(ours) - 1)
    click.echo(first or f"No departure in {len(theirs)} tensors, at a tolerance of {tolerance:g}")
    if first:
        raise click.exceptions.Exit(1)
