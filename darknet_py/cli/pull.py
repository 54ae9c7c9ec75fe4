"""`darknet pull`: download published weights."""

from dataclasses import replace
from pathlib import Path

import click

from ..errors import suggestion
from ..formats.files import make_folder
from ..formats.published import PUBLISHED
from .console import log
from .options import PATH


@click.command(
    "pull",
    epilog="""\b
Examples:
  darknet pull
  darknet pull yolov4-tiny
  darknet pull yolov3 -outdir models
""",
)
@click.argument(
    "name", required=False, shell_complete=lambda _, __, start: [n for n in PUBLISHED if n.startswith(start)]
)
@click.option("-outdir", type=PATH, default=".", metavar="DIR", help="Where to save.  [default: here]")
@click.option("-url", metavar="URL", help="Download from here instead. The checksum must still match.")
@click.option(
    "-timeout",
    type=click.IntRange(1, 86400),
    default=30,
    metavar="SECONDS",
    help="Give up on a server that is silent for this long.  [default: 30]",
)
@click.option("-overwrite", is_flag=True, help="Replace a different file of the same name.")
def command(name: str | None, outdir: str, url: str | None, timeout: int, overwrite: bool) -> None:
    """Download NAME.weights, check its SHA-256 and print its path. With no NAME, list the models."""
    from tqdm.contrib.logging import tqdm_logging_redirect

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
    style = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}  # shown only on a terminal
    with tqdm_logging_redirect(total=published.size, loggers=[log], **style) as bar:
        download(
            published, path, timeout=timeout, overwrite=overwrite, progress=lambda n: bar.update(n - bar.n)
        )
    click.echo(path)
