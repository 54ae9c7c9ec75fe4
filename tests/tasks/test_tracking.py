"""Tracking and counting, on films whose crossings are known."""

import csv
import dataclasses
import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.spots import BLUE, GREEN, RED

from darknet_py import DarknetError, Detections, Detector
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
        rows = [(0, (left + right) / 2)] if right - left >= 10 else []  # a detector needs half of it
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


def test_a_long_step_through_a_short_line_counts_and_one_past_its_end_does_not():
    tracker = Tracker([(50, 48, 50, 52), (50, 56, 50, 62)])
    for x, y in [(34, 38), (43, 44), (57, 56), (66, 62)]:
        tracker(frame((0, x), y=y))
    assert [each.counts["right"] for each in tracker.totals()] == [{0: 1}, {}]


def filmed(frames, gaps, line=(50, 0, 50, 100)):
    """A tracker that has seen them, each this many seconds after the last, or with no times."""
    tracker = Tracker([line])
    times = [None] * len(frames) if gaps is None else np.resize(gaps, len(frames)).cumsum().tolist()
    for found, time in zip(frames, times, strict=True):
        tracker(dataclasses.replace(found, time=time, path="street.mp4"))
    return tracker


def total(tracker):
    return sum(sum(counts.values()) for counts in tracker.totals()[0].counts.values())


SPACINGS = [None, [0.04], [0.2], [0.5], [1], [3], [3600], [0.001, 0.001, 0.9], [0.1, 0.1, 0.1, 5]]


@pytest.mark.parametrize("gaps", SPACINGS, ids=str)
@pytest.mark.parametrize("step", [2, 9])
def test_an_object_that_can_be_followed_is_counted_however_far_apart_the_frames_are(gaps, step):
    assert total(filmed([frame((0, x)) for x in range(10, 90, step)], gaps)) == 1


@pytest.mark.parametrize("gaps", SPACINGS, ids=str)
@pytest.mark.parametrize("line_x", [20, 50, 80])
def test_one_that_moves_too_far_to_be_followed_is_refused(gaps, line_x):
    tracker = filmed([frame((0, x)) for x in (5, 35, 65, 95)], gaps, (line_x, 0, line_x, 100))
    with pytest.raises(DarknetError, match=r"street\.mp4 .* move too far .*counted: 0; perhaps missed"):
        tracker.totals()


def test_at_any_pace_and_irregular_times_the_count_is_right_or_refused():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(40):
        gaps = random.exponential(1, 60).clip(0.01, 3)
        places = (gaps.cumsum() - gaps[0]) * random.uniform(3, 30)
        mean_gap = np.exp(random.uniform(np.log(0.3), np.log(60)))
        try:
            outcomes.append(total(filmed([frame((0, x)) for x in places[places < 180]], gaps * mean_gap)))
        except DarknetError:
            outcomes.append("refused")
    assert set(outcomes) == {1, "refused"}
    assert outcomes.count(1) > 20


def test_one_missed_among_many_is_said_with_the_totals(caplog):
    walks = [x for _ in range(3) for x in (*range(38, 63, 4), *range(62, 37, -4))]
    frames = [frame((0, x)) for x in walks] + [frame()] * 20 + [frame((0, x)) for x in (5, 35, 65, 95)]
    assert total(filmed(frames, [0.5])) == 6
    assert "may be about 1 short" in caplog.text


def test_a_jump_that_lands_on_the_line_is_refused():
    with pytest.raises(DarknetError, match=r"frames 0\.5 s apart"):
        filmed([frame((0, x)) for x in (5, 7, 49, 55, 60)], [0.5]).totals()


def test_objects_that_a_time_lapse_shows_only_once_are_refused_before_the_end():
    with pytest.raises(DarknetError, match=r"frames 60 s apart .* missed: 20\)"):
        filmed([frame((0, 20)), frame()] * 30, [60])


@pytest.mark.parametrize("gaps", [None, [0.04], [0.1]], ids=str)
def test_false_boxes_that_flicker_on_both_sides_are_no_reason_to_refuse(gaps):
    assert total(filmed([frame((0, 20)), frame((0, 80))] * 30, gaps)) == 0


def test_a_crowd_that_is_new_in_every_picture_is_refused():
    sides = frame((0, 5), (1, 30), width=6), frame((0, 70), (1, 95), width=6)
    with pytest.raises(DarknetError, match="one frame and the next"):
        filmed(sides * 3, None).totals()


@pytest.mark.parametrize("command", ["detect", "detector demo -dont_show"])
def test_a_refused_count_prints_no_totals_and_keeps_the_records(model, command):
    writer = cv2.VideoWriter("slow.avi", cv2.VideoWriter.fourcc(*"MJPG"), 1, (SIDE, SIDE))
    for x in range(2, SIDE, 56):
        writer.write(cv2.rectangle(np.zeros((SIDE, SIDE, 3), np.uint8), (x, 98), (x + 3, 101), RED, -1))
    writer.release()
    run = darknet(*command.split(), *model, "slow.avi", "-count_line", "128,0,128,256", "-out", "found.json")
    assert (run.status, run.err.count("error: cannot count slow.avi"), "total" in run.out) == (1, 1, False)
    assert len(json.loads(Path("found.json").read_text())) == 5
