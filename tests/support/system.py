"""What differs for a test on Windows."""

import os

import pytest

WINDOWS = os.name == "nt"
NOT_FOUND = "(No such file|(File|Path) not found|The system cannot find)"  # a pattern

link = os.link if WINDOWS else os.symlink  # there a symbolic link needs a privilege


def needs_posix(what):
    return pytest.mark.skipif(WINDOWS, reason=f"needs {what}, as on POSIX")
