"""`darknet detector train` as a whole: its files, stops and restarts, faults, and several processes."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.command_line import darknet
from support.training import FINAL, LAST, arrays, cfg_text, header, iterations, stopped, write_job

from darknet_py import Detector, evaluate
from darknet_py.training.chart import draw_chart

pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("no_chart")


def test_it_learns_and_leaves_the_c_programs_files(monkeypatch):
    monkeypatch.setattr("darknet_py.training.checkpoints.draw_chart", draw_chart)
    command = write_job(24, max_batches=250, batch=8, burn_in=10, policy="poly", power=1, learning_rate=0.03)
    Path("job.data").write_text(Path("job.data").read_text() + "saveweights=200\n")
    run = darknet(*command, "-map", "-seed", 0, "-dont_show")
    assert (run.status, iterations(run)) == (0, list(range(1, 251)))
    seen = {path.name: header(path) for path in Path("backup").glob("*.weights")}
    assert seen.pop("job_best.weights")[3] in (800, 1600, 2000)
    assert seen == {
        "job_200.weights": (0, 2, 5, 1600),
        LAST.name: (0, 2, 5, 2000),
        FINAL.name: (0, 2, 5, 2000),
    }

    maps = [float(value) for value in re.findall(r"\(mAP@0.50\) = (\S+)", run.out)]
    assert len(maps) == 3
    assert evaluate("job.data", "job.cfg", FINAL)["map"] == pytest.approx(maps[-1], abs=1e-6)
    assert evaluate("job.data", "job.cfg", "backup/job_best.weights")["map"] == pytest.approx(
        max(maps), abs=1e-6
    )
    assert maps[-1] > 0.85
    assert Detector("job.cfg", FINAL)("1.png").class_id[0] == 1
    chart = cv2.imread("backup/chart_job.png").reshape(-1, 3).tolist()
    assert [180, 119, 31] in chart and [40, 39, 214] in chart  # matplotlib's blue for loss, and red for mAP


def test_a_seed_repeats_a_run():
    command, results = write_job(mosaic=1, hue=0.1), []
    for seed in (1, 1, 2):
        assert iterations(darknet(*command, "-seed", seed, "-clear")) == [1, 2, 3, 4, 5, 6]
        results.append(FINAL.read_bytes())
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    ("how", "inside", "done", "flags"),
    [(signal.SIGINT, "update", 3, []), (signal.SIGTERM, "backpropagate", 2, ["-clear"])],
)
def test_a_stopped_run_is_saved_and_the_same_command_ends_as_if_it_never_was(how, inside, done, flags):
    command = *write_job(momentum=0), "-seed", 5, *flags  # as in C, momentum is not saved
    run = stopped(*command, how=how, inside=inside)
    assert (run.status, header(LAST)[3], FINAL.exists()) == (128 + how, 4 * done, False)
    assert iterations(darknet(*command)) == list(range(done + 1, 7))
    assert [at for at, _ in json.loads(Path("backup/job_history.json").read_text())["losses"]] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]

    resumed = FINAL.read_bytes()
    LAST.unlink()
    assert len(iterations(darknet(*command))) == 6
    assert FINAL.read_bytes() == resumed


def test_the_best_weights_and_the_chart_outlast_a_restart(monkeypatch):
    scores = iter([0.8, 0.3])
    monkeypatch.setattr("darknet_py.training.validator.Validator.measure", lambda *_: next(scores))
    darknet(*write_job(max_batches=1), "-map")
    monkeypatch.setattr("darknet_py.training.checkpoints.draw_chart", draw_chart)
    assert darknet(*write_job(max_batches=2), "-map").status == 0
    assert (header("backup/job_best.weights")[3], header(FINAL)[3]) == (4, 8)


def test_a_run_that_diverges_stops_and_keeps_the_last_good_weights():
    command = write_job(max_batches=30, policy="steps", steps=5, scales="1e30")
    Path("job.data").write_text(Path("job.data").read_text() + "savelast=4\n")
    run = darknet(*command)
    assert run.status == 1
    assert re.search(r"NaN or infinite at iteration [67]; the last good weights are in .*job_last", run.err)
    assert (header(LAST)[3], FINAL.exists()) == (16, False)
    assert max(np.abs(array).max() for array in arrays(LAST).values()) < 100


def test_a_backbone_or_a_model_of_other_classes_starts_a_run():
    command = write_job(classes=5)
    darknet(*command)
    FINAL.replace("five.weights")
    five = arrays("five.weights")
    darknet("partial", "job.cfg", "five.weights", "backbone.weights", 2)
    write_job(learning_rate=0)
    for weights, count in (("five.weights", 3), ("backbone.weights", 2)):
        assert f"fits the first {count} layers" in darknet(*command, weights, "-clear").err
        same = [np.array_equal(arrays(FINAL)[index, "weights"], five[index, "weights"]) for index in range(4)]
        assert same == [True] * count + [False] * (4 - count)


def test_keys_that_are_not_applied_get_a_warning():
    run = darknet(
        *write_job(max_batches=1, mixup=1, blur=0, angle="0.0", first="clip=1", second="clip=2\n[dropout]")
    )
    assert re.findall("training does not apply (.*)", run.err) == [
        "mixup in [net]",
        "clip in [convolutional], here or in 1 more",
        "[dropout]",
    ]


def test_the_weights_of_a_shortcut_are_said_to_stay():
    second = "[activation]\nactivation=linear\n[shortcut]\nfrom=-2\nweights_type=per_feature"
    run = darknet(*write_job(max_batches=1, second=second))
    assert run.status == 0
    assert "the weights of layer 3 are not trained" in run.err


@pytest.mark.parametrize(
    ("keys", "flags"),
    [({"channels": 1}, []), ({"head": "random=1"}, []), ({"subdivisions": 4}, ["-size", "8"])],
)
def test_grey_pictures_changing_sizes_and_a_single_value_for_batch_norm(keys, flags):
    assert darknet(*write_job(max_batches=2, exposure=1.5, mosaic=1, **keys), *flags).status == 0


def test_pjreddies_dialect_writes_his_header_whatever_keys_only_training_reads():
    keys = {"mosaic": 1, "first": "dilation=1\nstride_x=2", "head": "iou_loss=ciou\nscale_x_y=1.0"}
    darknet(*write_job(max_batches=1, **keys), "-dialect", "pjreddie")
    assert header(FINAL) == (0, 2, 0, 4)


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ({"first": "[route]\nlayers=-1\ngroups=2"}, "groups=2 in [route]"),
        ({"first": "[activation]\nactivation=mish"}, "activation=mish"),
        ({"first": "[sam]\nfrom=-1"}, "[sam]"),
        ({"first": "[shortcut]\nfrom=-1,-1"}, "from=-1,-1 in [shortcut]"),
        ({"first": "stride_x=1"}, "stride_x=1 in [convolutional]"),
        ({"head": "scale_x_y=1.05"}, "scale_x_y=1.05 in [yolo]"),
    ],
)
def test_a_network_that_pjreddies_program_would_misread_is_not_trained_for_it(keys, word):
    command = write_job(max_batches=1, **keys)
    run = darknet(*command, "-dialect", "pjreddie")
    assert run.status == 1
    assert f"pjreddie's program does not know {word}," in run.err
    assert darknet(*command, "-dialect", "alexeyab").status == 0


def test_a_box_of_negative_size_is_learned_and_one_of_no_size_is_named():
    command, results = (*write_job(pictures=1, max_batches=2), "-seed", 0, "-clear"), []
    for label in ("0 .5 .5 .4 .6", "0 .5 .5 -.4 .6", "0 .5 .5 -.4 -.6", "0 .5 .5 0 .6", "0 1.5 .5 .4 .6"):
        Path("0.txt").write_text(label)
        results.append(("0.txt" in darknet(*command).err, FINAL.read_bytes()))
    assert results[0] == results[1] == results[2]
    assert [is_named for is_named, _ in results] == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("flags", "expected"), [([], [7]), (["-mAP_epochs", 1], [2, 4, 6, 7]), (["-mAP_epochs", 3], [6, 7])]
)
def test_map_is_measured_as_often_as_asked(flags, expected):
    darknet(*write_job(max_batches=7, burn_in=5), "-map", *flags)
    assert [at for at, _ in json.loads(Path("backup/job_history.json").read_text())["maps"]] == expected


def test_the_command_that_is_printed_gives_the_score_that_was_reported():
    command = write_job(max_batches=60, learning_rate=0.03, head="iou_loss=mse")
    run = darknet(*command, "-map", "-seed", 0, "-size", "48x40", "-iou_thresh", 0.3, "-dialect", "pjreddie")
    (reported,) = re.findall(r"\(mAP@0.30\) = (\S+)", run.out)
    assert float(reported) > 0.1
    assert f"best at iteration 60: {reported}." in run.err
    _, *printed = shlex.split(run.err.splitlines()[-1], posix=os.name == "posix")
    assert f"(mAP@0.30) = {reported}," in darknet(*printed).out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "job.cfg",
            cfg_text().replace("[yolo]", "[region]"),
            r"job.cfg:\d+: only \[yolo\] heads .* not \[region\]",
        ),
        ("job.cfg", cfg_text().partition("[yolo]")[0], r"no \[yolo\] head"),
        ("job.cfg", cfg_text(first="xnor=1"), "layer 0 has binary weights"),
        ("job.cfg", cfg_text(first="[crnn]\noutput=8\nhidden=8\npad=1"), "layer 1 is recurrent"),
        ("job.cfg", cfg_text(max_batches=None), "no max_batches"),
        ("job.cfg", cfg_text(head="stopbackward=1"), "no layer is left to train"),
        ("job.data", "valid=all.list", "no 'train' line"),
        ("job.data", "train=all.list", "no 'valid' line"),
        ("job.data", "train=all.list\nvalid=all.list\nbackup=0.png/b", "cannot make the folder"),
        ("job.cfg", cfg_text(batch=1), r"job.cfg:2: batch=1 is for detecting"),
        ("all.list", "", "lists no pictures"),
        (
            "all.list",
            "0.png\nold/1.png\nold/2.png",
            "all.list: cannot find 2 of its 3 pictures, such as old/1",
        ),
        ("3.txt", "2 .5 .5 .1 .1", "3.txt:1: this model has no class 2"),
    ],
)
def test_a_fault_is_reported_before_the_first_iteration(name, text, message):
    command = write_job()
    Path(name).write_text(text)
    run = darknet(*command, "-map")
    assert (run.status, run.out) == (1, "")
    assert re.search(message, run.err)


def test_several_gpus_are_for_torchrun():
    run = darknet(*write_job()[:4], "-gpus", "0,1")
    assert run.status == 2
    assert "torchrun" in run.err


def torchrun(*program):
    """Run a program as two processes on this machine."""
    if sys.platform != "linux":
        pytest.skip("names Linux's loopback interface")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", *program]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    run = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert run.returncode == 0, run.stderr
    return run


def test_a_script_under_torchrun_can_train_twice_and_every_process_gets_the_result():
    write_job(max_batches=2)
    Path("script.py").write_text(
        "import pathlib, darknet_py\n"
        "for seed in 1, 2:\n"
        "    run = darknet_py.train('job.data', 'job.cfg', map=True, seed=seed, threads=1, device='cpu')\n"
        "pathlib.Path(f'rank{run.rank}').write_text(f'{run.seed} {run.best_iteration}')\n"
    )
    torchrun("script.py")
    assert Path("rank0").read_text() == Path("rank1").read_text() == "2 2"


def test_under_torchrun_a_run_is_finished_and_repeated_and_no_thread_of_the_group_is_left_at_exit():
    stopped(*write_job(), "-map", at=6)
    Path("script.py").write_text(
        "import atexit, pathlib, darknet_py\n"
        "@atexit.register\n"
        "def report():\n"
        "    threads = [file.read_text() for file in pathlib.Path('/proc/self/task').glob('*/comm')]\n"
        "    left = [name for name in threads if 'gloo' in name]\n"
        "    pathlib.Path(f'rank{run.rank}').write_text(f'{run.best_iteration} {left}')\n"
        "for _ in range(2):\n"
        "    run = darknet_py.train('job.data', 'job.cfg', map=True, threads=1, device='cpu')\n"
    )
    torchrun("script.py")
    assert Path("rank0").read_text() == Path("rank1").read_text() == "6 []"


def test_two_processes_train_as_one_does():
    command = *write_job(batch=8, subdivisions=4, mosaic=1), "-seed", "2", "-map"
    alone, expected = darknet(*command), arrays(FINAL)
    LAST.unlink(), FINAL.unlink()
    run = torchrun("-m", "darknet_py", *command)
    losses = [np.float32(re.findall(r"^ \d+: (\S+),", out, re.MULTILINE)) for out in (run.stdout, alone.out)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    for key, array in arrays(FINAL).items():
        if not key[1].startswith("rolling"):  # those are of the first process's pictures alone
            np.testing.assert_allclose(array, expected[key], atol=1e-5)
