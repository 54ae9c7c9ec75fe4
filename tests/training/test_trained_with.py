"""Weights in a backup folder are not run with a cfg or names that have since changed their meaning."""

from pathlib import Path

import pytest
from support.command_line import darknet
from support.datasets import beside, init
from support.label_files import write
from support.training import BEST, write_job

from darknet_py import DarknetError, Detector

pytestmark = pytest.mark.usefixtures("no_chart")


@pytest.fixture
def command(in_an_empty_folder, no_chart):
    command = write_job()
    write("job.names", "red\nblue\n")
    write("job.data", Path("job.data").read_text() + "names=job.names\n")
    assert darknet(*command, "-map").status == 0
    return command


def change_an_anchor():
    write("job.cfg", Path("job.cfg").read_text().replace("anchors=", "anchors=1"))


def test_other_anchors_are_refused_and_the_cfg_that_is_named_works(command):
    write_job(max_batches=50, hue=0.1)
    Detector("job.cfg", BEST)
    change_an_anchor()
    with pytest.raises(DarknetError, match=r"other anchors .* give backup.job_trained.cfg as the cfg"):
        Detector("job.cfg", BEST)
    assert list(Detector("backup/job_trained.cfg", BEST).class_names) == ["red", "blue"]


def test_init_keeps_no_head_with_other_anchors(command):
    beside()
    change_an_anchor()
    assert "job_trained.cfg as the cfg" in init(model=("job.cfg", BEST)).err
    assert init("-new_heads", model=("job.cfg", BEST)).status == 0
    assert "already know: red, blue" in init("-overwrite", model=("backup/job_trained.cfg", BEST)).out


def test_names_may_be_translated_but_not_renumbered(command):
    write("job.names", "rouge\nblue\n")
    assert list(Detector("job.cfg", BEST).class_names) == ["rouge", "blue"]
    write("job.names", "amber\nred\n")
    for line in (
        ("detect", "job.cfg", BEST, "0.png"),
        ("detector", "map", "job.data", "backup/job_trained.cfg", BEST),
    ):
        run = darknet(*line)
        assert (run.status, "gives 'red' another number" in run.err) == (1, True)


@pytest.mark.parametrize(("trained", "given"), [("0\n1\n", ["1", "2"]), ("red\n\nblue\n\n", ["red", "blue"])])
def test_numbers_and_blank_lines_are_no_names(command, trained, given):
    write("backup/job_trained.names", trained)
    write("job.names", "\n".join(given))
    assert list(Detector("job.cfg", BEST).class_names) == given


def test_a_cfg_with_more_classes_is_told_of_the_right_one(command):
    write_job(classes=3)
    with pytest.raises(DarknetError, match=r"were trained with backup.job_trained.cfg"):
        Detector("job.cfg", BEST)


def test_a_new_run_may_change_both_and_the_weights_it_was_given_keep_their_own(command):
    change_an_anchor()
    write("job.names", "blue\nred\n")
    final = "backup/job_final.weights"
    assert darknet("detector", "train", "job.data", "job.cfg", BEST, "-clear").status == 0
    assert list(Detector("job.cfg", final).class_names) == ["blue", "red"]
    with pytest.raises(DarknetError, match=r"give backup.kept_1.job_trained.cfg as the cfg"):
        Detector("backup/job_trained.cfg", BEST)

    assert darknet("detector", "train", "job.data", "job.cfg", BEST, "-clear", "-map").status == 0
    assert list(Detector("job.cfg", BEST).class_names) == ["blue", "red"]
