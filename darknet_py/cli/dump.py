import os
from typing import TYPE_CHECKING

import click

from . import declare
from .arguments import Files, Keywords, chosen_layers, model_and_picture, model_options
from .console import log

if TYPE_CHECKING:
    from ..analysis.dumps import LayerDump

_QUANTIZATION_WIDTH = 38  # characters of a row's scale and zero point


@declare.command("CFG WEIGHTS IMAGE")
@declare.option("-outdir DIR", declare.PATH, "Write input.npy, layer_000.npy and so on here.")
@declare.option("-layer N,A-B", declare.layer_ranges, "Only these layers.  [default: all]", multiple=True)
@declare.option(
    "-format", ["npy", "raw"], "raw is little-endian float32, in .bin files.", "file_format", default="npy"
)
@declare.option("-against DIR", declare.PATH, "Name the first layer where these dumps differ.")
@declare.tolerance_option(1e-3)  # Winograd convolution, ours included, exceeds 1e-4 on trained models
@declare.letter_box_option
@declare.network_options
def command(
    files: Files,
    outdir: str | None,
    layer: tuple[list[range], ...],
    file_format: str,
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
    from ..analysis.dumps import dump_layers
    from ..backends.selection import backend_starter
    from ..importers.loading import open_model

    cfg, weights, picture = model_and_picture(files)
    if outdir is None and against is None:
        raise click.UsageError("give -outdir, -against or both")
    if outdir and against and os.path.realpath(outdir) == os.path.realpath(against):
        raise click.UsageError("-outdir would replace the files in -against; choose another folder")
    open_options = model_options(options)
    backend_options = {name: value for name, value in options.items() if name not in open_options}
    start_backend = backend_starter(**backend_options)
    model = open_model(cfg, weights, **open_options)

    dumps = dump_layers(
        model,
        chosen_layers(layer, len(model.layers)),
        picture,
        start_backend,
        outdir=outdir,
        file_format=file_format,
        against=against,
        letter_box=letter_box,
    )
    if against is None:
        _print_ranges(dumps, has_quantization=bool(model.ranges))
    else:
        _print_comparison(dumps, tolerance)


def _name_and_shape(dump: "LayerDump") -> str:
    return f"{dump.name:27}{list(dump.values.shape)!s:18}"


def _print_ranges(dumps: list["LayerDump"], has_quantization: bool) -> None:
    for dump in dumps:
        row = f"{_name_and_shape(dump)}  {dump.values.min():10.4g} to {dump.values.max():<10.4g}"
        if dump.quantization:
            row += f"  scale {dump.quantization.scale:<15.9g} zero point {dump.quantization.zero_point:3}"
        elif has_quantization:
            row += " " * _QUANTIZATION_WIDTH
        click.echo(f"{row}  {dump.saved_path}")


def _print_comparison(dumps: list["LayerDump"], tolerance: float) -> None:
    """The exit status is 1 if any tensor differs."""
    compared = [dump for dump in dumps if dump.their_path]
    departures = []
    for dump in compared:
        difference = dump.compare_with_theirs(tolerance)
        verdict = "DIFFERS" if difference.departure else "ok"
        click.echo(f"{_name_and_shape(dump)}  largest error {difference.largest_error:8.2e}  {verdict}")
        if difference.departure:
            departures.append(f"{dump.name}, in {dump.their_path}\n{difference.departure}")

    layers = [dump for dump in dumps if not dump.is_input]
    missing = [dump for dump in layers if not dump.their_path]
    if missing:
        log.info("not compared, for want of a file: %d of the %d layers", len(missing), len(layers))
    if departures:
        click.echo(f"First departure: {departures[0]}")
        raise click.exceptions.Exit(1)
    click.echo(f"No departure in {len(compared)} tensors, at a tolerance of {tolerance:g}")
