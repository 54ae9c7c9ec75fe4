"""Which list `darknet init` takes the class names from."""

import re
from pathlib import Path

import pytest
from support.datasets import (
    apart,
    apart_in,
    beside,
    checked_split,
    init,
    scene,
)
from support.label_files import voc_text, write

pytestmark = pytest.mark.usefixtures("old_model")


def test_names_may_be_given_or_missing():
    beside()
    Path("set/classes.txt").unlink()
    assert init().err.count("give them with -names FILE") == 1
    assert Path("run/obj.names").read_text() == "0\n1\n"
    write("my.names", "rouge\nбелый\nunseen")
    assert "no box in train, which cannot be learned: unseen" in init("-names", "my.names", "-overwrite").err
    assert Path("run/obj.names").read_text("utf-8") == "rouge\nбелый\nunseen\n"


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
        bool(re.search("classes.txt names only class 0\n5 labels have that class", run.err)),
    ) == (1, True)


def test_numbers_beside_names_need_a_list():
    beside()
    Path("set/classes.txt").rename("mine.txt"), write("set/20.xml", voc_text(scene("set/20.png", 20)))
    assert "say which number is which name with -names FILE" in init().err
    init("-names", "mine.txt")
    assert checked_split("train") + checked_split("valid") == 11


def test_two_lists_of_classes_do_not_matter_where_other_labels_have_the_names():
    apart_in("labels")
    write("set/voc.names", "person\nbicycle")
    for number in range(10):
        write(f"set/Annotations/{number}.xml", voc_text(scene(f"set/images/{number}.png", number)))
    init()
    assert checked_split("train") + checked_split("valid") == 10


def test_a_list_of_classes_further_off_than_the_declaration_is_not_the_sets():
    apart_in("yolo/txt")
    Path("set/classes.txt").rename("set/yolo/obj.names"), write("set/other.names", "blue\nred")
    write("set/yolo/obj.data", "names = obj.names\ntrain = ../images")
    init()
    assert checked_split("train") + checked_split("valid") == 10
