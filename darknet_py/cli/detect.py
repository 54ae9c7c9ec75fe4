from typing import Any

import click

from .detecting import detect_pictures, picture_options
from .options import files_argument, split_model


@click.command(
    epilog="""\b
Examples:
  darknet detect cfg/yolov3.cfg yolov3.weights data/dog.jpg
  darknet detect model.cfg model.weights photos/ -outdir drawn -out found.json
  darknet detect model.gguf 'photos/**/*.jpg' -classes dog,cat -crops pets
  find . -name '*.png' | darknet detect model.cfg model.weights - -out found.csv
"""
)
@files_argument("CFG WEIGHTS [INPUT]...")
@picture_options
def command(files: tuple[str, ...], **flags: Any) -> None:
    """Find objects in pictures.

    An INPUT is a picture, a folder, a glob or a .txt list of paths. With none, paths are asked for on
    standard input; `-` reads them without the prompt. One picture is drawn to predictions.jpg, and
    several only with -outdir.
    """
    detect_pictures(None, *split_model(files), **flags)
