"""The paths of `init` and `train` keep the meaning that they had when the call began."""

import os
import shutil
from dataclasses import astuple
from pathlib import Path

import pytest
from support.command_line import darknet
from support.training import NAMES, contents, write_job

import darknet_py
from darknet_py.training import workflow

pytestmark = pytest.mark.usefixtures("no_chart")

SETTINGS = {"map": True, "mAP_epochs": 1, "seed": 5, "threads": 1, "device": "cpu"}


@pytest.fixture
def folders(monkeypatch):
    """Two folders with a job each, in which every path is relative. The test starts in the first."""
    here, there = Path("here").absolute(), Path("there").absolute()
    for folder, pictures in ((there, 3), (here, 8)):
        folder.mkdir()
        monkeypatch.chdir(folder)
        write_job(pictures, max_batches=40)
        Path("job.names").write_text("\n".join(NAMES if folder == here else ["one"]))
        Path("job.data").write_text("classes=2\ntrain=all.list\nvalid=all.list\nnames=job.names\n")
    return here, there


def paths_in(result):
    return [value for value in astuple(result) if isinstance(value, Path)]


@pytest.mark.parametrize("moment", ["while torch is imported", "in a callback"])
def test_train_stays_with_its_files_when_the_directory_changes(folders, monkeypatch, moment):
    here, there = folders
    expected = darknet_py.train("job.data", "job.cfg", **SETTINGS)
    weights = expected.weights.read_bytes()
    shutil.rmtree("backup")
    before = set(there.rglob("*"))

    if moment == "while torch is imported":
        monkeypatch.setattr(workflow, "import_extra", lambda *_: os.chdir(there))
    result = darknet_py.train("job.data", "job.cfg", **SETTINGS, on_progress=lambda _: os.chdir(there))
    assert result == expected
    assert result.best_map > 0
    assert result.weights.read_bytes() == weights
    assert all(path.is_relative_to(here) for path in paths_in(result))
    assert set(there.rglob("*")) == before


def test_the_validation_list_is_read_once(folders):
    expected = darknet_py.train("job.data", "job.cfg", **SETTINGS).maps
    shutil.rmtree("backup")
    result = darknet_py.train(
        "job.data", "job.cfg", **SETTINGS, on_progress=lambda _: Path("all.list").write_text("0.png")
    )
    assert result.maps == expected


@pytest.mark.parametrize("dataset", [".", "job.data", "all.list", "far/away/job.data"])
def test_init_stays_with_its_files_when_the_directory_changes(folders, dataset):
    here, there = folders
    if dataset == "far/away/job.data":  # Only the working directory leads from this list to the pictures.
        Path("far/away").mkdir(parents=True)
        Path("far/away/all.list").write_text("".join(f"../here/{number}.png\n" for number in range(8)))
        Path(dataset).write_text("classes=2\ntrain=all.list\n")
    before = set(there.rglob("*"))
    result = darknet_py.init(dataset, "job.cfg", outdir="run", on_progress=lambda _: os.chdir(there))
    listed = {*result.train_list.read_text().splitlines(), *result.valid_list.read_text().splitlines()}
    assert {Path(link).read_bytes() for link in listed} == {path.read_bytes() for path in here.glob("*.png")}
    assert all(path.is_relative_to(here / "run") and path.exists() for path in paths_in(result))
    assert set(there.rglob("*")) == before


def test_a_leading_tilde_is_the_home_folder(folders, monkeypatch):
    here, there = folders
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setenv("USERPROFILE", str(here))
    monkeypatch.chdir(there)
    before = set(there.rglob("*"))
    project = darknet_py.init("~", "~/job.cfg", outdir=Path("~/run"), names="~/job.names", steps=2)
    run = darknet_py.train("~/run/obj.data", "~/run/obj.cfg", "~/run/start.weights", threads=1)
    assert (project.class_names, run.backup) == (NAMES, here / "run/backup")
    again = darknet_py.init(
        "~", "~/run/obj.cfg", "~/run/start.weights", outdir="~/again", weights_names="~/job.names"
    )
    assert again.known_classes == NAMES
    assert set(there.rglob("*")) == before


def test_a_bundled_cfg_is_still_found(folders):
    result = darknet_py.init(".", "cfg/yolov3-tiny.cfg", outdir="run", size=(64, 64))
    assert result.layers == 13


def test_the_commands_show_the_paths_as_they_were_typed(folders):
    here, _ = folders
    made = darknet("init", "job.data", "job.cfg", "-outdir", "run", "-steps", 2)
    assert "darknet detector train run/obj.data run/obj.cfg run/start.weights -map" in made.out
    trained = darknet(*write_job())
    assert "darknet detector map job.data job.cfg backup/job_final.weights" in trained.err
    assert str(here) not in made.out + made.err + trained.out + trained.err


def test_training_from_a_results_own_cfg_loses_nothing(folders):
    first = darknet_py.train("job.data", "job.cfg", **SETTINGS)
    before = {path: path.read_bytes() for path in first.backup.iterdir()}
    second = darknet_py.train(first.data, first.cfg, first.weights, clear=True, **SETTINGS)
    assert {path: path.read_bytes() for path in before} == before
    assert list(darknet_py.Detector(second.cfg, second.weights).class_names) == NAMES

    results = {path.read_bytes() for path in (first.weights, second.weights, second.cfg)}
    darknet_py.train(first.data, "job.cfg", second.weights, clear=True, **SETTINGS)
    assert results <= contents("backup")
