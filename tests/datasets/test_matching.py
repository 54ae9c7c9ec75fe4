"""Which picture `darknet init` gives each label."""

import re
import shutil
from pathlib import Path

import pytest
from support.datasets import (
    apart_in,
    checked_split,
    init,
    scene,
    sources,
    voc,
)
from support.label_files import Entry, coco_text, darknet_text, voc_text, write
from support.training import NAMES

pytestmark = pytest.mark.usefixtures("old_model")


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
