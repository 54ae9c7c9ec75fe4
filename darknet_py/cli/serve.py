from typing import TYPE_CHECKING

import click

from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_model
from .batch_job import style_options
from .detecting import apply_detect_threshold, detector_options, load_detector, make_tile_hint
from .listening import access_from_flags, host_options, port_option

if TYPE_CHECKING:
    from ..vision.drawing import Style


@declare.command("CFG WEIGHTS")
@port_option("-port", "Listen on this port", default=5000)
@host_options
@declare.option(
    "-picture_memory MIB", click.IntRange(min=1), "The most for all the pictures being decoded.", default=512
)
@detector_options
@style_options
@declare.network_options
def command(
    files: Files,
    port: int,
    host: str,
    api_key: str | None,
    allow_host: tuple[str, ...],
    picture_memory: int,
    settings: Keywords,
    style: "Style",
    options: Keywords,
) -> None:
    """Find objects in pictures sent over HTTP, as DeepStack does for Frigate and Home Assistant.

    The address that it prints has a page to try pictures on.

    Examples:
      darknet serve cfg/yolov4-tiny.cfg yolov4-tiny.weights
      curl -F image=@dog.jpg http://127.0.0.1:5000/v1/vision/detection
      curl -F image=@dog.jpg -F format=jpg http://127.0.0.1:5000/v1/detect -o drawn.jpg
    """
    from ..server.api import detection_app
    from ..server.hosting import serve_until_interrupted
    from ..server.limits import Limits

    cfg, weights, rest = split_model(files)
    refuse_surplus(rest, "pictures come from the clients")
    access = access_from_flags(api_key, allow_host)
    limits = Limits(decoded_bytes=picture_memory << 20)
    detector = load_detector(cfg, weights, settings, options)
    apply_detect_threshold(detector, settings)
    app = detection_app(detector, style, access, limits, make_tile_hint(detector))
    serve_until_interrupted(app, host, port)
