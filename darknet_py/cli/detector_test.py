from typing import Any

from . import declare
from .arguments import Files, split_data
from .detecting import detect_pictures, picture_options


@declare.command("DATA CFG WEIGHTS [INPUT]...")
@picture_options
def command(files: Files, **flags: Any) -> None:
    """Find objects in pictures, with the class names that DATA points to.

    One picture is drawn to predictions.jpg, and several only with -outdir.

    Examples:
      darknet detector test cfg/coco.data cfg/yolov4.cfg yolov4.weights data/dog.jpg -ext_output
      darknet detector test obj.data obj.cfg obj.weights -out result.json < pictures.txt
      darknet detector test obj.data obj.cfg obj.weights unlabelled/ -save_labels
    """
    detect_pictures(*split_data(files), **flags)
