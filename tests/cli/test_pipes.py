"""Commands between pipes, where Windows has code pages and errors of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import spots
from support.command_line import process
from support.spots import RED, write_picture

DETECT = "detect", "spots.cfg", "spots.weights"


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # as Python chooses for a pipe on Western Windows
    spots.write_model(".")
    write_picture("犬.png", (0, 0, RED))


def piped(paths):
    return subprocess.run([sys.executable, "-m", "darknet_py", *DETECT], input=paths, capture_output=True)


def test_names_go_in_and_come_out_as_utf8():
    Path("spots.names").write_text("красный\nb\nc\n", encoding="utf-8")
    printed = piped("犬.png\n".encode()).stdout.decode()
    assert "犬.png: Predicted" in printed
    assert "красный: 99%" in printed


def test_a_path_in_a_code_page_fails_with_advice():
    write_picture("café.png")
    done = piped("café.png\n".encode("cp1252"))
    assert done.returncode == 1
    assert b"save that in the UTF-8 encoding" in done.stderr


def test_a_reader_that_leaves_ends_the_run_in_silence():
    write_picture("a.png", (0, 0, RED))
    with process(*DETECT, "-") as child:
        child.stdout.close()
        print("a.png", file=child.stdin, flush=True)
        child.stdin.close()
        said = child.stderr.read()
        assert child.wait() == 141
    assert "error" not in said.lower()
