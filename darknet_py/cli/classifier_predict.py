from typing import Any

from ..formats.data import read_data
from ..importers.names import names_file_of
from . import declare
from .arguments import Files, Keywords, split_data
from .classify import classify_options, classify_pictures
from .console import load_and_report


@declare.command("DATA CFG WEIGHTS [INPUT]...")
@classify_options
def command(files: Files, top: int, names: str | None, options: Keywords, **flags: Any) -> None:
    """Print the likeliest classes of each picture, with the names and the `top` that DATA gives.

    Examples:
      darknet classifier predict cifar.data cifar.cfg cifar.weights ship.png -t 3
    """
    from ..tasks.classifier import Classifier

    data, cfg, weights, arguments = split_data(files)
    top = top or read_data(data).integer("top") or 1
    names = names or names_file_of(data)
    classifier = Classifier(load_and_report(cfg, weights, **options), names=names, top=top)
    classify_pictures(classifier, arguments, **flags)
