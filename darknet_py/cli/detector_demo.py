import functools
import os
import threading
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NoReturn

import click

from ..errors import DarknetError
from ..formats.files import make_folder
from ..formats.lists import is_video_name
from ..formats.records import FrameWriter
from ..importers.names import names_file_of
from . import declare
from .arguments import Files, Keywords, split_data, split_model, starts_with_data
from .batch_job import style_options
from .console import echo, log, output_named
from .detecting import detector_options, ext_output_option, load_detector, object_lines, tile_hinter
from .feeds import open_feeds
from .listening import host_options, port_option
from .runner import Run
from .signals import uninterrupted
from .tracking import print_totals, tracking_options

if TYPE_CHECKING:
    from ..tasks.tracking import Tracker
    from ..vision.drawing import Style
    from ..vision.pictures import Picture


@declare.command("[DATA] CFG WEIGHTS [VIDEO]")
@detector_options
@tracking_options
@ext_output_option
@declare.option("-c N", click.IntRange(0, 9999), "Camera.", "camera", default=0)
@declare.option("-out_filename FILE", declare.PATH, "Save the drawn video.")
@declare.option(
    "-json_file_output FILE", declare.PATH, "Results as JSON, .jsonl or .csv; - for standard output."
)
@declare.option("-out FILE", declare.PATH, "Either of those two, by its suffix.")
@declare.option("-prefix NAME", declare.PATH, "Save drawn frames as NAME_00000001.jpg and so on.")
@declare.flag("-dont_show", "Open no window.")
@declare.flag("-dontdraw_bbox", "Show and save the frames without boxes.")
@declare.flag("-benchmark", "Open no window, and print only the frame rate.")
@declare.option("-time_limit_sec S", declare.SECONDS, "Stop after this; 0 for never.", default=0)
@declare.reconnect_option
@port_option("-mjpeg_port", "Stream the drawn video on this port")
@port_option("-json_port", "Stream the records on this port")
@host_options
@style_options
@declare.batch_option
@declare.network_options
def command(
    files: Files,
    settings: Keywords,
    tracker: "Tracker | None",
    options: Keywords,
    ext_output: bool,
    camera: int,
    out_filename: str | None,
    json_file_output: str | None,
    out: str | None,
    prefix: str | None,
    dont_show: bool,
    dontdraw_bbox: bool,
    benchmark: bool,
    time_limit_sec: float,
    reconnect: float,
    mjpeg_port: int | None,
    json_port: int | None,
    host: str,
    api_key: str | None,
    allow_host: tuple[str, ...],
    style: "Style",
    batch: int,
) -> None:
    """Find objects in a video file, a stream's URL or, with no VIDEO, a camera.

    A window opens where there is a display; Esc or q closes it.

    Examples:
      darknet detector demo cfg/yolov4-tiny.cfg yolov4-tiny.weights -c 0
      darknet detector demo obj.data obj.cfg obj.weights in.mp4 -out_filename out.mp4 -dont_show
      darknet detector demo obj.cfg obj.weights street.mp4 -count_line 0,300,640,300
      darknet detector demo obj.data obj.cfg obj.weights rtsp://camera/live -json_file_output found.jsonl
      darknet detector demo obj.cfg obj.weights -c 0 -dont_show -mjpeg_port 8090 -json_port 8070
    """
    from ..tasks.detections import frame_of
    from ..tasks.pipeline import run_task
    from ..tasks.saving import Background
    from ..tasks.sources import frames_of, stamped
    from ..vision import display
    from ..vision.recording import Recording
    from ..vision.video import Video

    data, cfg, weights, sources = (
        split_data(files) if starts_with_data(files) else (None, *split_model(files))
    )
    if len(sources) > 1:
        raise click.UsageError(f"expected one VIDEO, not {len(sources)}")
    if out:
        out_filename, json_file_output = (
            (out, json_file_output) if is_video_name(out) else (out_filename, out)
        )
    if out_filename and os.path.realpath(out_filename) == os.path.realpath(json_file_output or "."):
        raise click.UsageError(f"{out_filename} cannot hold both the video and the records")
    settings["names"] = settings["names"] or (data and names_file_of(data))
    detector = load_detector(cfg, weights, settings, options)

    with Run() as run:
        run.on_result = tile_hinter(detector)
        picture_feed, record_feed = open_feeds(run, mjpeg_port, json_port, host, api_key, allow_host)
        wants_window = not (dont_show or prefix or benchmark)
        has_window = wants_window and display.has_display()  # it is slow, so no stream is left waiting for it
        video = Video(sources[0] if sources else camera, reconnect)
        if tracker:
            run.callback(print_totals, tracker, detector.class_names, json_file_output == "-")
        columns = ["time", *["track_id"] * bool(tracker)]
        recording = run.closing(Recording(out_filename, video.fps)) if out_filename else None
        records = (
            run.closing(FrameWriter(output_named(json_file_output), columns)) if json_file_output else None
        )
        background = run.closing(Background(_raise, threads=1))  # one keeps the order
        show = None
        if has_window:
            show = run.enter_context(display.window("Demo"))
        elif wants_window:
            log.info("no display (or a headless OpenCV), so no window; -out_filename saves the video")

        # A live picture should not lag, but a recording should miss nothing.
        frames = frames_of(video, newest_only=video.live and not (recording or records or prefix))
        results = stamped(lambda pictures: run_task(detector, pictures, batch), frames)
        started = last = perf_counter()
        if 0 < time_limit_sec < threading.TIMEOUT_MAX:  # a source that is away gives the loop no turn
            timer = threading.Timer(time_limit_sec, video.stop)
            run.callback(timer.cancel)
            timer.start()
        for found in run.each(results, video.length, "frame"):
            found = tracker(found) if tracker else found
            draw = functools.cache(functools.partial((found[:0] if dontdraw_bbox else found).draw, *style))
            if recording or prefix or show:
                drawn = draw()
            if picture_feed:
                picture_feed.send(draw)
            if record_feed:
                record_feed.send(frame_of(found)._replace(filename=None))
            with uninterrupted():
                if records:
                    records.write(frame_of(found)._replace(filename=None))
                if recording:
                    background.submit(recording.add, drawn, found.time)
                if prefix:
                    background.submit(_save_frame, f"{prefix}_{found.frame_id:08d}.jpg", drawn)
            now = perf_counter()
            rates = f"FPS:{1 / (now - last):.1f} \t AVG_FPS:{run.count / (now - started):.1f}"
            objects = ["Objects:\n", *object_lines(found, detector.network.dialect, ext_output), ""]
            if json_file_output != "-":
                echo(rates if benchmark else "\n".join([*objects, rates]))
            last = now
            if (show and not show(drawn)) or 0 < time_limit_sec < now - started:
                break


def _save_frame(path: str, picture: "Picture") -> None:
    from ..vision.pictures import save_picture

    make_folder(Path(path).parent)
    save_picture(path, picture)


def _raise(error: DarknetError) -> NoReturn:
    raise error
