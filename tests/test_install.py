"""The package as users get it: installed from a wheel, an sdist or git, and run far from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT
from support.command_line import darknet

DETECT = ("detect", "cfg/qr.cfg", "data/qr.weights", "data/qr.jpg")
FALLBACK = "running on the slow NumPy path"


def call(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory, tool):
    """The working tree as one commit of a new repository, without anything built in it."""
    git, copy = tool("git"), tmp_path_factory.mktemp("repository")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listed = call(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    settings = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for words in ["init"], ["add", "."], ["commit", "--message=All"]:
        call(git, *settings, *words, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def compiler(tmp_path_factory, tool):
    """One that does not optimise, since the extension is built here three times."""
    script = tmp_path_factory.mktemp("compiler") / "cc"
    script.write_text(f'#!/bin/sh\nexec "{tool("cc")}" "$@" -O0\n')
    script.chmod(0o755)
    return script


@pytest.fixture(scope="module")
def built(tmp_path_factory, repository, compiler):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, repository, CC=compiler)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture
def install(environment, tmp_path):
    """Install, with only the required packages, and give a way to run `darknet` in an empty folder."""

    def installed(source, compiler):
        # Without its cache, pip cannot reuse a wheel that another compiler built.
        call(environment / "pip", "install", "--no-cache-dir", "--no-compile", source, CC=compiler)
        return lambda *args: call(environment / "darknet", *args, cwd=tmp_path)

    yield installed
    call(environment / "pip", "uninstall", "--yes", "darknet-py")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The confidences that the checkout prints."""
    picture = tmp_path_factory.mktemp("checkout") / "found.jpg"
    printed = confidences(darknet(*DETECT, "-backend", "reference", "-out", picture).out)
    assert printed
    return pytest.approx(printed, abs=1)


def confidences(printed):
    return [int(percent) for percent in re.findall(r"^\D+: (\d+)%", printed, re.MULTILINE)]


def test_the_wheel_has_every_module_and_nothing_outside_the_package(repository, built):
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in names} == {"darknet_py"}
    sources = [path for path in (repository / "darknet_py").rglob("*") if path.is_file()]
    needed = {path.relative_to(repository).as_posix() for path in sources}
    assert {name for name in needed - names if not name.startswith("darknet_py/kernels/src/")} == set()


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_each_kind_of_install_detects_natively(
    install, repository, built, compiler, expected, tmp_path, kind
):
    run = install(built.get(kind, f"git+{repository.as_uri()}"), compiler)
    assert "backend: native" in run("--version").stdout
    done = run(*DETECT)
    assert confidences(done.stdout) == expected
    assert FALLBACK not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["predictions.jpg"]


def test_with_no_compiler_it_installs_and_says_once_that_it_is_slow(install, built, expected, tmp_path):
    done = install(built["sdist"], tmp_path / "no-such-compiler")(*DETECT)
    assert confidences(done.stdout) == expected
    assert done.stderr.count(FALLBACK) == 1
