"""Which commands go on with the run in the backup folder, and that none of them loses weights."""

import json
import shutil
from pathlib import Path

import pytest
from support.command_line import darknet, process
from support.training import (
    BEST,
    FINAL,
    LAST,
    cfg_text,
    contents,
    header,
    iterations,
    stopped,
    write_job,
    write_scene,
)

from darknet_py import Detector

pytestmark = pytest.mark.usefixtures("no_chart")

HISTORY = Path("backup/job_history.json")
WHOLE_RUN = [1, 2, 3, 4, 5, 6]


def append(name, text):
    Path(name).write_text(Path(name).read_text() + text)


def weights_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.weights")}


CHANGES = {
    "label": (lambda: append("3.txt", "1 .5 .5 .2 .2"), "other pictures or labels"),
    "picture": (lambda: write_scene("3.png", 99), "other pictures or labels"),
    "list": (lambda: append("all.list", "3.png"), "other pictures or labels"),
    "augmentation": (lambda: write_job(hue=0.1), "another cfg"),
    "head": (lambda: write_job(head="ignore_thresh=.7"), "another cfg"),
    "size": (lambda: ["-size", 64], "another cfg"),
    "dialect": (lambda: ["-dialect", "pjreddie"], "-dialect alexeyab"),
}


def changed(command, change):
    flags = CHANGES[change][0]()
    return (*command, *flags) if change in ("dialect", "size") else command


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("answer", "expected"), [(LAST, [4, 5, 6]), ("-clear", WHOLE_RUN)])
def test_after_a_change_a_stopped_run_is_refused_and_both_ways_on_work(change, answer, expected):
    stopped(*(command := write_job()))
    before, command = weights_in("backup"), changed(command, change)
    refused = darknet(*command)
    assert (refused.status, weights_in("backup")) == (1, before)
    assert CHANGES[change][1] in refused.err
    assert f"give {answer}" in refused.err
    assert iterations(darknet(*command, answer)) == expected
    assert weights_in("backup/kept_1") == before


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_a_finished_run_is_moved_aside_whole(change):
    command = *write_job(), "-map"
    Path("job.names").write_text("red\nblue\n")
    append("job.data", "saveweights=2\nnames=job.names\n")
    darknet(*command)
    before, cfg = weights_in("backup"), Path("job.cfg").read_text()
    assert iterations(darknet(*changed(command, change))) == WHOLE_RUN
    assert weights_in("backup/kept_1") == before
    assert Path("backup/kept_1/job_trained.cfg").read_text() == cfg
    kept = Detector("backup/kept_1/job_trained.cfg", "backup/kept_1/job_best.weights")
    assert list(kept.class_names) == ["red", "blue"]


def test_length_rate_subdivisions_comments_order_and_place_may_change(monkeypatch):
    Path("here").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("here")
        stopped(*(command := write_job()))
    monkeypatch.chdir(shutil.copytree("here", "there"))
    rate = {"learning_rate": 0.001, "policy": "steps", "steps": 5, "scales": 0.1, "first": "learning_rate=2"}
    Path("job.cfg").write_text(
        "# mine\n" + cfg_text(max_batches=5, subdivisions=2, **rate).replace("=", " = ")
    )
    Path("all.list").write_text("".join(f"{Path.cwd()}/{number}.png\n" for number in reversed(range(8))))
    assert iterations(darknet(*command)) == [4, 5]
    assert not Path("backup/kept_1").exists()


def test_another_seed_or_network_is_a_new_run():
    stopped(*(command := write_job()), "-seed", 1)
    assert iterations(stopped(*command, "-seed", 2)) == [1, 2]
    assert iterations(darknet(*write_job(classes=3))) == WHOLE_RUN
    assert [header(f"backup/kept_{number}/job_last.weights")[3] for number in (1, 2)] == [12, 12]


def test_a_finished_run_goes_on_only_if_it_is_made_longer_and_its_model_is_kept():
    darknet(*(command := (*write_job(), "-map")))
    refused = darknet(*command)
    assert refused.status == 1
    assert "already been trained for 6 iterations" in refused.err
    finished = {path.name: path.read_bytes() for path in (BEST, FINAL)}

    write_job(max_batches=9)
    assert iterations(stopped(*command, at=2)) == [7]  # the eighth is done, but not reported
    assert iterations(darknet(*command)) == [9]
    assert weights_in("backup/kept_1") == finished
    assert not Path("backup/kept_2").exists()


def test_a_stop_in_the_last_iteration_leaves_the_final_weights():
    assert "the run is finished" in stopped(*write_job(), at=6).err
    assert header(FINAL)[3] == 24


@pytest.mark.parametrize("flags", [[], ["-clear"]])
@pytest.mark.parametrize(("label", "seen"), [("last", 6), ("final", 6), ("best", 2), ("2", 2)])
def test_weights_given_from_the_folder_survive_and_the_same_command_goes_on(label, seen, flags):
    command = *write_job(), "-map", "-mAP_epochs", 1
    append("job.data", "saveweights=2\n")
    darknet(*command)
    shutil.copyfile("backup/job_2.weights", BEST)
    given = Path(f"backup/job_{label}.weights")
    before = {path.read_bytes() for path in (given, BEST, FINAL)}
    first = 1 if flags else seen + 1
    write_job(max_batches=first + 4)
    command = *command, given, *flags
    assert iterations(stopped(*command)) == [first, first + 1]
    assert iterations(darknet(*command)) == [first + 3, first + 4]
    assert before <= contents("backup")


def test_given_weights_are_not_written_through_a_link():
    darknet(*(command := write_job()))
    mine = FINAL.replace("mine.weights")
    before = mine.read_bytes()
    FINAL.symlink_to(mine.resolve())
    assert iterations(darknet(*command, FINAL, "-clear")) == WHOLE_RUN
    assert mine.read_bytes() == before != FINAL.read_bytes()


def test_what_a_run_does_not_train_is_not_read_again_from_a_file_that_it_has_replaced():
    second = "[activation]\nactivation=linear\n[shortcut]\nfrom=-2\nweights_type=per_feature"
    command = *write_job(max_batches=200, second=second, head="random=1.9", resize_step=8), "-seed", 0
    append("job.data", "savelast=1\n")
    stopped(*command, at=8)
    assert iterations(stopped(*command, LAST, at=4)) == [9, 10, 11]


def test_the_weights_of_a_c_program_are_kept():
    darknet(*(command := write_job()))
    HISTORY.unlink()
    before = weights_in("backup")
    assert iterations(darknet(*command)) == WHOLE_RUN
    assert weights_in("backup/kept_1") == before


def test_a_run_that_recorded_no_cfg_or_data_goes_on_and_spares_what_earlier_runs_left():
    stopped(*(command := write_job()))
    history = json.loads(HISTORY.read_text())
    keys = "start", "clear", "seed", "is_finished", "losses", "maps"
    HISTORY.write_text(json.dumps({key: history[key] for key in keys}))
    left = {"job_4.weights": b"numbered", BEST.name: b"best", FINAL.name: b"final"}
    for name, content in left.items():
        Path("backup", name).write_bytes(content)
    append("job.data", "saveweights=2\n")
    left[LAST.name] = LAST.read_bytes()
    assert iterations(darknet(*command, "-map")) == [4, 5, 6]
    assert weights_in("backup/kept_1") == left


@pytest.mark.parametrize("flags", [["-iou_thresh", 0.9], []])
def test_scores_that_do_not_compare_choose_the_best_weights_afresh(monkeypatch, flags):
    scores = iter([0.8, 0.3])
    monkeypatch.setattr("darknet_py.training.validator.Validator.measure", lambda *_: next(scores))
    command = *write_job(), "-map"
    Path("job.data").write_text("train=all.list\nvalid=valid.list\n")
    Path("valid.list").write_text("0.png\n")
    stopped(*command, "-mAP_epochs", 1)
    if not flags:
        append("valid.list", "1.png\n")
    assert iterations(darknet(*command, *flags)) == [4, 5, 6]
    assert (header("backup/kept_1/job_best.weights")[3], header(BEST)[3]) == (8, 24)


def test_a_command_that_is_refused_moves_nothing():
    darknet(*write_job())
    before = weights_in("backup")
    for keys in ({"batch": 1}, {"head": "iou_loss=siou"}, {"hue": -1}):
        assert darknet(*write_job(**keys)).status == 1
    assert weights_in("backup") == before


def test_a_folder_takes_one_run_at_a_time_and_a_killed_one_frees_it():
    command = write_job(max_batches=10**6)
    with process(*command) as first:
        assert first.stdout.readline().startswith(" 1: ")
        write_job()
        refused = darknet(*command, "-seed", 1)
    assert (refused.status, refused.out) == (1, "")
    assert "another run is writing to backup" in refused.err
    assert iterations(darknet(*command, "-seed", 1)) == WHOLE_RUN


def without_a_record():
    """As the release before this one left a run."""
    history = json.loads(HISTORY.read_text())
    HISTORY.write_text(json.dumps({key: history[key] for key in ("start", "clear", "seed", "is_finished")}))
    Path("backup/job_trained.cfg").rename("as_trained.cfg")


def test_a_run_with_no_record_is_copied_with_its_cfg_before_it_goes_on():
    stopped(*(command := write_job()))
    without_a_record()
    before = LAST.read_bytes()
    assert iterations(darknet(*command)) == [4, 5, 6]
    assert weights_in("backup/kept_1") == {LAST.name: before}
    assert Path("backup/kept_1/job_trained.cfg").read_text() == Path("as_trained.cfg").read_text()


def test_a_run_with_no_record_is_compared_with_the_cfg_that_init_has_kept():
    stopped(*(command := write_job()))
    without_a_record()
    Path("as_trained.cfg").rename("backup/job_trained.cfg")
    write_job(head="ignore_thresh=.7")
    assert "another cfg" in darknet(*command).err


def test_weights_that_a_run_was_given_are_not_kept_again_with_its_cfg():
    darknet(*(command := write_job()), "-map")
    best = BEST.read_bytes()
    write_job(hue=0.1)
    assert "stays too" in darknet(*command, BEST, "-clear").err
    darknet(*command, "-clear")
    assert (weights_in("backup/kept_1")[BEST.name], BEST.name in weights_in("backup/kept_2")) == (best, False)


def test_a_copied_or_moved_folder_does_not_train_in_the_original():
    write_job()
    Path("run/backup").mkdir(parents=True), shutil.copy("all.list", "run")
    Path("run/job.data").write_text(f"train={Path.cwd()}/run/all.list\nbackup={Path.cwd()}/run/backup")
    shutil.copytree("run", "copy")
    assert "its paths still lead there" in darknet("detector", "train", "copy/job.data", "job.cfg").err
    shutil.rmtree("run")
    assert "If the folder has moved" in darknet("detector", "train", "copy/job.data", "job.cfg").err


def test_a_rate_past_float32_diverges():
    run = darknet(*write_job(adam=1, learning_rate=1e30, first="learning_rate=1e30"))
    assert (run.status, "learning_rate" in run.err) == (1, True)
