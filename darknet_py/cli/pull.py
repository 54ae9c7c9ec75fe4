from dataclasses import replace
from pathlib import Path

import click

from ..errors import suggestion
from ..formats.files import make_folder
from ..formats.published import PUBLISHED
from . import declare
from .console import progress


@declare.command()
@click.argument(
    "name", required=False, shell_complete=lambda _, __, start: [n for n in PUBLISHED if n.startswith(start)]
)
@declare.option("-outdir DIR", declare.PATH, "Where to save.  [default: here]", default=".")
@declare.option("-url URL", str, "Download from here instead. The checksum must still match.")
@declare.option(
    "-timeout SECONDS",
    click.IntRange(1, 86400),
    "Give up on a server that is silent for this long.",
    default=30,
)
@declare.flag("-overwrite", "Replace a different file of the same name.")
def command(name: str | None, outdir: str, url: str | None, timeout: int, overwrite: bool) -> None:
    """Download NAME.weights, check its SHA-256 and print its path. With no NAME, list the models.

    Examples:
      darknet pull
      darknet pull yolov4-tiny
      darknet pull yolov3 -outdir models
    """
    from ..tasks.download import download

    if name is None:
        for known, published in PUBLISHED.items():
            click.echo(f"{known:<12}{published.size / 1e6:4.0f} MB  cfg/{known}.cfg")
        return
    name = name.lower().removesuffix(".weights")
    if name not in PUBLISHED:
        raise click.UsageError(f"unknown model '{name}'; {suggestion(name, PUBLISHED)}")
    published = replace(PUBLISHED[name], urls=(url,)) if url else PUBLISHED[name]

    path = Path(outdir, f"{name}.weights")
    make_folder(outdir)
    with progress(published.size, "B", unit_scale=True, leave=False) as advance:
        download(published, path, timeout=timeout, overwrite=overwrite, progress=advance)
    click.echo(path)
