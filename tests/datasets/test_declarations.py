"""Which pictures and which split `darknet init` takes a set to mean."""

import re
import shutil
from pathlib import Path

import pytest
from support.datasets import (
    apart,
    beside,
    checked_split,
    coco,
    init,
    scene,
    sources,
    voc,
)
from support.label_files import Entry, coco_text, darknet_text, voc_text, write
from support.training import NAMES

from darknet_py.formats.data import read_data

pytestmark = pytest.mark.usefixtures("old_model")


def test_a_third_split_gets_a_data_file_of_its_own():
    voc()
    Path("set/ImageSets/Main/trainval.txt").unlink()
    init()
    assert (
        checked_split("train"),
        checked_split("valid"),
        len(read_data("run/test.data").pictures("valid")),
    ) == (5, 2, 3)


def days():
    """Three folders that number their pictures alike, and another trainer's plots."""
    for at, day in enumerate(("mon", "tue", "wed")):
        for number in range(at + 2):
            boxes = scene(f"set/images/{day}/{number}.png", 10 * at + number)
            write(f"set/labels/{day}/{number}.txt", darknet_text(boxes, NAMES))
    scene("set/runs/detect/train/0.png", 99)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("set/data.yaml", "path: .\ntrain: images/wed\nval: images/mon"),
        ("set/data.yaml", "path: ../datasets/gone\ntrain: [images/wed]\nval: mon.list\ntest:"),
        ("set/data.yaml", "train: /content/set/images/wed\nvalidation: ../images/mon"),
        ("set/cfg/site.yml", "path: ..\ntrain: images\\wed\nval: images/mon"),
        ("far/away.yaml", "path: ../set\ntrain: images/wed\nval: images/mon"),
        ("set/obj.data", "train = data/wed.list\nvalid = set/mon.list\nnames = data/obj.names"),
    ],
)
def test_only_what_is_declared_is_trained_on(file, text):
    days()
    write("set/mon.list", "./images/mon/0.png\n./images/mon/1.png\n")
    write("set/wed.list", "".join(f"D:\\old\\images\\wed\\{number}.png\n" for number in range(4)))
    write("set/obj.names", "red\nblue"), write("set/coco8.yaml", "train: images/gone\nnames: [car]")
    write(file, text if file.endswith(".data") else f"{text}\nnames: [red, blue]")
    for dataset in (file, "set") if Path(file).parent.name == "set" else (file,):
        run = init("-overwrite", dataset=dataset)
        assert (checked_split("train"), checked_split("valid")) == (4, 2)
        assert re.search(f"4 +pictures +left out: {Path(file).name} does not include it", run.out)


def test_a_copy_of_a_set_means_its_own_pictures():
    days()
    write(
        "set/data.yaml", f"path: {Path('set').absolute()}\ntrain: images/wed\nval: v.txt\nnames: [red, blue]"
    )
    write("set/v.txt", str(Path("set/images/mon/0.png").absolute()))
    shutil.copytree("set", "copy")
    init(dataset="copy")
    assert {path.partition("/")[0] for path in sources("train") | sources("valid")} == {"copy"}


def test_a_changed_copy_of_a_set_is_refused_until_its_path_is_corrected():
    days()
    splits = "train: images/wed\nval: images/mon\nnames: [red, blue]"
    write("set/data.yaml", f"path: {Path('set').absolute()}\n{splits}")
    shutil.copytree("set", "copy")
    write("copy/data.yaml", f"path: {Path('set').absolute()}\n{splits}\nnc: 2")
    assert "may be a changed copy" in init(dataset="copy").err
    write("copy/data.yaml", splits)
    init(dataset="copy")
    assert {path.partition("/")[0] for path in sources("train") | sources("valid")} == {"copy"}


@pytest.mark.parametrize(
    ("file", "text"),
    [("classes.txt", "red\nblue"), ("data.yaml", "train: images/mon\nnames: [red, blue]")],
)
def test_part_of_a_set_has_the_names_above_it(file, text):
    days()
    write(f"set/{file}", text)
    init(dataset="set/images/wed")
    assert Path("run/obj.names").read_text() == "red\nblue\n"
    assert checked_split("train") + checked_split("valid") == 4


def test_a_list_may_name_pictures_outside_the_folder():
    days()
    write("mine/all.txt", "".join(f"{path.absolute()}\n" for path in Path("set/images/wed").iterdir()))
    write("mine/obj.data", "train = all.txt\nnames = obj.names"), write("mine/obj.names", "red\nblue")
    init(dataset="mine/obj.data")
    assert checked_split("train") + checked_split("valid") == 4


def test_the_folder_of_pictures_finds_the_labels_beside_it():
    days()
    write("set/labels/mon/classes.txt", "red\nblue")
    init(dataset="set/images")
    assert checked_split("train") + checked_split("valid") == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/sun\nval: images/mon", "cannot find images/sun; correct that path"),
        ("train: images/wed\nval: images/mom", "cannot find images/mom; if it means the folder of"),
        ("train: images/wed\nval: runs", "none of the `val` pictures"),
        ("train: [", "cannot read .*data.yaml"),
    ],
)
def test_a_declaration_that_does_not_hold(text, message):
    days()
    write("set/data.yaml", f"names: [red, blue]\n{text}")
    run = init(dataset="set/data.yaml")
    assert (run.status, bool(re.search(message, run.err))) == (1, True)


@pytest.mark.parametrize("val", ["../valid/images", "images"])
def test_a_declared_set_with_nothing_of_its_own_to_keep_back_is_split(val):
    days()
    write("set/data.yaml", f"train: images\nval: {val}\nnames: [red, blue]")
    init()
    assert len(sources("train") | sources("valid")) == checked_split("train") + checked_split("valid") == 9


def test_two_declarations_are_refused_until_one_is_named():
    days()
    for name, day in (("a", "mon"), ("b", "tue")):
        write(f"set/{name}.yaml", f"train: images/wed\nval: images/{day}\nnames: [red, blue]")
    assert re.search("both .*a.yaml and .*b.yaml describe the set", init().err)
    init(dataset="set/b.yaml")
    assert checked_split("valid") == 3


def test_sets_side_by_side_each_keep_their_own_split_and_classes():
    for at, names in enumerate((NAMES, NAMES[::-1])):
        write(f"set/{at}/data.yaml", f"train: x\nval: y\nnames: {names}")
        for number, folder in enumerate("xxxy"):
            write(
                f"set/{at}/{folder}/{number}.txt",
                darknet_text(scene(f"set/{at}/{folder}/{number}.png", number), names),
            )
    init()
    assert (checked_split("train"), checked_split("valid")) == (6, 2)


def declared_in_a_subfolder():
    days()
    write("set/data.yaml", "train: images/wed\nval: images/mon\nnames: [red, blue]")
    Path("repo").mkdir()
    Path("set").rename("repo/set")


@pytest.mark.parametrize("figure", ["plot.png", "figures/plot.png", "test/0.png"])
def test_an_unlabelled_picture_outside_a_declared_subfolder_changes_nothing(figure):
    declared_in_a_subfolder()
    scene(f"repo/{figure}", 98)
    write("repo/set/labels/wed/classes.txt", "rde\nblue")
    init(dataset="repo")
    assert (checked_split("train"), checked_split("valid")) == (4, 2)
    write("repo/set/labels/wed/classes.txt", "blue\nred")
    assert re.search("both .*data.yaml and .*classes.txt name", init("-overwrite", dataset="repo").err)


def test_labelled_pictures_outside_a_declared_subfolder_are_refused_unless_they_are_its_originals():
    declared_in_a_subfolder()
    for kind in ("images", "labels"):
        shutil.copytree(f"repo/set/{kind}/wed", "repo/raw", dirs_exist_ok=True)
    init(dataset="repo")
    assert (checked_split("train"), checked_split("valid")) == (4, 2)

    write("repo/raw/9.txt", darknet_text(scene("repo/raw/9.png", 9), NAMES))
    assert re.search("data.yaml describes one set, and .*9.png is", init("-overwrite", dataset="repo").err)
    write("repo/data.yaml", "train: [set/images/tue, raw]\nval: set/images/mon\nnames: [red, blue]")
    init("-overwrite", dataset="repo")
    assert (checked_split("train"), checked_split("valid")) == (8, 2)


@pytest.mark.parametrize("folder", ["predictions", "yolov5/inference/output", "result_img", "detections"])
def test_a_detectors_output_outside_a_declared_subfolder_is_no_second_set(folder):
    declared_in_a_subfolder()
    write(f"repo/{folder}/x.txt", darknet_text(scene(f"repo/{folder}/x.png", 9), NAMES))
    init(dataset="repo")
    assert (checked_split("train"), checked_split("valid")) == (4, 2)


@pytest.mark.parametrize("change", ["label", "split"])
def test_two_versions_of_a_set_are_refused_until_one_is_named(change):
    declared_in_a_subfolder()
    shutil.copytree("repo/set", "repo/v2")
    if change == "label":
        write("repo/v2/labels/wed/0.txt", "1 .5 .5 .5 .5")
    else:
        write("repo/v2/data.yaml", "train: images/mon\nval: images/wed\nnames: [red, blue]")
    assert re.search("are one picture.*give .*data.yaml or .*data.yaml", init(dataset="repo").err)
    init(dataset="repo/set/data.yaml")
    assert (checked_split("train"), checked_split("valid")) == (4, 2)


@pytest.mark.parametrize(("classes", "is_refused"), [("01", False), ("10", True)])
def test_two_versions_must_give_each_box_the_same_class_in_any_order(classes, is_refused):
    declared_in_a_subfolder()
    shutil.copytree("repo/set", "repo/v2")
    write("repo/set/labels/wed/0.txt", "0 .2 .2 .1 .1\n1 .7 .7 .1 .1")
    write("repo/v2/labels/wed/0.txt", f"{classes[1]} .7 .7 .1 .1\n{classes[0]} .2 .2 .1 .1")
    run = init(dataset="repo")
    assert (run.status, "are one picture" in run.err) == (int(is_refused), is_refused)


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        (["data.yaml", "set/data.yaml"], "path: ./set\ntrain: images/wed\nval: images/mon"),
        (["data.yaml"], "path: /home/me/repo/set/\ntrain: images/wed\nval: images/mon"),
        (["yolov5/data/mine.yaml"], "path: /content/repo/set\ntrain: images/wed\nval: images/mon"),
        (["yolov5/data/mine.yaml"], "train: /content/set/images/wed/\nval: /content/set/images/mon/"),
    ],
)
def test_a_declaration_outside_the_sets_folder_leads_to_it(files, paths):
    declared_in_a_subfolder()
    Path("repo/set/data.yaml").unlink()
    scene("repo/yolov5/data/images/bus.png", 99)
    write("repo/yolov5/data/stock.yaml", "path: ../datasets/big\ntrain: images/wed\nnames: [car]")
    for file in files:
        write(f"repo/{file}", f"{paths}\nnames: [red, blue]")
    for dataset in ("repo", f"repo/{files[0]}"):
        assert init("-overwrite", dataset=dataset).status == 0
        assert (checked_split("train"), checked_split("valid")) == (4, 2)


def test_a_data_file_in_cfg_has_lists_whose_paths_start_above_it():
    declared_in_a_subfolder()
    for day, count in (("wed", 4), ("mon", 2)):
        lines = (f"set/images/{day}/{number}.png" for number in range(count))
        write(f"repo/set/lists/{day}.txt", "\n".join(lines))
    write("repo/cfg/obj.data", "train = set/lists/wed.txt\nvalid = set/lists/mon.txt")
    init("-names", "repo/set/data.yaml", dataset="repo/cfg/obj.data")
    assert (checked_split("train"), checked_split("valid")) == (4, 2)


def test_a_missing_val_is_not_taken_for_another_train_folder():
    days()
    write("set/data.yaml", "train: images\nval: ../valid/images\nnames: [red, blue]")
    write("set/old/train/0.txt", darknet_text(scene("set/old/train/0.png", 50), NAMES))
    init()
    assert checked_split("train") + checked_split("valid") == 9


def test_a_declaration_beside_a_figure_may_lead_out_of_its_folder_unless_it_is_a_stock_one():
    apart()
    Path("set/data.yaml").unlink()
    scene("set/data/images/bus.png", 99)
    write("set/labels/classes.txt", "red\nblue")
    write("set/data/stock.yaml", "path: ../datasets/big\ntrain: images/val\nnames: [car, bus]")
    init()
    assert (checked_split("train"), checked_split("valid")) == (7, 3)
    write("set/data/mine.yaml", "train: ../images/val\nval: ../images/train\nnames: [red, blue]")
    init(outdir="second")
    assert (checked_split("train", "second"), checked_split("valid", "second")) == (3, 7)


def test_the_folds_of_a_cross_validation_are_not_one_split():
    beside()
    for fold, (train, val) in enumerate((("012", "34"), ("234", "01"))):
        write(f"set/fold{fold}/train.txt", "\n".join(f"../{number}.png" for number in train))
        write(f"set/fold{fold}/val.txt", "\n".join(f"../{number}.png" for number in val))
    assert "give the file that is meant" in init().err
    init(dataset="set/fold1/train.txt")
    assert sources("valid") == {"set/0.png", "set/1.png"}


def test_a_test_split_with_no_boxes_is_no_background():
    coco("set/{}", "set/{}.json")
    Path("set/val").rename("set/test"), Path("set/val.json").unlink()
    write("set/test.json", coco_text([Entry(f"{number}.png", []) for number in range(3)], NAMES))
    init()
    assert checked_split("train") + checked_split("valid") == 7


def test_labelled_pictures_outside_the_split_are_named_and_add_no_class():
    for number, folder in enumerate(["train"] * 4 + ["test"] * 2):
        write(f"set/{folder}/{number}.xml", voc_text(scene(f"set/{folder}/{number}.png", number)))
    scene("set/later/9.png", 9)
    write("set/later/9.xml", voc_text([("ant", (1, 1, 9, 9))]))
    assert "9.png is outside the set's own split; to use it" in init().err
    assert Path("run/obj.names").read_text() == "blue\nred\n"
    assert (checked_split("train"), checked_split("valid")) == (4, 2)


@pytest.mark.parametrize(("name", "counts"), [("train", (5, 2)), ("trainval", (7, 3)), ("test", (7, 3))])
def test_a_list_that_is_named_is_used(name, counts):
    voc()
    init(dataset=f"set/ImageSets/Main/{name}.txt")
    assert (checked_split("train"), checked_split("valid")) == counts


def test_a_list_that_is_empty_declares_nothing_and_one_that_is_wrong_is_refused():
    beside()
    write("set/obj.data", "train = train.txt"), write("set/train.txt", "\n")
    init()
    assert checked_split("train") + checked_split("valid") == 10
    write("set/train.txt", "gone.png")
    assert "train.txt leads to no pictures" in init("-overwrite").err
