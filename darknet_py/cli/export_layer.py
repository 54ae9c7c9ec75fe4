import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError, checked_size
from ..formats.files import protect_inputs, refuse_to_replace
from . import declare
from .arguments import Files, Keywords, chosen_layers, model_and_picture, reading
from .console import log

if TYPE_CHECKING:
    from ..layers.model import Model

_FORMATS = ("bin", "pat", "lanes")


def _address(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise click.BadParameter(f"'{text}' is not an address such as 0x02000000") from None


def _formats(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> set[str]:
    names = {name.strip().lower() for text in texts for name in text.split(",")}
    if unknown := names - {*_FORMATS, "raw", "all"}:
        raise click.BadParameter(f"'{min(unknown)}' is not {', '.join(_FORMATS)} or all")
    return (set(_FORMATS) if "all" in names else names) - {"bin", "raw"}


def _open(cfg: str, weights: str | None, options: Keywords) -> "Model":
    """At -size or, if some layer cannot take that, at the cfg's own size."""
    from ..importers.loading import open_model

    try:
        return open_model(cfg, weights, **reading(options))
    except DarknetError:
        if options["size"]:
            with suppress(DarknetError):
                return open_model(cfg, weights, **reading(options | {"size": None}))
        raise


@declare.command("CFG WEIGHTS IMAGE")
@declare.option("-layer N|A-B|all", declare.layer_ranges, "What to test.", multiple=True, required=True)
@declare.option("-outdir DIR", declare.PATH, "A new folder, or an earlier export.", required=True)
@declare.option(
    "-format bin|pat|lanes|all",
    str,
    "Also write the images as openc910 .pat files or 16 byte lanes.  [default: bin]",
    "formats",
    multiple=True,
    callback=_formats,
)
@declare.option("-data_address ADDRESS", _address, "[default: 0x02000000]")
@declare.option("-reference_address ADDRESS", _address, "[default: 0x07000000, or the next free one]")
@declare.tolerance_option(1e-4)
@declare.letter_box_option
@declare.network_options
def command(
    files: Files,
    layer: tuple[list[range], ...],
    outdir: str,
    letter_box: bool | None,
    options: Keywords,
    **settings: Any,
) -> None:
    """Write a folder of freestanding C that runs layers on a picture's real values, and checks them.

    Examples:
      darknet export-layer cfg/qr.cfg data/qr.weights data/qr.jpg -layer 0 -outdir layer0
      make -C layer0 run
      darknet export-layer cfg/qr.cfg data/qr.weights data/qr.jpg -layer all -size 64 -format pat -outdir all
    """
    from ..backends.gemms import resolve_gemm
    from ..export.baremetal.bundle import write_bundle
    from ..export.baremetal.layout import IMAGES
    from ..tasks.inputs import network_input

    cfg, weights, picture = model_and_picture(files)
    protect_inputs(*files)
    for name in IMAGES:
        refuse_to_replace(Path(outdir, f"{name}.bin"))
    if options["backend"] not in ("auto", "reference") or options["device"] or options["half"]:
        log.warning("the reference values always come from the reference backend")
    model = whole = _open(cfg, weights, options)
    indices = chosen_layers(layer, len(whole.layers))
    if len(indices) != indices[-1] - indices[0] + 1:
        raise click.UsageError("-layer must name consecutive layers, such as 3-7")
    if size := checked_size(options["size"]):
        model = whole.first(indices[-1] + 1).resized(size)
    # The last layers say what the model is for, and so how a picture is fitted to it.
    image = network_input(replace(whole, input_shape=model.input_shape), picture, letter_box)

    layout = write_bundle(
        model,
        [model.layers[index] for index in indices],
        image,
        outdir,
        gemm=resolve_gemm(options["gemm"], options["threads"]),
        **{name: value for name, value in settings.items() if value is not None},
    )
    click.echo(f"{'region':12}{'address':12}{'end':10}{'bytes':>12}")
    for region in layout.regions.values():
        click.echo(f"{region.name:12}{region.address:#010x}  {region.end:#010x}{region.size:12}")
    log.info("Run it with: make -C %s run", shlex.quote(outdir))
    if "pat" in settings["formats"]:
        log.info("Build inst.pat and data.pat with: make -C %s", shlex.quote(outdir))
