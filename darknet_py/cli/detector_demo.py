import itertools
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ..errors import DarknetError
from ..formats.files import refuse_to_replace, wrap_os_errors
from ..formats.records import RecordFile
from ..tasks.names import names_file_of
from .console import echo, log, progress
from .detecting import detector_options, ext_output_option, load_detector, object_lines, split_data
from .many import font_option
from .options import PATH, files_argument, network_options, split_model

if TYPE_CHECKING:
    from ..vision.pictures import Picture


@click.command(
    epilog="""\b
Examples:
  darknet detector demo cfg/coco.data cfg/yolov4-tiny.cfg yolov4-tiny.weights -c 0
  darknet detector demo obj.data obj.cfg obj.weights in.mp4 -out_filename out.mp4 -dont_show
  darknet detector demo obj.data obj.cfg obj.weights rtsp://camera/live -json_file_output found.jsonl
"""
)
@files_argument("DATA CFG WEIGHTS [VIDEO]")
@detector_options
@ext_output_option
@click.option(
    "-c", "camera", type=click.IntRange(0, 9999), default=0, metavar="N", help="Camera.  [default: 0]"
)
@click.option("-out_filename", type=PATH, metavar="FILE", help="Save the drawn video, at the source's rate.")
@click.option("-json_file_output", type=PATH, metavar="FILE", help="Results as JSON; or .jsonl or .csv.")
@click.option("-prefix", type=PATH, metavar="NAME", help="Save drawn frames as NAME_00000001.jpg and so on.")
@click.option("-dont_show", is_flag=True, help="Open no window.")
@click.option(
    "-time_limit_sec", type=click.FloatRange(min=0), default=0, metavar="S", help="Stop after this."
)
@font_option
@click.option(
    "-batch", type=click.IntRange(1, 1024), default=1, metavar="N", help="Frames in each forward pass."
)
@network_options
def command(
    files: tuple[str, ...],
    settings: dict[str, Any],
    options: dict[str, Any],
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
    """
    from ..tasks.saving import Background
    from ..vision import video
    from ..vision.fonts import load_font

    data, rest = split_data(files)
    cfg, weights, sources = split_model(rest)
    if len(sources) > 1:
        raise click.UsageError(f"expected one VIDEO, not {len(sources)}")
    settings["names"] = settings["names"] or names_file_of(data)
    for output in filter(None, (out_filename, json_file_output)):
        refuse_to_replace(output, *files, settings["names"], font)
    if out_filename:
        video.codec_for(out_filename)
    load_font(font)
    detector = load_detector(cfg, weights, settings, options)

    with ExitStack() as stack:
        source = stack.enter_context(closing(video.Video(sources[0] if sources else camera)))
        # A live picture should not lag, but a recording should miss nothing.
        newest_only = source.live and not (out_filename or json_file_output or prefix)
        frames = stack.enter_context(closing(source.frames(newest_only)))
        first = next(frames)

        savers: list[Callable[[Picture], None]] = []
        if prefix:
            savers.append(_numbered_pictures(prefix))
        if out_filename:
            size = first.shape[1], first.shape[0]
            savers.append(stack.enter_context(video.video_file(out_filename, source.fps, size)))
        records = json_file_output and stack.enter_context(closing(RecordFile(json_file_output)))
        show = None
        if not (dont_show or prefix):
            if video.has_display():
                show = stack.enter_context(video.window("Demo"))
            else:
                log.info("no display (or a headless OpenCV), so no window; -out_filename saves the video")
        count = stack.enter_context(progress(source.length, "frame"))
        background = stack.enter_context(closing(Background(_raise, threads=1)))  # one keeps the order

        started = last = perf_counter()
        for number, found in enumerate(detector.stream(itertools.chain([first], frames), batch=batch), 1):
            if records:
                records.write(found._frame(number))
            if savers or show:
                drawn = found.draw(font)
            for save in savers:
                background.submit(save, drawn)
            now = perf_counter()
            rates = f"FPS:{1 / (now - last):.1f} \t AVG_FPS:{number / (now - started):.1f}"
            echo(
                "\n".join(
                    ["Objects:\n", *object_lines(found, detector.network.dialect, ext_output), "", rates]
                )
            )
            count()
            last = now
            if (show and not show(drawn)) or 0 < time_limit_sec < now - started:
                break


def _numbered_pictures(prefix: str) -> "Callable[[Picture], None]":
    from ..vision.pictures import save_picture

    folder, numbers = Path(f"{prefix}_").parent, itertools.count(1)
    with wrap_os_errors(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)
    return lambda picture: save_picture(f"{prefix}_{next(numbers):08d}.jpg", picture)


def _raise(error: DarknetError) -> NoReturn:
    raise error
