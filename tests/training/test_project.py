"""The folder that `darknet init` writes, and writing it again."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.datasets import (
    apart,
    beside,
    checked_split,
    contents,
    init,
    listed,
    scene,
    sources,
    voc,
)
from support.label_files import voc_text, write
from support.training import label_line, write_scene

from darknet_py.formats.files import atomic_write

pytestmark = pytest.mark.usefixtures("old_model")


@pytest.mark.parametrize("fault", [PermissionError, None])
def test_pictures_are_copied_where_links_are_refused_or_ignored(fault):
    listed()
    with mock.patch.object(Path, "symlink_to", side_effect=fault):
        assert init().status == 0
    assert (checked_split("train"), checked_split("valid")) == (7, 3)


def test_it_replaces_nothing_unasked_and_never_the_set():
    listed()
    init()
    before = contents(".")
    assert "give -overwrite" in init("-steps", 5).err
    assert "train.txt is there already, and is not as `init` wrote it" in init("-overwrite", outdir="set").err
    assert "also an input" in init("-overwrite", model=("run/obj.cfg", "run/start.weights")).err
    assert "holds the data set itself" in init("-overwrite", dataset="run/pictures").err
    assert contents(".") == before
    assert init("-overwrite").status == 0
    assert contents(".") == before


def add(numbers, folder="set"):
    write("set/classes.txt", "red\nblue")
    for number in numbers:
        write(f"{folder}/{number}.txt", label_line(*write_scene(f"{folder}/{number}.png", number)))


def names_in(split, outdir="run"):
    return {Path(path).name for path in sources(split, outdir)}


def test_a_set_with_no_split_gets_a_seeded_one_even_with_runs_inside_it():
    add(range(200))
    kept_back = []
    for outdir, seed in (("set/a", 0), ("set/b", 0), ("set", 1), ("set", 1)):
        init("-seed", seed, "-overwrite", outdir=outdir)
        train, valid = sources("train", outdir), sources("valid", outdir)
        assert (len(train) + len(valid), train & valid) == (200, set())
        assert 25 <= len(valid) <= 55  # 40, give or take 2.6 standard deviations
        kept_back.append(valid)
    assert kept_back[0] == kept_back[1] != kept_back[2] == kept_back[3]


@pytest.mark.parametrize("outdir", ["run", "another"])
def test_no_picture_changes_sides_when_others_come_and_go_and_the_set_moves(outdir):
    add(range(20, 60))
    init()
    train, valid = names_in("train"), names_in("valid")
    Path("set").rename("may"), add(range(20), "set/june"), Path("may").rename("set/may")
    Path("set/may/30.png").unlink()
    init("-overwrite", outdir=outdir)
    assert train - names_in("train", outdir) <= {"30.png"} >= valid - names_in("valid", outdir)


def test_a_picture_keeps_its_side_when_it_is_retouched_or_was_kept_back_for_want_of_others():
    for count in range(1, 12):
        add([count])
        init("-overwrite", "-seed", 5) if count == 1 else init("-overwrite")
        if count == 3:
            train, valid = names_in("train"), names_in("valid")
        for path in Path("set").glob("*.png"):
            path.write_bytes(path.read_bytes() + b" ")
    assert ("1.png" in train, bool(valid)) == (True, True)
    assert train <= names_in("train") and valid <= names_in("valid")


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_folder_with_no_manifest_keeps_its_split_and_its_models_cfg(has_moved):
    add(range(20), "set/may")
    init("-seed", 3)
    train, cfg = names_in("train"), Path("run/obj.cfg").read_bytes()
    Path("run/init.json").unlink(), Path("run/dataset_notes.txt").unlink()
    if has_moved:
        Path("set/may").rename("set/spring")
    shutil.copy("run/start.weights", "run/backup/obj_final.weights")
    add(range(20, 30)), write("set/classes.txt", "red\nblue\ngreen")
    init("-overwrite")
    assert train == names_in("train") - {f"{number}.png" for number in range(20, 30)}
    assert len(list(Path("run/pictures").iterdir())) == 60
    assert Path("run/backup/obj_trained.cfg").read_bytes() == cfg
    assert Path("run/backup/obj_trained.names").read_text() == "red\nblue\n"


def test_nothing_stale_is_left_and_nothing_of_the_users_is_touched():
    voc()
    Path("set/ImageSets/Main/trainval.txt").unlink()
    init()
    Path("run/pictures/2.png").unlink()
    mine = {Path("run/pictures/2.png"): b"a photo", Path("run/pictures/x.txt"): b"a note"}
    for path, data in mine.items():
        path.write_bytes(data)
    shutil.rmtree("set"), add(range(20, 25))
    init("-overwrite")
    assert checked_split("train") + checked_split("valid") == 5
    assert contents("run/pictures").items() >= mine.items()
    assert (len(list(Path("run/pictures").iterdir())), list(Path("run").glob("test.*"))) == (12, [])


def test_photos_in_a_folder_called_pictures_are_safe():
    add(range(3), "pictures")
    for number in range(3):
        Path(f"set/{number}.png").symlink_to(Path(f"pictures/{number}.png").absolute())
        shutil.copy(f"pictures/{number}.txt", "set")
    before = contents(".")
    assert "pictures is there already" in init("-overwrite", outdir=".").err
    assert contents(".") == before


def test_a_model_that_was_moved_to_start_weights_is_safe():
    beside()
    init()
    Path("old.weights").replace("run/start.weights")
    assert "start.weights is there already" in init("-overwrite", model=["old.cfg"]).err


@pytest.mark.parametrize("backup", ["backup", "backup2"])
def test_a_folder_that_is_being_trained_in_is_refused(backup):
    filelock = pytest.importorskip("filelock")
    beside()
    init()
    with filelock.FileLock(f"run/{backup}/.lock"):
        assert "another run is writing to" in init("-overwrite").err


@pytest.mark.parametrize("is_first", [True, False])
def test_an_init_that_is_stopped_at_any_point_cannot_be_trained_on_and_can_be_repeated(is_first):
    add(range(3))
    init(outdir="whole")
    replace = os.replace
    for stop in range(1, 14):
        shutil.rmtree("run", ignore_errors=True)
        if not is_first:
            init("-steps", 7)
        calls = iter(range(1, 100))

        def stopping(source, target, stop=stop, calls=calls):
            if next(calls) == stop:
                raise KeyboardInterrupt
            replace(source, target)

        with mock.patch("os.replace", stopping):
            assert init("-overwrite").status != 0
        assert not Path("run/obj.data").exists() or "max_batches=7" in Path("run/obj.cfg").read_text()
        assert init("-overwrite").status == 0
        assert {path.relative_to("run") for path in contents("run")} == {
            path.relative_to("whole") for path in contents("whole")
        }


def test_what_a_killed_process_was_writing_is_removed():
    add(range(3))
    init()
    write("run/backup/.lock", ""), write("run/pictures/.directory.txt", "mine")
    before = contents("run")
    for path in ("run/pictures/0.txt", "run/backup/obj_last.weights"):
        with atomic_write(path) as temporary:
            temporary.write_text("0 .5")
        Path(path).rename(temporary)
    assert init("-overwrite").status == 0
    assert contents("run") == before


def test_a_picture_that_a_converter_has_encoded_anew_is_on_its_originals_side():
    add(range(30))
    for number in range(30):
        write(f"set/converted/{number}.xml", voc_text(scene(f"set/converted/{number}.bmp", number)))
        with open(f"set/converted/{number}.bmp", "ab") as file:
            file.write(b" ")
    init()
    train, valid = ({Path(name).stem for name in names_in(split)} for split in ("train", "valid"))
    assert (len(sources("train") | sources("valid")), train & valid) == (60, set())


def test_a_copy_under_another_name_is_on_its_originals_side():
    add(range(60))
    for path in sorted(Path("set").glob("[0-9]*")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    init()
    for number in range(60):
        both = {f"set/{number}.png", f"set/copy of {number}.png"}
        assert both <= sources("train") or both <= sources("valid")


def test_a_copy_across_the_sets_own_split_stays_and_is_named():
    apart()
    shutil.copy("set/images/train/5.png", "set/images/val/5.png")
    shutil.copy("set/labels/train/5.txt", "set/labels/val/5.txt")
    assert "1 pictures in valid are copies of ones in train" in init().err
    assert (checked_split("train"), checked_split("valid")) == (7, 4)


def test_a_copy_in_pictures_stays_only_if_it_is_the_last():
    add(range(4))
    with mock.patch.object(Path, "symlink_to", side_effect=PermissionError):
        init()
        photo = Path("set/0.png").read_bytes()
        Path("set/0.png").unlink(), Path("set/1.txt").write_text("faulty")
        assert "may be the only copies" in init("-overwrite").err
    assert sorted(path.stem for path in Path("run/pictures").glob("*.png")) == ["0", "2", "3"]
    assert Path("run/pictures/0.png").read_bytes() == photo


def test_in_a_folder_with_no_manifest_trained_weights_and_other_backup_folders_are_safe():
    beside()
    init()
    Path("run/init.json").unlink(), Path("run/dataset_notes.txt").unlink()
    cfg, start = Path("run/obj.cfg").read_bytes(), Path("run/start.weights").read_bytes()
    Path("run/start.weights").write_bytes(start[:12] + (64).to_bytes(8, "little") + start[20:])
    assert "start.weights is there already" in init("-overwrite").err
    Path("elsewhere").mkdir(), Path("run/start.weights").rename("elsewhere/obj_final.weights")
    write("run/second.data", "backup = elsewhere")
    init("-overwrite", "-steps", 5)
    assert Path("elsewhere/obj_trained.cfg").read_bytes() == cfg
