from typing import Any

from . import declare
from .arguments import Files, split_model
from .detecting import detect_pictures, picture_options


@declare.command("CFG WEIGHTS [INPUT]...")
@picture_options
def command(files: Files, **flags: Any) -> None:
    """Find objects in pictures and videos.

    One picture is drawn to predictions.jpg, and several only with -outdir.

    Examples:
      darknet detect cfg/yolov3.cfg yolov3.weights data/dog.jpg
      darknet detect model.cfg model.weights photos/ -outdir drawn -out found.json
      darknet detect model.gguf 'photos/**/*.jpg' -classes dog,cat -crops pets
      find . -name '*.png' | darknet detect model.cfg model.weights - -out found.csv
    """
    detect_pictures(None, *split_model(files), **flags)
