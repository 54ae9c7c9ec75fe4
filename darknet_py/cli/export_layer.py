import shlex

import click

from . import declare
from .arguments import Files, Keywords, chosen_layers, model_and_picture, model_options
from .console import log

_FORMATS = ("bin", "pat", "lanes")


def _parse_address(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise click.BadParameter(f"'{text}' is not an address such as 0x02000000") from None


def _parse_formats(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> set[str]:
    """Return the formats to write besides bin, which is always written."""
    names = {name.strip().lower() for text in texts for name in text.split(",")}
    unknown = names - {*_FORMATS, "all"}
    if unknown:
        raise click.BadParameter(f"'{min(unknown)}' is not {', '.join(_FORMATS)} or all")
    if "all" in names:
        names = set(_FORMATS)
    return names - {"bin"}


@declare.command("CFG WEIGHTS IMAGE")
@declare.option("-layer N|A-B|all", declare.layer_ranges, "What to test.", multiple=True, required=True)
@declare.option("-outdir DIR", declare.PATH, "A new folder, or an earlier export.", required=True)
@declare.option(
    "-format bin|pat|lanes|all",
    str,
    "Also write the images as openc910 .pat files or 16 byte lanes.  [default: bin]",
    "formats",
    multiple=True,
    callback=_parse_formats,
)
@declare.option("-data_address ADDRESS", _parse_address, "[default: 0x02000000]")
@declare.option("-reference_address ADDRESS", _parse_address, "[default: 0x07000000, or the next free one]")
@declare.tolerance_option(1e-4)
@declare.letter_box_option
@declare.network_options
def command(
    files: Files,
    layer: tuple[list[range], ...],
    outdir: str,
    formats: set[str],
    data_address: int | None,
    reference_address: int | None,
    tolerance: float,
    letter_box: bool | None,
    options: Keywords,
) -> None:
    """Write a folder of freestanding C that runs layers on a picture's real values, and checks them.

    Examples:
      darknet export-layer cfg/qr.cfg data/qr.weights data/qr.jpg -layer 0 -outdir layer0
      make -C layer0 run
      darknet export-layer cfg/qr.cfg data/qr.weights data/qr.jpg -layer all -size 64 -format pat -outdir all
    """
    from ..analysis.layer_export import export_layers, open_for_export
    from ..backends.gemms import resolve_gemm
    from ..export.baremetal.memory_map import DATA_ADDRESS

    cfg, weights, picture = model_and_picture(files)
    if options["backend"] not in ("auto", "reference") or options["device"] or options["half"]:
        log.warning("the reference values always come from the reference backend")
    model = open_for_export(cfg, weights, **model_options(options))
    indices = chosen_layers(layer, len(model.layers))
    if len(indices) != indices[-1] - indices[0] + 1:
        raise click.UsageError("-layer must name consecutive layers, such as 3-7")

    layout = export_layers(
        model,
        indices,
        picture,
        outdir,
        tolerance=tolerance,
        size=options["size"],
        letter_box=letter_box,
        formats=formats,
        data_address=DATA_ADDRESS if data_address is None else data_address,
        reference_address=reference_address,
        gemm=resolve_gemm(options["gemm"], options["threads"]),
    )
    click.echo(f"{'region':12}{'address':12}{'end':10}{'bytes':>12}")
    for region in layout.regions.values():
        click.echo(f"{region.name:12}{region.address:#010x}  {region.end:#010x}{region.size:12}")
    log.info("Run it with: make -C %s run", shlex.quote(outdir))
    if "pat" in formats:
        log.info("Build inst.pat and data.pat with: make -C %s", shlex.quote(outdir))
