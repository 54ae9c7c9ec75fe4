from typing import Any

import click

from ..formats.data import read_data
from ..importers.names import names_file_of
from .classifying import classify_options, classify_pictures
from .console import load_and_report
from .options import files_argument, split_data


@click.command(
    epilog="\b\nExample:\n  darknet classifier predict cifar.data cifar.cfg cifar.weights ship.png -t 3"
)
@files_argument("DATA CFG WEIGHTS [INPUT]...")
@classify_options
def command(files: tuple[str, ...], top: int, names: str | None, options: dict[str, Any], **how: Any) -> None:
    """Print the likeliest classes of each picture, with the names and the `top` that DATA gives.

    An INPUT is a picture, a folder, a glob or a .txt list of paths. With none, paths are asked for on
    standard input; `-` reads them without the prompt.
    """
    from ..tasks.classifier import Classifier

    data, cfg, weights, arguments = split_data(files)
    top, names = top or read_data(data).integer("top") or 1, names or names_file_of(data)
    classifier = Classifier(load_and_report(cfg, weights, **options), names=names, top=top)
    classify_pictures(classifier, arguments, **how)
