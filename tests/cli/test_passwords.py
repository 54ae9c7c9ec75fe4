"""Wherever an address is given, its password is in nothing that comes out."""

import json
import os
import socket
import traceback
from importlib import import_module
from pathlib import Path

import click
import pytest
from support import spots
from support.cameras import ScriptedCamera, serving
from support.command_line import darknet, process

from darknet_py import DarknetError, Detector, evaluate
from darknet_py.cli.commands import COMMANDS

MODEL = "spots.cfg", "spots.weights"
SECRET = "hunter2"
SOURCES = [
    f"rtsp://me:{SECRET}' /{SECRET}@127.0.0.1/live",
    f"http://127.0.0.1/user=me_password={SECRET}_channel=1.txt?p={SECRET}",
    f'rtspsrc user-id=me user-pw="{SECRET} {SECRET}" ! appsink',
]


@pytest.fixture(autouse=True)
def model():
    spots.write_model(".")


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise socket.gaierror("no such host")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    return ScriptedCamera(monkeypatch)


def assert_kept_secret(run, *line):
    assert SECRET not in run.out + run.err, line
    for path in Path().rglob("*"):
        assert SECRET not in str(path), line
        if path.is_file() and path.name != "given.txt":
            assert SECRET.encode() not in path.read_bytes(), line


@pytest.mark.parametrize("name", COMMANDS)
def test_in_any_place_on_any_command_line(offline, name):
    command = import_module(f"darknet_py.cli.{name.replace(' ', '_').replace('-', '_')}").command
    takes_data = any((each.metavar or "").startswith("DATA ") for each in command.params)
    files = ["spots.data", *MODEL] if takes_data else [*MODEL]
    flags = [each.opts[0] for each in command.params if isinstance(each, click.Option) and not each.is_flag]
    flags = [flag for flag in flags if flag not in ("-api_key", "-allow_host")]  # `serve` would start
    lines = [[*files[:at], source, *files[at + 1 :]] for source in SOURCES for at in range(len(files) + 1)]
    lines += [[*files, flag, f"http://127.0.0.1/live?p=a,{SECRET} {SECRET}"] for flag in flags]
    for line in lines:
        assert_kept_secret(darknet(*name.split(), *line), *line)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "detector {}",
        "detect spots.cfg {}",
        "detect spots.cfg spots.weights a.png -outdir={}",
        "detector demo spots.cfg spots.weights a.png {}",
        "pull yolov3 -url {}",
    ],
)
def test_in_a_wrong_line(offline, line, source):
    spots.write_picture("a.png")
    run = darknet(*(word.format(source) for word in line.split()))
    assert run.status != 0
    assert_kept_secret(run)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("given", ["{}", "given.txt", "-"])
def test_in_a_run_that_works_and_then_drops(monkeypatch, source, given):
    camera = ScriptedCamera(monkeypatch, (0, [0.1] * 2))
    Path("given.txt").write_text(source)
    outputs = "-out", "found.json", "-outdir", "drawn", "-crops", "crops"
    run = darknet("detect", *MODEL, given.format(source), *outputs, stdin=source)
    assert "has dropped" in run.err
    assert len(json.loads(Path("found.json").read_text())) == len(os.listdir("crops/red")) == 2
    assert [Path(name).suffix for name in os.listdir("drawn")] == [".mp4"]
    assert camera.sources[0] == source
    assert_kept_secret(run)


def test_in_ffmpegs_own_messages(monkeypatch):
    """It quotes the address of a segment that it cannot fetch. The file comes first, to start FFmpeg."""
    monkeypatch.delenv("OPENCV_FFMPEG_LOGLEVEL", raising=False)
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\ngone.ts\n#EXT-X-ENDLIST\n"
    with serving(lambda path: playlist if path.endswith(".m3u8") else None) as host:
        inputs = spots.write_video("a.avi", 1), f"http://me:{SECRET}@{host}/live.m3u8"
        with process("detect", *MODEL, *inputs) as child:
            printed = "".join(child.communicate())
    assert f"cannot open http://{host}/live.m3u8" in printed
    assert SECRET not in printed


@pytest.mark.parametrize("source", SOURCES)
def test_in_the_librarys_results_log_and_traceback(monkeypatch, caplog, source):
    ScriptedCamera(monkeypatch, (0, [0]))
    results = Detector(*MODEL).stream(source)
    found = next(results)
    with pytest.raises(DarknetError, match="lost") as raised:
        next(results)
    assert SECRET not in found.to_json() + caplog.text + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("source", [*SOURCES, Path(SOURCES[0])])
def test_given_to_the_library_in_place_of_a_file(source):
    detector = Detector(*MODEL)
    found = detector(spots.picture())
    for call in (Detector, detector, found.save, lambda data: evaluate(data, *MODEL)):
        with pytest.raises(DarknetError) as raised:
            call(source)
        assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("line", ["detector valid", "detector map -report report"])
def test_among_the_pictures_of_a_set(source, line):
    spots.write_picture("a.png", (0, 0, spots.RED))
    Path("a.txt").write_text("0 .1 .1 .2 .2")
    Path("given.txt").write_text(f"a.png\n{source}\n")
    Path("set.data").write_text("valid=given.txt\nnames=spots.names\neval=kitti\n")
    run = darknet(*line.split(), "set.data", *MODEL)
    assert run.status == 1
    assert_kept_secret(run)


def test_an_address_that_is_not_utf8_is_refused():
    run = darknet("detect", *MODEL, "rtsp://me:\udce9@127.0.0.1/live")
    assert (run.status, "not UTF-8" in run.err) == (1, True)


def test_an_address_that_was_pasted_with_a_space_before_it(offline):
    run = darknet("detect", *MODEL, f" rtsp://camera.invalid/live?pwd=my {SECRET}")
    assert (run.status, SECRET in run.out + run.err) == (1, False)
    assert "has a space before it" in run.err
