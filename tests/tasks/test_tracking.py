"""Tracking and counting, on films whose crossings are known."""

import csv
import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.spots import BLUE, GREEN, RED

from darknet_py import Detections, Detector
from darknet_py.tasks.tracking import Tracker

pytest.importorskip("trackers")

SIDE, FRAMES = 256, 40


def walkers(frame):
    """Each one's colour and its cell in a 32x32 grid. The lines are x = 128 and y = 160."""
    step = frame // 2
    yield RED, 6 + step, 2  # to the right
    if not 18 <= frame < 24:
        yield RED, 6 + step, 9  # the same, but hidden while it crosses
    yield GREEN, 26 - step, 15  # to the left
    yield BLUE, 2, 25 - step // 2  # up
    yield BLUE, 29, 29  # still


@pytest.fixture
def model():
    """The spots detector on a finer grid, with street.avi."""
    writer = cv2.VideoWriter("street.avi", cv2.VideoWriter.fourcc(*"MJPG"), 20, (SIDE, SIDE))
    for frame in range(FRAMES):
        picture = np.zeros((SIDE, SIDE, 3), np.uint8)
        for colour, column, row in walkers(frame):
            picture[8 * row + 2 : 8 * row + 6, 8 * column + 2 : 8 * column + 6] = colour
        writer.write(picture)
    writer.release()
    cfg, weights = spots.write_model(".", side=24)
    cfg.write_text(cfg.read_text().replace("=32", f"={SIDE}"))
    return cfg, weights, "-thresh", 0.8


def totals(text):
    return [row.split() for row in text[text.index("\nline ") :].splitlines() if row]


@pytest.mark.parametrize("command", ["detect", "detector demo -dont_show"])
@pytest.mark.parametrize("lines", [("128,0,128,256", "0,160,256,160"), ("128,256,128,0", "256,160,0,160")])
def test_the_counts_are_exact_whichever_end_comes_first(model, command, lines):
    run = darknet(*command.split(), *model, "street.avi", "-count_line", lines[0], "-count_line", lines[1])
    assert totals(run.out) == [
        *(["line", lines[0], "right", "left"], ["red", "2", "0"], ["green", "0", "1"], ["total", "2", "1"]),
        *(["line", lines[1], "down", "up"], ["blue", "0", "1"], ["total", "0", "1"]),
    ]


def test_a_short_line_counts_only_what_meets_it_and_keeps_out_of_the_records(model):
    run = darknet("detect", *model, "street.avi", "-count_line", "128,0,128,40", "-out", "-")
    assert totals(run.err)[1:] == [["red", "1", "0"], ["total", "1", "0"]]
    assert all(found["track_id"] > 0 for frame in json.loads(run.out) for found in frame["objects"])


def test_each_object_keeps_one_id_through_an_occlusion_and_a_second_video_gets_new_ones(model):
    results = list(Detector(*model[:2], thresh=0.8).stream(["street.avi"] * 2, track=True))
    lanes = [
        {
            (row.names[0], row.names != ["blue"] and round(row.xywh[0, 1]), *row.track_id)
            for found in half
            for row in found
        }
        for half in (results[:FRAMES], results[FRAMES:])
    ]
    assert [len(found) for found in results[17:25]] == [5, 4, 4, 4, 4, 4, 4, 5]
    assert [sorted(lane[2] for lane in half) for half in lanes] == [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]
    assert list(results[0].to_supervision().tracker_id) == list(results[0].track_id)
    assert next(Detector(*model[:2]).stream("street.avi")).track_id is None


@pytest.mark.parametrize("command", ["detect", "detector demo -dont_show"])
def test_the_id_is_the_last_column(model, command):
    run = darknet(*command.split(), *model, "street.avi", "-track", "-out", "found.csv")
    header, *rows = csv.reader(Path("found.csv").read_text().splitlines())
    assert header[-3:] == ["bottom", "time", "track_id"]
    assert {row[-1] for row in rows} == set(re.findall(r"% #(\d+)", run.out)) == set("12345")


def frame(*rows, y=50, width=20):
    """A row is a class and the x of a box 20 pixels tall, in a picture of 100."""
    return Detections(
        xywhn=np.array([[x / 100, y / 100, width / 100, 0.2] for _, x in rows], np.float32).reshape(-1, 4),
        confidence=np.linspace(0.3, 0.1, len(rows), dtype=np.float32),
        class_id=np.array([class_id for class_id, _ in rows], np.intp),
        class_names=["truck", "car"],
        size=(100, 100),
        image=np.zeros((100, 100, 3), np.uint8),
    )


def test_an_object_of_two_classes_that_wavers_on_the_line_counts_once():
    tracker = Tracker([(50, 0, 50, 100)])
    for x in (40, 45, 49, 51, 49, 51, 49, 51, 55, 60):
        assert tracker(frame((0, x), (1, x + 1))).track_id.tolist() == [1, 1]
    assert tracker.tallies()[0].counts == {"right": {0: 1}, "left": {}}


@pytest.mark.parametrize("speed", [1, 2, 4])
def test_an_id_survives_a_pole_that_cuts_its_box_short_and_then_hides_it(speed):
    tracker, ids = Tracker([(50, 0, 50, 100)]), []
    for x in range(-40, 140, speed):
        left, right = (x - 10, min(x + 10, 38)) if x < 50 else (max(x - 10, 62), x + 10)
        rows = [(0, (left + right) / 2)] * (right - left >= 10)  # a detector needs half of it
        ids += tracker(frame(*rows, width=right - left)).track_id.tolist() or [None]
    assert set(ids) == {1, None}
    assert tracker.tallies()[0].counts == {"right": {0: 1}, "left": {}}


def test_an_id_survives_a_sharp_turn():
    tracker = Tracker([(50, 0, 50, 100)])
    assert {tracker(frame((0, 90 - abs(x)))).track_id[0] for x in range(-90, 90, 3)} == {1}
    assert tracker.tallies()[0].counts == {"right": {0: 1}, "left": {0: 1}}


def test_a_walk_round_the_end_is_no_crossing_but_the_way_back_through_is():
    tracker = Tracker([(50, 49, 50, 51)])  # far shorter than the box
    round_the_end = [(40, 50), (40, 54), (45, 56), (50, 56), (55, 56), (60, 54), (60, 50)]
    for x, y in [*round_the_end, (55, 50), (50, 50), (45, 50)]:
        assert tracker(frame((0, x), y=y)).track_id.tolist() == [1]
    assert tracker.tallies()[0].counts == {"right": {}, "left": {0: 1}}


def test_a_frame_is_drawn_with_its_ids_and_the_counts_of_its_own_time():
    tracker = Tracker([(50, 0, 50, 100)])
    before, *_, after = [tracker(frame(*rows)) for rows in ([], [(0, 45)], [(0, 55)], [])]
    assert before.draw()[90, 50].any()
    assert (before.draw() != after.draw()).any()
    assert (Tracker()(frame((0, 20))).draw() != frame((0, 20)).draw()).any()


@pytest.mark.parametrize("line", ["1,2,3", "1,2,1,2", "0.1,0,0.5,1", "a,b,c,d"])
def test_a_wrong_line_is_refused(line):
    assert darknet("detect", "a.cfg", "a.weights", "-count_line", line).status == 2


def test_a_line_outside_the_picture_gets_a_warning(caplog):
    Tracker([(150, 0, 150, 100)])(frame())
    assert "outside the 100x100 picture" in caplog.text
