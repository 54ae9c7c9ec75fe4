"""Run `darknet` inside the test process, or beside it."""

import io
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from darknet_py.cli import main


class CommandRun(NamedTuple):
    status: int
    out: str
    err: str


def darknet(*args, stdin=""):
    out, err = io.StringIO(), io.StringIO()
    typed = io.TextIOWrapper(io.BytesIO(stdin.encode()))
    with redirect_stdout(out), redirect_stderr(err), mock.patch.object(sys, "stdin", typed):
        status = main([str(arg) for arg in args])
    return CommandRun(status, out.getvalue(), err.getvalue())


@contextmanager
def process(*args, stdin=subprocess.PIPE):
    line = [sys.executable, "-m", "darknet_py", *args]
    with subprocess.Popen(
        line, text=True, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            yield child
        finally:
            child.kill()
