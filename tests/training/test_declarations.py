"""Which pictures, labels and class names `darknet init` takes a set to mean."""

import re
import shutil
from pathlib import Path

import pytest
from support.datasets import apart, beside, checked_split, coco, init, scene, sources, voc, write_model
from support.label_files import Entry, coco_text, darknet_text, voc_text, write
from support.training import NAMES

from darknet_py.formats.data import read_data


@pytest.fixture(autouse=True)
def model(in_an_empty_folder):
    write_model()


def test_a_third_split_gets_a_data_file_of_its_own():
    voc()
    Path("set/ImageSets/Main/trainval.txt").unlink()
    init()
    assert (
        checked_split("train"),
        checked_split("valid"),
        len(read_data("run/test.data").pictures("valid")),
    ) == (5, 2, 3)


def test_names_may_be_given_or_missing():
    beside()
    Path("set/classes.txt").unlink()
    assert init().err.count("give them with -names FILE") == 1
    assert Path("run/obj.names").read_text() == "0\n1\n"
    write("my.names", "rouge\nбелый\nunseen")
    assert "no box in train, which cannot be learned: unseen" in init("-names", "my.names", "-overwrite").err
    assert Path("run/obj.names").read_text("utf-8") == "rouge\nбелый\nunseen\n"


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
        ("train: images/sun\nval: images/mon", "cannot find images/sun; mend that path"),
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


def test_two_lists_of_classes_are_refused_until_one_is_given():
    beside()
    write("set/coco.names", "person\nbicycle\ncar")
    assert re.search("both .*classes.txt and .*coco.names name the classes.*-names FILE", init().err)
    init("-names", "set/classes.txt")
    assert checked_split("train") + checked_split("valid") == 10


def test_a_list_that_contradicts_data_yaml_is_refused_unless_that_is_named():
    apart()
    write("set/labels/train/classes.txt", "blue\nred")
    assert re.search("both .*data.yaml and .*classes.txt name the classes", init().err)
    init(dataset="set/data.yaml")
    assert checked_split("train") == 7


def test_a_list_that_is_too_short_is_refused():
    beside()
    write("set/classes.txt", "red")
    run = init()
    assert (
        run.status,
        bool(re.search("classes.txt names only 0 to 0\n5 labels have that class", run.err)),
    ) == (1, True)


def test_numbers_beside_names_need_a_list():
    beside()
    Path("set/classes.txt").rename("mine.txt"), write("set/20.xml", voc_text(scene("set/20.png", 20)))
    assert "say which number is which name with -names FILE" in init().err
    init("-names", "mine.txt")
    assert checked_split("train") + checked_split("valid") == 11


def test_the_filename_tells_a_photo_from_its_mask_even_when_the_photo_is_gone():
    for number in range(4):
        scene(f"set/extra/{number}.bmp", 99)
        write(f"set/boxes/{number}.xml", voc_text(scene(f"set/raw/{number}.png", number), f"{number}.png"))
    Path("set/raw/0.png").unlink()
    init()
    assert sources("train") | sources("valid") == {f"set/raw/{number}.png" for number in (1, 2, 3)}
    write("set/boxes/1.xml", voc_text(scene("set/raw/1.png", 1)))
    assert re.search("1.xml could label .*1.bmp or .*1.png", init("-overwrite").err)


@pytest.mark.parametrize(
    ("stems", "filenames", "meant"),
    [("abc", "012", "filename"), ("012", "123", "stem"), ("123", "012", "filename"), ("012", "000", "stem")],
)
def test_a_labels_own_name_and_the_one_inside_it(stems, filenames, meant):
    for stem, filename in zip(stems, filenames, strict=True):
        number = int(stem if meant == "stem" else filename)
        write(f"set/{stem}.xml", voc_text(scene(f"set/{number}.png", number), f"{filename}.png"))
    init()
    assert checked_split("train") + checked_split("valid") == 3


def test_two_names_that_are_equally_good_are_refused_until_one_is_chosen():
    for number in range(2):
        write(f"set/{1 - number}.xml", voc_text(scene(f"set/{number}.png", number), f"{number}.png"))
    assert "give -match_by stem or -match_by filename" in init().err
    init("-match_by", "filename")
    assert checked_split("train") + checked_split("valid") == 2


def test_a_subsets_file_never_takes_another_subsets_pictures():
    for at, subset in enumerate(("day", "night")):
        entries = [Entry(f"{n}.png", scene(f"set/images/{subset}/{n}.png", 3 * at + n)) for n in range(3)]
        write(f"set/annotations/instances_{subset}.json", coco_text(entries, NAMES))
    init(dataset="set/annotations/instances_night.json")
    assert checked_split("train") + checked_split("valid") == 3
    shutil.rmtree("set/images/night")
    assert (
        "but none that belongs to" in init("-overwrite", dataset="set/annotations/instances_night.json").err
    )


def test_a_folder_that_a_converter_has_copied_counts_once():
    voc()
    shutil.rmtree("set/ImageSets"), shutil.copytree("set/JPEGImages", "set/images")
    for number in range(10):
        write(f"set/labels/{number}.txt", darknet_text(scene(f"set/images/{number}.png", number), NAMES))
    assert re.search("10 +pictures +left out: it is a copy of another", init().out)
    assert checked_split("train") + checked_split("valid") == 10


@pytest.mark.parametrize(("name", "counts"), [("train", (5, 2)), ("trainval", (7, 3)), ("test", (7, 3))])
def test_a_list_that_is_named_is_used(name, counts):
    voc()
    init(dataset=f"set/ImageSets/Main/{name}.txt")
    assert (checked_split("train"), checked_split("valid")) == counts


def apart_in(folder, count=10):
    write("set/classes.txt", "red\nblue")
    for number in range(count):
        write(f"set/{folder}/{number}.txt", darknet_text(scene(f"set/images/{number}.png", number), NAMES))


def test_one_label_beside_its_picture_does_not_displace_a_folder_of_others():
    apart_in("boxes")
    shutil.copy("set/boxes/3.txt", "set/images")
    init()
    assert checked_split("train") + checked_split("valid") == 10
    write("set/images/3.txt", "0 .1 .1 .1 .1")
    assert "3.png, and they differ" in init("-overwrite").err


def test_a_detectors_output_spoils_no_label():
    apart_in("truth")
    for number in range(10):
        write(f"set/found/{number}.txt", "0 0.9 .5 .5 .1 .1"), write(f"set/pixels/{number}.txt", "0 5 5 9 9")
    init()
    assert checked_split("train") + checked_split("valid") == 10


def test_two_lists_of_classes_do_not_matter_where_other_labels_have_the_names():
    apart_in("labels")
    write("set/voc.names", "person\nbicycle")
    for number in range(10):
        write(f"set/Annotations/{number}.xml", voc_text(scene(f"set/images/{number}.png", number)))
    init()
    assert checked_split("train") + checked_split("valid") == 10


def test_one_folder_of_labels_for_pictures_in_parts_and_names_as_in_an_address():
    for number in range(6):
        folder = "train" if number < 4 else "val"
        boxes = scene(f"set/images/{folder}/my photo {number}.png", number)
        if number % 2:
            write(f"set/Annotations/my photo {number}.xml", voc_text(boxes))
        else:
            write(f"set/labels/{folder}/my%20photo%20{number}.txt", darknet_text(boxes, NAMES))
    write("set/classes.txt", "red\nblue")
    init()
    assert (checked_split("train"), checked_split("valid")) == (4, 2)


def test_a_list_that_is_empty_declares_nothing_and_one_that_is_wrong_is_refused():
    beside()
    write("set/obj.data", "train = train.txt"), write("set/train.txt", "\n")
    init()
    assert checked_split("train") + checked_split("valid") == 10
    write("set/train.txt", "gone.png")
    assert "train.txt leads to no pictures" in init("-overwrite").err


def test_a_list_of_classes_further_off_than_the_declaration_is_not_the_sets():
    apart_in("yolo/txt")
    Path("set/classes.txt").rename("set/yolo/obj.names"), write("set/other.names", "blue\nred")
    write("set/yolo/obj.data", "names = obj.names\ntrain = ../images")
    init()
    assert checked_split("train") + checked_split("valid") == 10


@pytest.mark.parametrize("unlabelled", [[], ["valid/demo.png"], ["train/demo.png", "images/val/other.png"]])
@pytest.mark.parametrize("is_coco", [True, False])
def test_the_labels_folders_give_the_split_of_one_folder_of_pictures(is_coco, unlabelled):
    for picture in unlabelled:
        scene(f"set/{picture}", 99)
    for split, numbers in (("train", range(5)), ("valid", range(5, 9))):
        entries = [Entry(f"{number}.png", scene(f"set/images/{number}.png", number)) for number in numbers]
        if is_coco:
            write(f"set/{split}/annotations.json", coco_text(entries, NAMES))
        else:
            for name, boxes, _ in entries:
                write(f"set/{split}/{name}.xml", voc_text(boxes))
    init()
    assert (checked_split("train"), checked_split("valid")) == (5, 4)


def test_a_label_whose_picture_has_gone_takes_none_from_a_part_with_no_labels():
    for number in range(6):
        write(f"set/train/{number}.xml", voc_text(scene(f"set/train/{number}.png", number)))
    write("set/test/6.xml", voc_text(scene("set/test/6.png", 6)))
    Path("set/test/6.png").unlink()
    scene("set/test/7.png", 7)
    scene("set/images/6.png", 99)
    init()
    assert checked_split("train") + checked_split("valid") == 6


@pytest.mark.parametrize("others", ["masks/{}.png", "results/val/{}.png", "output/train/plot{}.png"])
def test_pictures_that_are_made_from_the_sets_get_no_labels(others):
    for split, numbers in (("train", range(5)), ("val", range(5, 9))):
        entries = [Entry(f"upload/3/{each}.png", scene(f"set/raw/{each}.png", each)) for each in numbers]
        write(f"set/annotations/{split}.json", coco_text(entries, NAMES))
        for number in numbers:
            scene(f"set/{others.format(number)}", 99)
    init()
    assert (checked_split("train"), checked_split("valid")) == (5, 4)
