"""A stop at the very end of a run, and a call that repeats a finished run."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.command_line import darknet
from support.training import BEST, FINAL, header, iterations, stopped, write_job

import darknet_py
from darknet_py import DarknetError

pytestmark = pytest.mark.usefixtures("no_chart")


def train_job(**keywords):
    return darknet_py.train("job.data", "job.cfg", **{"seed": 5, "threads": 1, "device": "cpu"} | keywords)


def backup_files():
    return {path: path.read_bytes() for path in Path("backup").rglob("*.*")}


def stop_at_six(state):
    if state.iteration == 6:
        raise KeyboardInterrupt


def stop_at_once(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("moment", ["on_progress", "on_progress without mAP", "measuring", "on_map"])
def test_after_a_stop_at_the_end_the_same_call_finishes_the_run(moment, clear):
    write_job()
    keywords = {"clear": clear, "map": moment != "on_progress without mAP"}
    expected, expected_files = train_job(**keywords), backup_files()
    shutil.rmtree("backup")

    with pytest.raises(KeyboardInterrupt):
        if moment == "measuring":
            with mock.patch("darknet_py.training.validator.Validator.measure", stop_at_once):
                train_job(**keywords)
        elif moment == "on_map":
            train_job(**keywords, on_map=stop_at_once)
        else:
            train_job(**keywords, on_progress=stop_at_six)
    assert train_job(**keywords, on_progress=pytest.fail) == expected
    assert backup_files() == expected_files


@pytest.mark.parametrize("flags", [[], ["-clear"]])
def test_after_a_stop_in_the_last_iteration_the_same_command_measures_map(flags):
    command = *write_job(), "-map", *flags
    assert "the same command goes on" in stopped(*command, at=6).err
    assert (header(FINAL)[3], BEST.exists()) == (24, False)
    finished = darknet(*command)
    assert (finished.status, iterations(finished)) == (0, [])
    assert "mean_average_precision" in finished.out
    assert BEST.read_bytes() == FINAL.read_bytes()


def test_a_run_that_was_made_longer_also_gets_its_last_measurement():
    write_job(max_batches=3)
    train_job(map=True)
    write_job()
    with pytest.raises(KeyboardInterrupt):
        train_job(map=True, on_progress=stop_at_six)
    assert [iteration for iteration, _ in train_job(map=True).maps] == [3, 6]


@pytest.mark.parametrize("measures_map", [False, True])
def test_the_same_call_on_a_finished_run_returns_its_record_and_writes_nothing(caplog, measures_map):
    write_job()
    first = train_job(map=measures_map, seed=None)
    files = [path for path in Path("backup").iterdir() if path.name != ".lock"]
    before = backup_files(), [path.stat().st_mtime_ns for path in files]
    assert train_job(map=measures_map, seed=None, on_progress=pytest.fail) == first
    assert (backup_files(), [path.stat().st_mtime_ns for path in files]) == before
    assert "has finished already" in caplog.text


@pytest.mark.parametrize(
    ("change", "keywords"),
    [
        (lambda: write_job(learning_rate=0.001), {}),
        (lambda: write_job(max_batches=4), {}),
        (BEST.unlink, {}),
        (lambda: None, {"iou_thresh": 0.75}),
    ],
)
def test_a_finished_runs_record_does_not_answer_another_question(change, keywords):
    write_job()
    train_job(map=True)
    change()
    with pytest.raises(DarknetError, match="already been trained"):
        train_job(map=True, **keywords)
