import os
from typing import TYPE_CHECKING, Any

import click

from .classifying import classify_options, classify_pictures
from .console import load_and_report
from .options import files_argument, split_model

if TYPE_CHECKING:
    from ..network import Network

_IMAGENET_DATA, _IMAGENET_CLASSES = "cfg/imagenet1k.data", 1000


@click.command(
    epilog="""\b
Examples:
  darknet classify darknet19.cfg darknet19.weights data/dog.jpg -names imagenet.shortnames.list
  darknet classify mnist.cfg mnist.weights digits/ -t 1 -json
"""
)
@files_argument("CFG WEIGHTS [INPUT]...")
@classify_options
def command(files: tuple[str, ...], top: int, names: str | None, options: dict[str, Any], **how: Any) -> None:
    """Print the five likeliest classes of each picture.

    An INPUT is a picture, a folder, a glob or a .txt list of paths. With none, paths are asked for on
    standard input; `-` reads them without the prompt.
    """
    from ..tasks.classifier import Classifier

    cfg, weights, arguments = split_model(files)
    network = load_and_report(cfg, weights, **options)
    classifier = Classifier(network, names=names or _imagenet_names(network), top=top or 5)
    classify_pictures(classifier, arguments, **how)


def _imagenet_names(network: "Network") -> str | None:
    """The C programs' choice, for a model that it suits and that has no names of its own."""
    from ..network import model_of

    model = model_of(network)
    has_own = model.names or (model.cfg_path and model.cfg_path.with_suffix(".names").exists())
    suits = model.layers[model.default_outputs[-1]].outputs == _IMAGENET_CLASSES
    return _IMAGENET_DATA if suits and not has_own and os.path.isfile(_IMAGENET_DATA) else None
