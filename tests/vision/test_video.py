"""Reading videos to their true end, and writing copies that last as long. PyAV makes and measures them."""

import itertools
import json
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support import spots
from support.command_line import darknet

from darknet_py.errors import DiskFullError
from darknet_py.vision import recording
from darknet_py.vision.recording import Recording

av = pytest.importorskip("av")

MODEL = "spots.cfg", "spots.weights"


@pytest.fixture(autouse=True)
def model():
    spots.write_model(".")


@pytest.fixture(params=["h264", "mpeg4"])
def codec(request, monkeypatch):
    """With the video extra, and without."""
    if request.param == "mpeg4":
        monkeypatch.setitem(sys.modules, "av", None)
    return request.param


def write_film(path, milliseconds, rate=25, spoilt=()):
    """A frame at each time. The data of those in `spoilt` is zeroed."""
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate, {"g": "1"}, width=64, height=48, pix_fmt="yuv420p")
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for time in milliseconds:
            frame = av.VideoFrame.from_ndarray(spots.picture((0, 0, spots.RED), size=(64, 48)), "bgr24")
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    data = bytearray(Path(path).read_bytes())
    with av.open(path) as file:
        for number, packet in enumerate(file.demux(), 1):
            if number in spoilt:
                data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    Path(path).write_bytes(data)
    return path


def records(path="found.json"):
    return [(frame["frame_id"], frame["time"]) for frame in json.loads(Path(path).read_text())]


@pytest.mark.parametrize("spoilt", [[8], [1], [3, 4, 5, 17]])
def test_bad_frames_are_skipped_and_reported(spoilt):
    run = darknet(
        "detect", *MODEL, write_film("a.mp4", range(0, 800, 40), spoilt=spoilt), "-out", "found.json"
    )
    assert "bad frames skipped" in run.err
    sound = [number for number in range(1, 21) if number not in spoilt]
    assert records() == [(number, pytest.approx(0.04 * (number - 1))) for number in sound]


@pytest.mark.parametrize(
    ("rate", "times", "seconds"),
    [
        (25, [0, 40, 80, 600, 640, 1500, 1540, 2900, 2940, 2980], 3),
        (Fraction(1, 2), [0, 2000, 4000], 6),
        (1000, range(0, 2000, 100), 2),
    ],
    ids=["variable", "slow", "absurd"],
)
def test_records_and_the_drawn_copy_keep_the_frames_times(codec, rate, times, seconds):
    line = "detector", "demo", *MODEL, write_film("a.mkv", times, rate), "-dont_show"
    assert "warning" not in darknet(*line, "-out_filename", "out.mp4", "-json_file_output", "found.json").err
    assert [time for _, time in records()] == pytest.approx([time / 1000 for time in times])
    with av.open("out.mp4") as file:
        assert file.duration / av.time_base == pytest.approx(seconds, rel=0.05)
        assert file.streams.video[0].codec_context.name == codec


def test_h264_is_laid_out_for_browsers():
    assert darknet("detect", *MODEL, spots.write_video("a.avi", 3), "-out", "out.mp4").status == 0
    data = Path("out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open("out.mp4") as file:
        assert file.streams.video[0].format.name == "yuv420p"


def test_odd_sides_are_padded_and_not_cut(codec):
    (film := Recording("out.mp4")).add(np.zeros((21, 33, 3), np.uint8), 0)
    film.close()
    assert [frame.shape for frame in spots.read_video("out.mp4")] == [(22, 34, 3)]


def test_a_filling_disk_ends_the_video_while_it_can_still_be_finished(codec, monkeypatch):
    rooms = itertools.chain([1 << 30] * 4, itertools.repeat(0))
    monkeypatch.setattr(recording, "_room", lambda _: next(rooms))
    film = Recording("out.mp4")
    with pytest.raises(DiskFullError):
        list(map(film.add, itertools.repeat(spots.picture()), np.arange(100) / 25))
    film.close()
    assert len(spots.read_video("out.mp4")) == 10


def test_videos_and_pictures_share_a_run():
    inputs = spots.write_video("a.avi", 2, fps=4), spots.write_picture("b.png"), spots.write_video("c.avi", 3)
    assert darknet("detect", *MODEL, *inputs, "-outdir", "drawn", "-out", "found.json").status == 0
    frames = json.loads(Path("found.json").read_text())
    assert [(each["frame_id"], each["filename"]) for each in frames] == list(
        enumerate(["a.avi"] * 2 + ["b.png"] + ["c.avi"] * 3, 1)
    )
    assert [len(spots.read_video(f"drawn/{name}.avi")) for name in "ac"] == [2, 3]
