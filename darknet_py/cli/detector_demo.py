import itertools
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NoReturn

import click

from ..errors import DarknetError
from ..formats.files import make_folder, refuse_to_replace
from ..formats.records import FrameWriter
from ..importers.names import names_file_of
from . import declare
from .arguments import Files, Keywords, split_data
from .batch_job import font_option
from .console import echo, log
from .detecting import detector_options, ext_output_option, load_detector, object_lines
from .runner import Run

if TYPE_CHECKING:
    from ..vision.pictures import Picture


@declare.command("DATA CFG WEIGHTS [VIDEO]")
@detector_options
@ext_output_option
@declare.option("-c N", click.IntRange(0, 9999), "Camera.", "camera", default=0)
@declare.option("-out_filename FILE", declare.PATH, "Save the drawn video, at the source's rate.")
@declare.option("-json_file_output FILE", declare.PATH, "Results as JSON; or .jsonl or .csv.")
@declare.option("-prefix NAME", declare.PATH, "Save drawn frames as NAME_00000001.jpg and so on.")
@declare.flag("-dont_show", "Open no window.")
@declare.option("-time_limit_sec S", click.FloatRange(min=0), "Stop after this; 0 for never.", default=0)
@font_option
@declare.batch_option
@declare.network_options
def command(
    files: Files,
    settings: Keywords,
    options: Keywords,
    ext_output: bool,
    camera: int,
    out_filename: str | None,
    json_file_output: str | None,
    prefix: str | None,
    dont_show: bool,
    time_limit_sec: float,
    font: str | None,
    batch: int,
) -> None:
    """Find objects in a video file, a stream's URL or, with no VIDEO, a camera.

    A window opens where there is a display; Esc or q closes it.

    Examples:
      darknet detector demo cfg/coco.data cfg/yolov4-tiny.cfg yolov4-tiny.weights -c 0
      darknet detector demo obj.data obj.cfg obj.weights in.mp4 -out_filename out.mp4 -dont_show
      darknet detector demo obj.data obj.cfg obj.weights rtsp://camera/live -json_file_output found.jsonl
    """
    from ..tasks.detections import frame_of
    from ..tasks.saving import Background
    from ..vision import video
    from ..vision.fonts import load_font

    data, cfg, weights, sources = split_data(files)
    if len(sources) > 1:
        raise click.UsageError(f"expected one VIDEO, not {len(sources)}")
    settings["names"] = settings["names"] or names_file_of(data)
    for output in filter(None, (out_filename, json_file_output)):
        refuse_to_replace(output, *files, settings["names"], font)
    if out_filename:
        video.codec_for(out_filename)
    load_font(font)
    detector = load_detector(cfg, weights, settings, options)

    with Run() as run:
        source = run.enter_context(closing(video.Video(sources[0] if sources else camera)))
        # A live picture should not lag, but a recording should miss nothing.
        newest_only = source.live and not (out_filename or json_file_output or prefix)
        frames = run.enter_context(closing(source.frames(newest_only)))
        first = next(frames)

        savers: list[Callable[[Picture], None]] = []
        if prefix:
            savers.append(_numbered_pictures(prefix))
        if out_filename:
            size = first.shape[1], first.shape[0]
            savers.append(run.enter_context(video.video_file(out_filename, source.fps, size)))
        records = json_file_output and run.enter_context(closing(FrameWriter(json_file_output)))
        show = None
        if not (dont_show or prefix):
            if video.has_display():
                show = run.enter_context(video.window("Demo"))
            else:
                log.info("no display (or a headless OpenCV), so no window; -out_filename saves the video")
        background = run.enter_context(closing(Background(_raise, threads=1)))  # one keeps the order

        started = last = perf_counter()
        results = detector.stream(itertools.chain([first], frames), batch=batch)
        for found in run.each(results, source.length, "frame"):
            if records:
                records.write(frame_of(found, run.count))
            if savers or show:
                drawn = found.draw(font)
            for save in savers:
                background.submit(save, drawn)
            now = perf_counter()
            rates = f"FPS:{1 / (now - last):.1f} \t AVG_FPS:{run.count / (now - started):.1f}"
            objects = object_lines(found, detector.network.dialect, ext_output)
            echo("\n".join(["Objects:\n", *objects, "", rates]))
            last = now
            if (show and not show(drawn)) or 0 < time_limit_sec < now - started:
                break


def _numbered_pictures(prefix: str) -> "Callable[[Picture], None]":
    from ..vision.pictures import save_picture

    make_folder(Path(f"{prefix}_").parent)
    numbers = itertools.count(1)
    return lambda picture: save_picture(f"{prefix}_{next(numbers):08d}.jpg", picture)


def _raise(error: DarknetError) -> NoReturn:
    raise error
