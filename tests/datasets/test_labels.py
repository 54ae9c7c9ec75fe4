"""How `darknet init` reads each format, and what it does with labels that are faulty or disagree."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.datasets import (
    apart,
    apart_by_split,
    beside,
    checked_split,
    coco,
    coco_by_split,
    contents,
    init,
    listed,
    scene,
    sources,
    voc,
)
from support.label_files import (
    Entry,
    coco_document,
    coco_text,
    cvat_text,
    labelme_text,
    voc_text,
    write,
)
from support.training import HEIGHT, NAMES, WIDTH, write_scene

pytestmark = pytest.mark.usefixtures("old_model")


@pytest.mark.parametrize("layout", [listed, apart, apart_by_split, voc, coco, coco_by_split])
def test_each_layout_keeps_its_boxes_and_its_split(layout):
    layout()
    before, run = contents("set"), init()
    assert run.status == 0, run.err
    assert (checked_split("train"), checked_split("valid")) == (7, 3)
    assert re.search(r"red +4 +1\n", run.out) and re.search(r"blue +3 +2\n", run.out)
    assert re.search(r"10 +pictures +used\n.*10 +labels +used\n", run.out, re.DOTALL)
    assert "warning" not in run.err
    assert contents("set") == before


def test_each_bad_label_and_picture_is_named():
    beside()
    write("set/0.txt", "0 .5 .5 .1\n2 .5 .5 .1 .1\n")
    write("set/1.txt", "0 30 20 10 10\n")
    write("set/2.png", "not a picture")
    write("set/3.txt", "\ufeff" + Path("set/3.txt").read_text() + "0 .5 .5 0 .1\r\n")
    left, top, right, bottom = np.divide(write_scene("set/4.png", 4)[1], (WIDTH, HEIGHT) * 2)
    write("set/4.txt", f"0 {left} {top} {right} {top} {right} {bottom}")  # an outline
    run = init()
    for fault in (
        "0.txt:1: expected five",
        "0.txt:2: there is no class 2; .*classes.txt names only 0 to 1",
        "1.txt:1: .* in pixels",
        "decode .*2.png",
        "3.txt:2: the box covers none",
    ):
        assert re.search(fault, run.err)
    assert checked_split("train") + checked_split("valid") == 7


def test_faults_in_voc_files():
    voc()
    write("set/Annotations/0.xml", "<annotation><object>")
    write("set/Annotations/1.xml", voc_text([("red", (1, 2, "", 4))]))
    write("set/Annotations/2.xml", voc_text([("red", (1, 2, 30, 40))], size=(HEIGHT, WIDTH)))
    corners = write_scene("set/JPEGImages/4.png", 4)[1]
    write("set/Annotations/4.xml", voc_text([("red", np.multiply(corners, 2))], size=(2 * WIDTH, 2 * HEIGHT)))
    write("set/Annotations/lost.xml", voc_text([("red", corners)]))
    run = init()
    for fault in (
        "0.xml is not sound XML",
        "1.xml, object 1: expected",
        "2.png: .* sideways",
        "lost.xml: cannot find",
    ):
        assert re.search(fault, run.err)
    assert re.search(r"1 +labels +used, scaled .*4.xml", run.out)
    assert checked_split("train") == 4


def test_faults_in_coco_files():
    coco()
    document = json.loads((file := Path("set/annotations/instances_train2017.json")).read_text())
    document["annotations"][0]["bbox"], document["annotations"][2]["category_id"] = None, 9
    document["images"][2]["file_name"] = "lost.png"
    file.write_text(json.dumps(document))
    run = init()
    for fault in (
        "annotation 1: expected a bbox",
        "annotation 3: there is no category 9",
        "(lost.png): cannot find its picture",
    ):
        assert fault in run.err
    assert checked_split("train") == 4
    file.write_text("\n" + json.dumps(document)[:-300])
    assert "instances_train2017.json:2: this is not sound JSON" in init("-overwrite").err


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("nowhere", "cannot find nowhere"),
        ("empty", "no pictures"),
        ("bare", "but no labels"),
        ("blank", "nothing to learn"),
    ],
)
def test_a_set_that_cannot_be_used(dataset, message):
    Path("empty").mkdir()
    write_scene("bare/0.png", 0), write_scene("blank/0.png", 0), write("blank/0.txt", "")
    run = init(dataset=dataset)
    assert (run.status, message in run.err, Path("run").exists()) == (1, True, False)


def boxes_on(stem):
    """In pixels, as left, top, right and bottom."""
    x, y, width, height = np.loadtxt(f"run/pictures/{stem}.txt", ndmin=2)[:, 1:].T
    edges = np.c_[x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return np.rint(edges * (WIDTH, HEIGHT, WIDTH, HEIGHT)).tolist()


def test_labelme_shapes_become_their_boxes():
    scene("set/a.png", 0)
    shapes = [
        {"label": "ball", "shape_type": "circle", "points": [[20, 20], [23, 24]]},
        {"label": "cat", "shape_type": "polygon", "group_id": 1, "points": [[1, 2], [9, 3], [4, 8]]},
        {"label": "cat", "shape_type": None, "group_id": 1, "points": [[30, 5], [40, 6], [35, 12]]},
        {"label": "eye", "shape_type": "point", "points": [[5, 5]]},
        {"label": "__ignore__", "points": [[1, 2], [9, 3], [4, 8]]},
        {"label": "cat", "shape_type": "linestrip", "points": [[2, 30], [22, 31], [12, 44], [3, 31]]},
        {"label": "lane", "shape_type": "linestrip", "points": [[1, 1], [9, 5], [14, 20], [15, 40]]},
    ]
    write("set/a.json", labelme_text([("cat", (50, 30, 60, 40))], "a.png", shapes))
    assert re.search(r"2 +boxes +left out: it has no area .*shape 5", init().out)
    assert boxes_on("a") == [[50, 30, 60, 40], [15, 15, 25, 25], [1, 2, 40, 12], [2, 30, 22, 44]]
    assert Path("run/obj.names").read_text() == "ball\ncat\n"


def test_cvat_shapes_become_their_boxes_and_its_subsets_the_split():
    shapes = (
        '<box label="red" xtl="10" ytl="20" xbr="30" ybr="26" rotation="90"/><tag label="day"/>'
        '<polygon label="red" points="1,2;9,3;4,8"/><ellipse label="red" cx="40" cy="20" rx="8" ry="4"/>'
        '<mask label="red" rle="0, 6" left="5" top="6" width="3" height="2"/>'
        '<points label="red" points="1,1"/><polyline label="lane" points="1,1;9,5;14,20;15,40"/>'
        '<polyline label="red" points="2,30;22,31;12,44;3,31"/>'
        '<cuboid label="red" xtl1="40" ytl1="30" xbl1="40" ybl1="45" xtr1="50" ytr1="30" xbr1="50" ybr1="45" '
        'xtl2="46" ytl2="26" xbl2="46" ybl2="41" xtr2="56" ytr2="26" xbr2="56" ybr2="41"/>'
    )
    scene("set/images/Train/a.png", 0), scene("set/images/Validation/a.png", 1)
    entries = [Entry("a.png", [], "Train"), Entry("a.png", [("blue", (1, 1, 9, 9))], "Validation")]
    write("set/annotations.xml", cvat_text(entries, ["red", "blue"], shapes))
    init()
    assert (sources("train"), sources("valid")) == (
        {"set/images/Train/a.png"},
        {"set/images/Validation/a.png"},
    )
    assert boxes_on("a") == [
        [17, 13, 23, 33],
        [1, 2, 9, 8],
        [32, 16, 48, 24],
        [5, 6, 8, 8],
        [2, 30, 22, 44],
        [40, 26, 56, 45],
    ]


def test_cvat_tracks_label_a_videos_frames():
    for number in range(3):
        scene(f"set/images/frame_{number:06}.PNG", number)
    boxes = "".join(
        f'<box frame="{at}" xtl="{at}" ytl="2" xbr="20" ybr="30" outside="{int(at == 2)}"/>'
        for at in range(3)
    )
    write("set/annotations.xml", f'<annotations><track id="0" label="car">{boxes}</track></annotations>')
    init()
    assert boxes_on("frame_000001") == [[1, 2, 20, 30]]
    assert not Path("run/pictures/frame_000002.txt").exists()


@pytest.mark.parametrize(
    ("points", "yaml", "is_read"),
    [
        ("0.7 0.45 0.8 0.55", "kpt_shape: [2, 2]", True),
        ("0.7 0.45 2 0 0 0", "", True),
        ("0.7 0.45 0.8 0.55", "", False),
    ],
)
def test_key_points_are_no_outline(points, yaml, is_read):
    scene("set/a.png", 0)
    write("set/a.txt", f"0 0.75 0.5 0.25 0.25 {points}"), write("set/data.yaml", f"names: [fish]\n{yaml}")
    run = init()
    assert boxes_on("a") == [[40, 18, 56, 30]] if is_read else "add `kpt_shape: [2, 2]`" in run.err


def test_a_mask_from_cvat_is_an_object_and_a_crowd_is_counted():
    entries = [Entry(f"{number}.png", scene(f"set/{number}.png", number)) for number in range(3)]
    document = coco_document(entries, NAMES)
    document["annotations"][0] |= {"iscrowd": 1, "attributes": {}}
    document["annotations"][1] |= {"iscrowd": 1}
    write("set/all.json", json.dumps(document))
    assert re.search(r"1 +pictures +left out: it has no usable box, .*1.png", init().out)
    assert checked_split("train") + checked_split("valid") == 2


@pytest.mark.parametrize(
    ("corners", "contributor", "outcome"),
    [
        ((40, 4, 60, 12), "", None),
        ((4, 4, 12, 12), "Label Studio", None),
        ((4, 40, 12, 60), "", "they were drawn on it sideways$"),
        ((4, 4, 12, 12), "", "or only the size is swapped"),
    ],
)
def test_a_rotated_photo_whose_label_has_its_stored_size(corners, contributor, outcome):
    Path("set").mkdir()
    exif = Image.Exif()
    exif[274] = 6
    for name in "ab":
        Image.new("RGB", (HEIGHT, WIDTH)).save(f"set/{name}.jpg", exif=exif)
    entries = [Entry("a.jpg", [("red", corners)]), Entry("b.jpg", [("red", (1, 2, 9, 8))])]
    document = coco_document(entries, NAMES, size=(HEIGHT, WIDTH))
    write("set/result.json", json.dumps(document | {"info": {"contributor": contributor}}))
    run = init()
    if outcome:
        assert re.search(f"b.jpg: .*{outcome}", run.err, re.MULTILINE)
    else:
        assert (boxes_on("a"), boxes_on("b")) == ([list(corners)], [[1, 2, 9, 8]])


def test_xml_is_read_in_the_encoding_that_it_declares():
    [(_, corners)] = scene("set/a.png", 0)
    text = '<?xml version="1.0" encoding="GB2312"?>' + voc_text([("安全帽", corners)])
    Path("set/a.xml").write_bytes(text.encode("gb2312"))
    init()
    assert Path("run/obj.names").read_text("utf-8") == "安全帽\n"


@pytest.mark.parametrize(
    ("file", "text", "kind"),
    [
        ("Label/3.txt", "Traffic light 1.0 2.0 30.0 40.0", "Open Images"),
        ("3.txt", "Car 0 0 -1.5 10 10 30 30 1.5 1.6 3.2 2.8 1.4 8.4 -1.5", "KITTI"),
        ("3.txt", "gsd:0.1\n1 2 9 2 9 8 1 8 plane 0", "DOTA"),
        ("3.txt", "0 0.5 0.5 0.2 0.2 0.93", "six numbers"),
        ("3.txt", "684,8,273,116,1,4,0,0", "VisDrone"),
        ("all.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n3.png,64,48,red,1,2,3,4", "CSV"),
        ("_annotations.txt", "3.png 1,2,30,40,0", "list of pictures with their boxes"),
        ("ml.json", '[{"image": "3.png", "annotations": [{"coordinates": {"x": 1}}]}]', "Create ML"),
        ("ls.json", '[{"value": {"rectanglelabels": ["a"]}, "image": "/upload/3.png"}]', "Label Studio"),
        ("ann/3.png.json", '{"objects": [{"classTitle": "red"}]}', "Supervisely"),
    ],
)
def test_another_format_is_named_and_its_pictures_are_no_background(file, text, kind):
    scene("set/3.png", 3), write(f"set/{file}", text)
    assert re.search(f"error: .*{Path(file).name} is in .*{kind}.*, which is not read", init().err)
    beside()
    Path("set/3.txt").unlink(), write(f"set/{file}", text)
    assert kind in init().err
    assert checked_split("train") + checked_split("valid") == 9


def test_files_that_hold_no_labels_are_passed_over():
    coco_by_split()
    write("set/output/metrics.json", '{"loss": 2.1}\n{"loss": 1.7}\n')
    write("set/train/0.json", '{"camera": "north"}'), write("set/train/0.txt", "A red thing on grey.")
    write("set/hyp.yaml", "lr0: 0.01\ntrain: true"), write("set/pom.xml", "<project>")
    assert "warning" not in init().err
    assert (checked_split("train"), checked_split("valid")) == (7, 3)


def test_only_darknets_format_takes_a_picture_with_no_label_as_background():
    beside()
    for name in ("blank", "negatives/a", "plots/a", "lost"):
        scene(f"set/{name}.png", 0)
    write("set/0.xml", voc_text(scene("set/0.png", 0)))
    write("set/elsewhere/0.txt", "0 .5 .5 .1 .1"), write("set/elsewhere/lost.txt", "0 .5 .5 .1 .1")
    write("set/20.xml", voc_text(scene("set/20.png", 20)))
    init()
    empty = {path.stem for path in Path("run/pictures").glob("*.txt") if not path.read_text()}
    used = sources("train") | sources("valid")
    assert (empty, len(used), "set/negatives/a.png" in used) == ({"blank", "a"}, 13, True)


def test_two_formats_must_agree_unless_one_is_chosen():
    beside()
    for number in range(10):
        [(name, corners)] = scene(f"set/{number}.png", number)
        boxes = [(name, np.add(corners, 1)), ("blur", (0, 0, 5, 5))]
        write(f"set/{number}.xml", voc_text(boxes, difficult=["blur"]))
    assert re.search("10 +labels +left out: it repeats another", init().out)
    assert checked_split("train") + checked_split("valid") == 10
    write("set/4.xml", voc_text([("red", (0, 0, 9, 9))]))
    assert re.search("4.txt and .*4.xml both label .*4.png.*-format voc", init("-overwrite").err)
    init("-overwrite", "-format", "voc")
    assert boxes_on(4) == [[0, 0, 9, 9]]


def test_coco_files_may_add_classes_but_not_be_two_versions():
    scene("set/a.png", 0)
    write("set/dogs.json", coco_text([Entry("a.png", [("dog", (1, 2, 20, 20))])], ["dog"]))
    write("set/owls.json", coco_text([Entry("a.png", [("owl", (30, 2, 50, 20))])], ["owl"]))
    init()
    assert boxes_on("a") == [[1, 2, 20, 20], [30, 2, 50, 20]]
    write("set/dogs2.json", coco_text([Entry("a.png", [("dog", (9, 9, 40, 40))])], ["dog"]))
    assert re.search("dogs.json and .*dogs2.json both label", init("-overwrite").err)
    init("-overwrite", dataset="set/dogs2.json")
    assert boxes_on("a") == [[9, 9, 40, 40]]


def test_a_fault_that_is_repeated_is_counted_and_every_file_is_named_in_the_notes():
    beside()
    for number in range(100, 140):
        write(f"set/{number}.txt", "0 .5 .5 .1 .1")
    run = init()
    assert (run.err.count("cannot find its picture"), "and 35 more" in run.err) == (5, True)
    assert all(f"{number}.txt" in Path("run/dataset_notes.txt").read_text() for number in range(100, 140))


def test_a_warning_about_every_picture_is_counted():
    beside()
    for number in range(10):
        cv2.imwrite(f"set/{number}.png", np.full((HEIGHT, WIDTH), 1000, np.uint16))
    run = init()
    assert (run.err.count("nearly black"), "and 5 more" in run.err) == (5, True)


def test_an_empty_label_makes_no_background_of_what_another_format_labels():
    apart()
    write("set/labels/train/0.txt", "")
    write("set/Annotations/train/0.xml", voc_text(scene("set/images/train/0.png", 0)))
    init()
    assert checked_split("train") == 6
