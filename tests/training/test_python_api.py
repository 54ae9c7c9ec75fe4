"""`darknet_py.init` and `darknet_py.train`, as a notebook or a script calls them."""

import inspect
import logging
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.command_line import darknet
from support.training import (
    FINAL,
    LAST,
    NAMES,
    cfg_text,
    contents,
    header,
    label_line,
    signal_inside,
    write_job,
    write_scene,
)

import darknet_py
from darknet_py import DarknetError
from darknet_py.cli import detector_train, init
from darknet_py.training.interrupts import defer_interrupt

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("no_chart")


def write_set(pictures=20):
    """The pictures are red and blue in turn."""
    for number in range(pictures):
        line = label_line(*write_scene(f"set/{number}.png", number))
        Path(f"set/{number}.txt").write_text(line)
    Path("classes.names").write_text("\n".join(NAMES))
    Path("base.cfg").write_text(cfg_text())


def train_job(**keywords):
    return darknet_py.train("job.data", "job.cfg", **{"seed": 5, "threads": 1, "device": "cpu"} | keywords)


def test_from_pictures_to_an_int8_detector(capfd):
    write_set(60)
    project = darknet_py.init(Path("set"), "base.cfg", outdir=Path("run"), names="classes.names", steps=200)
    project.cfg.write_text(project.cfg.read_text().replace("learning_rate=0.0005", "learning_rate=0.01"))
    run = darknet_py.train(project.data, project.cfg, project.weights, map=True, seed=0, threads=1)
    assert run.best_map > 0.8
    assert darknet_py.evaluate(run.data, run.cfg, run.weights)["map"] == pytest.approx(run.best_map)
    darknet_py.quantize(run.cfg, run.weights, pictures=project.train_list, out="model.gguf")
    for detector in darknet_py.Detector(run.cfg, run.weights), darknet_py.Detector("model.gguf"):
        assert list(detector.class_names) == NAMES
        assert [detector(f"set/{number}.png").class_id[0] for number in (0, 1)] == [0, 1]
    assert capfd.readouterr() == ("", "")


def test_init_reports_what_it_found_and_wrote():
    write_set()
    Path("set/broken.png").write_text("not a picture")
    Path("set/broken.txt").write_text("0 .5 .5 .2 .2")
    counts = []
    result = darknet_py.init(
        "set", "base.cfg", outdir="run", names="classes.names", on_progress=counts.append
    )
    assert counts == list(range(1, 22))
    assert result.names.read_text().split() == result.class_names == NAMES
    assert np.add(result.box_counts["train"], result.box_counts["valid"]).tolist() == [10, 10]
    lists = {"train": result.train_list, "valid": result.valid_list}
    assert result.picture_counts == {
        split: len(file.read_text().splitlines()) for split, file in lists.items()
    }
    used, left_out = (row for row in result.summary if row.kind == "pictures")
    assert (used.count, used.example, left_out.count) == (20, None, 1)
    assert "broken.png" in left_out.example and "broken.png" in result.notes.read_text()
    assert (result.layers, result.kept_layers, result.known_classes, result.test_data) == (4, 0, [], None)

    second = darknet_py.init(
        "set", result.cfg, result.weights, outdir="second", names=result.names, weights_names=result.names
    )
    assert (second.kept_layers, second.known_classes) == (4, NAMES)


def test_init_does_not_replace_its_input():
    write_set()
    first = darknet_py.init("set", "base.cfg", outdir="run")
    before = contents()
    with pytest.raises(DarknetError, match="is also an input"):
        darknet_py.init("set", "base.cfg", first.weights, outdir="run", overwrite=True)
    assert contents() == before


def test_train_does_not_replace_its_input():
    write_job(max_batches=1)
    cfg = train_job().cfg
    Path("job.cfg").unlink()
    Path("job.cfg").hardlink_to(cfg)
    with pytest.raises(DarknetError, match="is also an input"):
        train_job(clear=True)


def test_train_gives_the_weights_and_numbers_of_the_command():
    printed = darknet(*write_job(), "-seed", 5, "-map", "-mAP_epochs", 1).out
    expected = FINAL.read_bytes()
    states, scores = [], []
    result = train_job(
        clear=True,
        map=True,
        mAP_epochs=1,
        on_progress=states.append,
        on_map=lambda *point: scores.append(point),
    )
    assert result.final_weights.read_bytes() == expected
    assert [f"{state.loss:f}" for state in states] == re.findall(r"^ \d+: (\S+),", printed, re.MULTILINE)
    assert [(state.iteration, state.pictures_seen) for state in states] == [(n, 4 * n) for n in range(1, 7)]
    assert result.losses == [(state.iteration, state.average_loss) for state in states]
    assert result.maps == scores
    assert [iteration for iteration, _ in scores] == [2, 4, 6]
    assert header(result.weights)[3] == 4 * result.best_iteration
    assert (result.iterations, result.seed, result.device) == (6, 5, "cpu")


def test_the_cfg_of_the_result_has_the_size_that_was_trained():
    write_job(max_batches=1)
    result = train_job(size=(48, 40))
    assert darknet_py.load_network(result.cfg, result.weights).input_shape == (3, 40, 48)


@pytest.mark.parametrize(("inside", "done"), [("update", 3), ("backpropagate", 2)])
def test_ctrl_c_saves_the_run_and_the_same_call_resumes_it(inside, done):
    write_job(momentum=0)  # As in C, momentum is not saved.
    with signal_inside(inside, at=3), pytest.raises(KeyboardInterrupt):
        train_job()
    assert header(LAST)[3] == 4 * done
    states = []
    resumed = train_job(on_progress=states.append).weights.read_bytes()
    assert states[0].iteration == done + 1
    assert train_job(clear=True).weights.read_bytes() == resumed


def test_a_callback_can_stop_a_run_on_another_thread():
    def stop_at_two(state):
        if state.iteration == 2:
            raise InterruptedError

    write_job()
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(InterruptedError):
            pool.submit(train_job, on_progress=stop_at_two).result()
        assert header(LAST)[3] == 8
        assert pool.submit(train_job).result().iterations == 6


def test_a_checkpoint_can_be_loaded_while_the_run_goes_on():
    write_job()
    loaded = []
    train_job(map=True, mAP_epochs=1, on_map=lambda *_: loaded.append(darknet_py.Detector("job.cfg", LAST)))
    assert (len(loaded), header(FINAL)[3]) == (3, 24)


def global_state():
    logger = logging.getLogger("darknet_py")
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "logging": (logger.level, list(logger.handlers), logging.root.level, list(logging.root.handlers)),
    }


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_programs_own_state_is_left_as_it_was(mode):
    write_set()
    with mode():
        before = global_state()
        project = darknet_py.init("set", "base.cfg", outdir="run", steps=2)
        run = darknet_py.train(project.data, project.cfg, map=True, threads=torch.get_num_threads() + 1)
        assert global_state() == before
    assert run.iterations == 2


def test_a_script_needs_no_main_guard_and_init_needs_no_torch():
    write_set()
    Path("script.py").write_text(
        "import sys\n"
        "from darknet_py import init, train\n"
        "project = init('set', 'base.cfg', outdir='run', steps=2)\n"
        "print('torch' in sys.modules)\n"
        "print(train(project.data, project.cfg, project.weights).chart.exists())\n"
    )
    script = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert script.stdout.split() == ["False", "True"], script.stderr


@pytest.mark.parametrize(
    ("function", "module"), [(darknet_py.init, init), (darknet_py.train, detector_train)]
)
def test_each_flag_has_a_keyword(function, module):
    flags = {each.opts[0].lstrip("-") for each in module.command.params}
    other_spellings_of_device = {"i", "nogpu", "gpus"}
    assert flags - other_spellings_of_device - {"files"} <= set(inspect.signature(function).parameters)


@pytest.mark.parametrize("junk", [-1, 2.5, np.nan, "junk/\0", b"x", [None], {}, object(), np.zeros((2, 2))])
def test_junk_in_any_argument_is_refused_before_anything_is_written(junk):
    write_set(4)
    write_job(max_batches=1)
    weights = train_job().weights
    before = set(Path().rglob("*"))
    for function, sound in [
        (darknet_py.init, {"dataset": "set", "cfg": "base.cfg", "weights": weights, "outdir": "run"}),
        (darknet_py.train, {"data": "job.data", "cfg": "job.cfg", "clear": True}),
    ]:
        for name in [*inspect.signature(function).parameters, "no_such_keyword"]:
            with pytest.raises(DarknetError):
                function(**sound | {name: junk})
    assert set(Path().rglob("*")) == before


def test_only_the_first_interrupt_is_put_off():
    reached = []
    with pytest.raises(KeyboardInterrupt), defer_interrupt():
        for number in (1, 2):
            signal.raise_signal(signal.SIGINT)
            reached.append(number)
    assert reached == [1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("names", [["é red", "blue"], ("é red", "blue"), {0: "é red", 1: "blue"}])
def test_init_takes_class_names_as_a_list(names):
    write_set()
    first = darknet_py.init("set", "base.cfg", outdir="run", names=names)
    assert first.names.read_text("utf-8") == "é red\nblue\n"
    second = darknet_py.init(
        "set", first.cfg, first.weights, outdir="second", names=["green", "blue"], weights_names=names
    )
    assert second.known_classes == ["blue"]


@pytest.mark.parametrize("keyword", ["names", "weights_names"])
@pytest.mark.parametrize("names", [[], ["red", "two\nlines"], ["red", " "], {"red", "blue"}, [0, 1], 2])
def test_a_faulty_list_of_names_is_refused_by_its_keyword(keyword, names):
    write_set(4)
    with pytest.raises(DarknetError, match=f"^{keyword} must be"):
        darknet_py.init("set", "base.cfg", outdir="run", **{keyword: names})


@pytest.mark.parametrize(("keyword", "value"), [("on_map", print), ("mAP_epochs", 1), ("iou_thresh", 0.7)])
def test_a_keyword_that_needs_map_is_not_ignored_in_silence(caplog, keyword, value):
    write_job(max_batches=1)
    train_job(**{keyword: value})
    assert [message for message in caplog.messages if "map=True" in message] == [
        f"{keyword} has no effect without map=True"
    ]


def test_the_records_types_are_public():
    write_set()
    states = []
    project = darknet_py.init("set", "base.cfg", outdir="run", steps=1)
    run = darknet_py.train(project.data, project.cfg, on_progress=states.append)
    assert isinstance(project, darknet_py.InitResult)
    assert isinstance(run, darknet_py.TrainingResult)
    assert isinstance(states[0], darknet_py.TrainingProgress)
