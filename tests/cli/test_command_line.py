"""Darknet's way with flags, help, and exit statuses."""

import os
import subprocess
import sys

import pytest
from support.command_line import darknet

from darknet_py.cli.commands import COMMANDS, command_first


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect a b -tresh 0.3", "unknown flag -tresh; did you mean -thresh?"),
        ("-tresh 0.3 detect a b", "unknown flag -tresh; did you mean -thresh?"),
        ("detect a b -thresh", "-thresh needs a value"),
        ("detect a b -out -ext_output", "-out needs a value"),
        ("detect a b -ext_output=1", "takes no value"),
        ("detect a b -thresh 50", "-thresh"),
        ("detect a b -thresh nan", "not a number"),
        ("detect a b -size big", "416x416"),
        ("detect a b -batch 0", "-batch"),
        ("detect a b -classes ,", "such as dog,cat"),
        ("detect", "missing the model"),
        ("detect a.cfg dog.jpg", "missing the WEIGHTS"),
        ("detect a b film.mp4 -out drawn.jpg", "a video is drawn to a video"),
        ("detect a b 1.jpg -resume", "add -out FILE.json"),
        ("detect a b 1.jpg 2.jpg -out drawn", "-outdir"),
        ("detector test a.cfg b dog.jpg", "missing the .data file"),
        ("detcet a b", "did you mean 'detect'"),
        ("detector tset a b c", "did you mean 'test'"),
        ("classifier train a b", "only detectors can be trained"),
    ],
)
def test_a_wrong_line_exits_2_and_says_why(line, message):
    run = darknet(*line.split())
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert len(run.err.splitlines()) == 2


@pytest.mark.parametrize(
    ("line", "ordered"),
    [
        ("-i 0 detect a b", "detect -i 0 a b"),
        ("-nogpu detector -thresh 0.3 test d a b", "detector test -nogpu -thresh 0.3 d a b"),
        ("-out detect detect a b", "detect -out detect a b"),
    ],
)
def test_flags_may_come_before_the_command(line, ordered):
    assert command_first(line.split()) == ordered.split()


@pytest.mark.parametrize("command", ["", "detect", "detector test", "detector demo"])
@pytest.mark.parametrize("flag", ["--help", "-help", "-h"])
def test_help_has_examples(command, flag):
    run = darknet(*command.split(), flag)
    assert run.status == 0
    assert f"darknet {command}" in run.out.partition("Examples:")[2]


def python(script, **environment):
    line = [sys.executable, "-c", f"import sys; from darknet_py.cli import main\n{script}"]
    return subprocess.run(line, capture_output=True, text=True, env={**os.environ, **environment})


def test_help_imports_neither_numpy_nor_opencv():
    helps = "".join(f"main({[*name.split(), '--help']})\n" for name in COMMANDS)
    run = python(helps + "print({'numpy', 'cv2', 'tqdm'} & set(sys.modules))")
    assert run.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("words", "offer"), [("darknet detector te", "test"), ("darknet detect -thre", "-thresh")]
)
def test_the_shell_can_complete_commands_and_flags(words, offer):
    run = python("main([])", _DARKNET_COMPLETE="bash_complete", COMP_WORDS=words, COMP_CWORD="2")
    assert f"plain,{offer}" in run.stdout.splitlines()


def test_a_missing_libgl_says_what_to_install(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    run = python("sys.exit(main(['detect', 'a', 'b', 'c.jpg']))", PYTHONPATH=str(tmp_path))
    assert run.returncode == 1
    assert "apt install libgl1" in run.stderr
    assert "Traceback" not in run.stderr
