"""What earlier releases promised: their commands, flags, names and records, and the files that they wrote."""

import subprocess
import sys

import pytest


def test_no_release_has_a_promise_broken(shared):
    pytest.importorskip("gguf")
    run = subprocess.run([sys.executable, shared / "tools/released.py"], capture_output=True, text=True)
    assert run.returncode == 0 and ": 0 of " in run.stdout, run.stdout + run.stderr
