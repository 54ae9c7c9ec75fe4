import csv
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.system import needs_posix

from darknet_py.formats.records import FrameRecord, FrameWriter, Framing, ObjectRecord, RecordWriter

AWKWARD = ['say "hi"\\', "犬, é", "=1+1", "a\nb\u2028", "not utf-8 \udcff"]


def frame(number, text="dog", **extras):
    return FrameRecord(number, text, (200, 100), [ObjectRecord(3, text, 0.75, [0.5, 0.25, 0.2, 0.1], extras)])


def write(path, frames, extra_columns=()):
    with closing(FrameWriter(path, extra_columns)) as file:
        for each in frames:
            file.write(each)
    return path


def test_json_parses_after_every_frame(tmp_path):
    with closing(FrameWriter(path := tmp_path / "a.json")) as file:
        for number, text in enumerate(AWKWARD):
            assert len(json.loads(path.read_bytes())) == number if number else not path.exists()
            file.write(frame(number, text))
        assert [(f["filename"], f["objects"][0]["name"]) for f in json.loads(path.read_bytes())] == [
            (text, text) for text in AWKWARD
        ]


def test_jsonl_has_the_same_frames_one_a_line(tmp_path):
    frames = [
        *(frame(1, text, area=7, rle={"size": [1, 2]}) for text in AWKWARD),
        FrameRecord(9, None, (1, 1), []),
    ]
    lines = write(tmp_path / "a.jsonl", frames).read_bytes().splitlines()
    assert list(map(json.loads, lines)) == json.loads(write(tmp_path / "a.json", frames).read_bytes())
    assert json.loads(lines[0])["objects"][0]["rle"] == {"size": [1, 2]}
    assert json.loads(lines[-1]) == {"frame_id": 9, "objects": []}


def test_csv_has_a_row_for_each_detection(tmp_path):
    assert write(tmp_path / "a.CSV", [frame(4, area=7)], ["area"]).read_text().splitlines() == [
        "frame_id,filename,class_id,name,confidence,center_x,center_y,width,height,left,top,right,bottom,area",
        "4,dog,3,dog,0.750000,0.500000,0.250000,0.200000,0.100000,80.00,20.00,120.00,30.00,7",
    ]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, f"'{text}") for text in ("=A1", "+1", "-x", "@SUM(A1)", "\t=1", " =1")),
        ('a,"b"\n', 'a,"b"\n'),
    ],
)
def test_csv_text_stays_text(tmp_path, text, cell):
    with open(write(tmp_path / "a.csv", [frame(1, text)]), newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["filename"] == row["name"] == cell


@needs_posix("named pipes")
def test_json_can_go_down_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.json")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        write(pipe, [frame(1), frame(2)])
    assert [each["frame_id"] for each in json.loads(received.result())] == [1, 2]


@needs_posix("a limit on file size")
@pytest.mark.parametrize("room", [0, 500])
def test_a_file_that_can_grow_no_more_keeps_its_whole_frames(tmp_path, room):
    script = f"""
import resource, sys
from darknet_py.formats.records import FrameRecord, FrameWriter
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
file = FrameWriter(sys.argv[1])
for number in range(100):
    file.write(FrameRecord(number, "dog.jpg", (1, 1), []))
"""
    run = subprocess.run([sys.executable, "-B", "-c", script, tmp_path / "a.json"], capture_output=True)
    assert b"DiskFullError: cannot write" in run.stderr
    if room:
        assert 3 < len(json.loads((tmp_path / "a.json").read_bytes())) < 10
    else:
        assert not list(tmp_path.iterdir())


def test_a_closed_writer_carries_on_where_it_stopped(tmp_path):
    writer = RecordWriter(path := tmp_path / "a.json", Framing("[", ",", "]"))
    for records in (["1", "2"], ["3"]):
        with closing(writer):
            writer.append(*records)
    assert path.read_text() == "[1,2,3]"
