from typing import Any

import click

from .detecting import detect_pictures, picture_options
from .options import files_argument, split_data


@click.command(
    epilog="""\b
Examples:
  darknet detector test cfg/coco.data cfg/yolov4.cfg yolov4.weights data/dog.jpg -ext_output
  darknet detector test obj.data obj.cfg obj.weights -out result.json < pictures.txt
  darknet detector test obj.data obj.cfg obj.weights unlabelled/ -save_labels
"""
)
@files_argument("DATA CFG WEIGHTS [INPUT]...")
@picture_options
def command(files: tuple[str, ...], **flags: Any) -> None:
    """Find objects in pictures, with the class names that DATA points to.

    An INPUT is a picture, a folder, a glob or a .txt list of paths. With none, paths are asked for on
    standard input; `-` reads them without the prompt. One picture is drawn to predictions.jpg, and
    several only with -outdir.
    """
    detect_pictures(*split_data(files), **flags)
