"""The one rule for what commands write: nothing of the user's is lost, and nor is the work so far."""

import csv
import errno
import json
import os
import signal
from pathlib import Path

import pytest
from support import spots
from support.command_line import darknet, process
from support.spots import BLUE, GREEN, RED, write_picture
from support.system import WINDOWS, link, needs_posix

from darknet_py.cli.signals import Stopped, stopping_on_signals, uninterrupted

MODEL = "spots.cfg spots.weights"


@pytest.fixture(autouse=True)
def folder():
    spots.write_model(".")
    for name, spot in {"a": (0, 0, RED), "b": (1, 2, GREEN), "c": (3, 3, BLUE)}.items():
        write_picture(f"set/{name}.png", spot)
    Path("set/a.txt").write_text("0 0.125 0.125 0.25 0.25\n")
    Path("list.txt").write_text("set/a.png\nset/b.png\nset/c.png\n")
    Path("set.data").write_text("names=spots.names\nvalid=list.txt\neval=coco\nresults=.\n")
    spots.write_video("film.avi", 3)


def run(line, status=0, stdin=""):
    done = darknet(*line.split(), stdin=stdin)
    assert done.status == status, done.err
    return done


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def recorded(name):
    with open(name, newline="") as file:
        read = {".json": json.load, ".jsonl": lambda lines: map(json.loads, lines), ".csv": csv.DictReader}
        return [(int(row["frame_id"]), row["filename"]) for row in read[Path(name).suffix](file)]


WRITERS = [
    (f"detect {MODEL} set/a.png -out", "out.png"),
    (f"detect {MODEL} list.txt -out", "out.json"),
    (f"detect {MODEL} film.avi -out", "out.mp4"),
    (f"detector demo {MODEL} film.avi -out_filename", "out.avi"),
    (f"detector demo {MODEL} film.avi -json_file_output", "out.csv"),
    (f"detector valid set.data {MODEL} -out", "out.json"),
    (f"detector map set.data {MODEL} -plot", "out.png"),
    (f"profile {MODEL} set/a.png -trace", "out.json"),
    (f"convert {MODEL} -overwrite", "out.weights"),
]


@pytest.mark.parametrize(("line", "name"), WRITERS)
def test_every_command_keeps_the_rule(line, name):
    os.link("spots.weights", name)
    before = contents()
    assert "also an input" in run(f"{line} {name}", 1).err
    assert contents() == before

    (out := Path(name)).unlink()
    out.write_text("mine")
    out.chmod(0o400)
    before = contents()
    assert "read-only" in run(f"{line} {name}", 1).err
    assert contents() == before

    out.chmod(0o600)
    mode = out.stat().st_mode  # of which Windows keeps only whether it can be written
    run(f"{line} {name}")
    assert out.read_bytes() != b"mine"
    assert out.stat().st_mode == mode
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("given", ["list.txt", "set", "set/*.png", "-"])
def test_a_picture_is_an_input_however_it_was_named(given):
    link("set/a.png", "out.json")
    before = contents()
    assert "also an input" in run(f"detect {MODEL} {given} -out out.json", 1, stdin="set/a.png").err
    assert contents() == before


@pytest.mark.parametrize("flags", ["", "-overwrite"])
def test_a_numbered_copy_never_lands_on_a_photo(flags):
    photo = write_picture("set/a-2.png").read_bytes()
    for _ in range(2):
        run(f"detect {MODEL} set/a.png -outdir set {flags}")
        assert Path("set/a-2.png").read_bytes() == photo
        assert sorted(path.name for path in Path("set").glob("a*.png")) == ["a-2.png", "a-3.png", "a.png"]


def test_a_photo_of_the_same_name_in_outdir_needs_overwrite():
    photo = write_picture("album/a.png").read_bytes()
    run(f"detect {MODEL} set/a.png -outdir album")
    assert Path("album/a.png").read_bytes() == photo
    run(f"detect {MODEL} set/a.png -outdir album -overwrite")
    assert Path("album/a.png").read_bytes() != photo


@pytest.mark.parametrize(
    "line",
    [
        f"detect {MODEL} st/ -out old.json -outdir new -crops newer",
        f"detect {MODEL} - -out old.json",
        f"detect {MODEL} gone.mp4 -out old.mp4",
        f"detector demo {MODEL} gone.mp4 -json_file_output old.json -out_filename old.mp4",
        f"detector valid set.data {MODEL} -out old",
    ],
)
def test_a_run_with_nothing_to_write_touches_nothing(line):
    for name in ("old.json", "old.mp4"):
        Path(name).write_text("results")
    Path("list.txt").write_text("gone.png")
    before = contents()
    run(line, 1)
    assert contents() == before


@pytest.mark.parametrize("name", ["found.json", "found.jsonl", "found.csv"])
@pytest.mark.parametrize("torn", [0, 20])
def test_resume_does_only_what_is_left(name, torn):
    run(f"detect {MODEL} set/a.png set/b.png -out {name} -resume -outdir drawn")
    os.truncate(name, os.path.getsize(name) - torn)
    out = run(f"detect {MODEL} list.txt -out {name} -resume -outdir drawn").out
    assert [picture for picture in "abc" if f"set/{picture}.png" in out] == (["b", "c"] if torn else ["c"])
    assert recorded(name) == [(1, "set/a.png"), (2, "set/b.png"), (3, "set/c.png")]
    assert sorted(os.listdir("drawn")) == ["a.png", "b.png", "c.png"]
    before = contents()
    assert not run(f"detect {MODEL} set -out {name} -resume").out
    assert contents() == before


def test_resume_leaves_other_files_alone():
    Path("notes.json").write_text('{"mine": 1}')
    assert "cannot resume" in run(f"detect {MODEL} set -out notes.json -resume", 1).err
    assert Path("notes.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    "line", [f"detect {MODEL} set", f"detector demo {MODEL} film.avi", f"detector valid set.data {MODEL}"]
)
def test_a_dash_sends_json_and_nothing_else_to_standard_output(line):
    before = contents()
    assert len(json.loads(run(f"{line} -out -").out)) >= 3
    assert contents() == before


def test_an_output_that_is_open_elsewhere_is_replaced_or_windows_says_why_not():
    Path("out.png").write_text("mine")
    with open("out.png"):
        done = run(f"detect {MODEL} set/a.png -out out.png", status=1 if WINDOWS else 0)
    assert ("open in another program" in done.err) == WINDOWS
    assert (Path("out.png").read_bytes() == b"mine") == WINDOWS
    assert not list(Path().glob(".*"))


def test_a_full_disk_stops_the_run_and_the_records_vouch_for_what_is_there(monkeypatch):
    Path("list.txt").write_text("set/a.png\n" * 200)
    write = Path.write_bytes

    def filling(path, data):
        write(path, data)
        if len(os.listdir("drawn")) > 10:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", filling)
    assert run(f"detect {MODEL} list.txt -out found.json -outdir drawn", 1).err.count("No space") == 1
    assert 0 < len(recorded("found.json")) <= len(os.listdir("drawn")) <= 10
    assert not list(Path("drawn").glob(".*"))


@needs_posix("signals")
@pytest.mark.parametrize("sent", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_keeps_the_video_so_far(sent):
    spots.write_video("long.avi", 3000)
    before = set(os.listdir())
    line = f"detector demo {MODEL} long.avi -dont_show -out_filename out.mp4 -json_file_output found.json"
    with process(*line.split()) as child:
        for _ in range(100):
            child.stdout.readline()
        child.send_signal(signal.Signals[sent])
        assert "Traceback" not in child.communicate()[1]
    assert child.returncode == 128 + signal.Signals[sent]
    assert set(os.listdir()) - before == {"out.mp4", "found.json"}
    assert 20 <= len(spots.read_video("out.mp4")) == len(json.loads(Path("found.json").read_text())) < 3000


def test_a_signal_waits_for_a_write_to_finish():
    steps = []

    def write():
        with stopping_on_signals():
            with uninterrupted():
                signal.raise_signal(signal.SIGTERM)
                steps.append("written")
            steps.append("the next")

    with pytest.raises(Stopped):
        write()
    assert steps == ["written"]
