import click

from ..errors import suggestion
from ..formats.published import PUBLISHED
from . import declare
from .console import progress


def _complete_name(_context: click.Context, _argument: click.Parameter, start: str) -> list[str]:
    return [name for name in PUBLISHED if name.startswith(start)]


@declare.command()
@click.argument("name", required=False, shell_complete=_complete_name)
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
    from ..formats.download import pull

    if name is None:
        for known, published in PUBLISHED.items():
            click.echo(f"{known:<12}{published.size / 1e6:4.0f} MB  cfg/{known}.cfg")
        return
    name = name.lower().removesuffix(".weights")
    if name not in PUBLISHED:
        raise click.UsageError(f"unknown model '{name}'; {suggestion(name, PUBLISHED)}")
    with progress(PUBLISHED[name].size, "B", unit_scale=True, leave=False) as advance:
        path = pull(name, outdir, url=url, timeout=timeout, overwrite=overwrite, progress=advance)
    click.echo(path)
