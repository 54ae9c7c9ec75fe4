"""What is said when the C extension is absent or broken."""

import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture
def version():
    """What `--version` prints in a copy of the package that has no extension."""
    built = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(ROOT / "darknet_py", "darknet_py", ignore=built)
    return lambda: subprocess.check_output([sys.executable, "-m", "darknet_py", "--version"], text=True)


def test_an_absent_extension_was_not_built(version):
    assert "reference (NumPy): the C extension was not built" in version()


def test_one_that_does_not_load_gives_the_systems_error(version):
    Path("darknet_py/kernels/_native" + EXTENSION_SUFFIXES[0]).write_text("no library")
    said = version().partition("reference (NumPy): the C extension does not load: ")[2]
    assert "_native" in said
