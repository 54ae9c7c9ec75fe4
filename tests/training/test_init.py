"""`darknet init`, on one generated set that is saved in each of the ways that people keep theirs."""

import json
import re
import shlex
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from support import ROOT
from support.command_line import darknet
from support.training import HEIGHT, NAMES, WIDTH, arrays, cfg_text, label_line, write_scene

from darknet_py import Detector
from darknet_py.export.weights import save_weights
from darknet_py.formats.cfg import parse_cfg
from darknet_py.formats.data import read_data
from darknet_py.importers.loading import open_model

COUNT = 10


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def part(number):
    return "train" if number < 7 else "val"


def beside():
    for number in range(COUNT):
        write(f"set/{number}.txt", label_line(*write_scene(f"set/{number}.png", number)))
    write("set/classes.txt", "red\nblue\n")


def listed():
    beside()
    write("set/train.txt", "".join(f"C:\\old place\\{number}.png\r\n" for number in range(7)))
    write("set/test.txt", "".join(f"data/obj/{number}.png\n" for number in range(7, COUNT)))


def apart(pattern="set/{kind}/{part}/{number}"):
    for number in range(COUNT):
        picture, label = (
            pattern.format(kind=kind, part=part(number), number=number % 7) for kind in ("images", "labels")
        )
        write(f"{label}.txt", label_line(*write_scene(f"{picture}.png", number)))
    write("set/data.yaml", "path: /elsewhere\nnames:\n  0: red\n  1: blue\n")


def apart_by_split():
    apart("set/{part}/{kind}/{number}")
    write("set/data.yaml", "nc: 2\nnames: ['red', 'blue']\n")


def voc_text(name, corners, size=(WIDTH, HEIGHT)):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    return (
        "<annotation><filename>old.jpg</filename><size><width>{}</width><height>{}</height></size>".format(
            *size
        )
        + f"<object>{hand}<name> {name}\n</name><bndbox>{box}</bndbox></object></annotation>"
    )


def voc():
    for number in range(COUNT):
        class_id, corners = write_scene(f"set/JPEGImages/{number}.png", number)
        write(
            f"set/Annotations/{number}.xml",
            voc_text(NAMES[class_id], corners, (WIDTH * (number > 0), HEIGHT)),
        )
    write_scene("set/SegmentationClass/1.png", 99)
    for name, numbers in {
        "trainval": range(7),
        "train": range(5),
        "val": (5, 6),
        "test": range(7, COUNT),
    }.items():
        write(f"set/ImageSets/Main/{name}.txt", "\n".join(map(str, numbers)))


def coco(pictures="set/{}2017", labels="set/annotations/instances_{}2017.json"):
    categories = [
        {"id": 7, "name": "blue", "supercategory": "all"},
        {"id": 3, "name": "red"},
        {"id": 0, "name": "all"},
    ]
    for split in ("train", "val"):
        document = {"images": [], "annotations": [], "categories": categories}
        for number in (number for number in range(COUNT) if part(number) == split):
            class_id, (x, y, right, bottom) = write_scene(
                f"{pictures.format(split)}/{number % 7}.png", number
            )
            entry = {
                "image_id": number,
                "category_id": (3, 7)[class_id],
                "bbox": [x, y, right - x, bottom - y],
            }
            document["images"].append(
                {"id": number, "file_name": f"{number % 7}.png", "width": WIDTH, "height": HEIGHT}
            )
            document["annotations"] += [entry, entry | {"iscrowd": 1}]
        write(labels.format(split), json.dumps(document))


def coco_by_split():
    coco("set/{}", "set/{}/_annotations.coco.json")


@pytest.fixture(autouse=True)
def model(in_an_empty_folder):
    write("old.cfg", cfg_text(classes=5, first="# a remark"))
    save_weights(Path("old.weights"), open_model("old.cfg", seed=0), {})


def init(*flags, dataset="set", model=("old.cfg", "old.weights"), outdir="run"):
    return darknet("init", dataset, *model, "-outdir", outdir, *flags)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def checked_split(name, outdir="run"):
    """How many pictures the split has. Each label must name and frame its picture's rectangle."""
    names, pictures = (
        Path(outdir, "obj.names").read_text().split(),
        read_data(f"{outdir}/obj.data").pictures(name),
    )
    for path in pictures:
        picture, (class_id, *box) = cv2.imread(path), np.loadtxt(Path(path).with_suffix(".txt"))
        x, y, width, height = cv2.boundingRect(np.uint8(picture.max(axis=2) > 200))
        assert names[int(class_id)] == ("red" if picture[y, x, 2] > 200 else "blue")
        np.testing.assert_allclose(
            np.multiply(box, (WIDTH, HEIGHT) * 2), (x + width / 2, y + height / 2, width, height), atol=0.02
        )
    return len(pictures)


@pytest.mark.parametrize("layout", [listed, apart, apart_by_split, voc, coco, coco_by_split])
def test_each_layout_keeps_its_boxes_and_its_split(layout):
    layout()
    before, run = contents("set"), init()
    assert run.status == 0, run.err
    assert (checked_split("train"), checked_split("valid")) == (7, 3)
    assert re.search(r"red +4 +1\n", run.out) and re.search(r"blue +3 +2\n", run.out)
    assert re.findall("warning: .*", run.err) == [
        f"warning: left out, having no labels: {Path('set/SegmentationClass/1.png')}"
    ] * (layout is voc)
    assert contents("set") == before


def test_a_third_split_gets_a_data_file_of_its_own():
    voc()
    Path("set/ImageSets/Main/trainval.txt").unlink()
    init()
    assert (
        checked_split("train"),
        checked_split("valid"),
        len(read_data("run/test.data").pictures("valid")),
    ) == (5, 2, 3)


def test_a_set_with_no_split_gets_a_seeded_one_even_with_runs_inside_it():
    beside()
    kept_back = []
    for outdir, seed in (("set/a", 0), ("set/b", 0), ("set/c", 1)):
        init("-seed", seed, outdir=outdir)
        assert (checked_split("train", outdir), checked_split("valid", outdir)) == (8, 2)
        train, valid = (
            {Path(x).name for x in read_data(f"{outdir}/obj.data").pictures(key)}
            for key in ("train", "valid")
        )
        assert not train & valid
        kept_back.append(valid)
    assert kept_back[0] == kept_back[1] != kept_back[2]


def test_the_cfg_and_the_weights_fit_the_set():
    beside()
    init("-size", "96x64", "-batch", 6, "-steps", 200)
    text = Path("run/obj.cfg").read_text()
    net, *_, feeder, head = (
        {key: each.value for key, each in x.options.items()} for x in parse_cfg(text, "")
    )
    wanted = {
        "width": "96",
        "height": "64",
        "batch": "6",
        "max_batches": "200",
        "burn_in": "20",
        "steps": "100,140,180",
    }
    assert net.items() >= (wanted | {"adam": "1", "learning_rate": "0.0005"}).items()
    assert (feeder["filters"], head["classes"], "# a remark" in text) == ("14", "2", True)
    anchors = np.int32(head["anchors"].split(",")).reshape(2, 2)
    assert ((anchors >= (27, 18)) & (anchors <= (42, 29))).all()  # the rectangles' range, at that size

    old, new = arrays("old.weights", "old.cfg"), arrays("run/start.weights", "run/obj.cfg")
    assert {index for index, name in old if np.array_equal(old[index, name], new[index, name])} == {0, 1, 2}


def test_a_new_head_predicts_its_anchors_with_little_in_them():
    beside()
    init()
    found = Detector("run/obj.cfg", "run/start.weights", thresh=0.001, nms=0)("set/0.png")
    [head] = open_model("run/obj.cfg", "run/start.weights").heads
    sizes = np.unique(found.xywhn[:, 2:].round(4), axis=0)
    np.testing.assert_allclose(sizes, np.unique(head.anchors, axis=0), atol=1e-4)
    np.testing.assert_allclose(found.confidence, 0.5 * 0.011, atol=1e-4)  # of a class, and of any object


@pytest.mark.parametrize(("steps", "jitter"), [(1999, "0.1"), (2000, ".3")])
def test_a_short_run_gets_gentler_augmentation(steps, jitter):
    beside()
    write("old.cfg", cfg_text("jitter=.3\niou_thresh=.2", classes=5, hue=0))
    init("-steps", steps)
    net, *_, head = parse_cfg(Path("run/obj.cfg").read_text(), "")
    assert (net.text("hue"), net.text("exposure")) == ("0", "1.2")
    assert (head.text("jitter"), head.text("iou_thresh")) == (jitter, ".2")


def test_every_anchor_has_a_head_and_the_smallest_have_the_finest():
    beside()
    assert init("-size", 64, model=[ROOT / "cfg/yolov4-tiny.cfg"]).status == 0
    coarse, fine = open_model("run/obj.cfg", "run/start.weights").heads
    assert (fine.mask, coarse.mask) == ([0, 1, 2], [3, 4, 5])
    assert fine.anchors.prod(axis=1).max() <= coarse.anchors.prod(axis=1).min()


def test_the_command_that_it_prints_trains(no_chart):
    voc()
    line = init("-steps", 2, outdir="my run").out.splitlines()[-1]
    words = shlex.split(line.replace("\\", "/"))
    assert darknet(*words[1:], "-threads", 1).status == 0
    assert Path("my run/backup/obj_best.weights").exists()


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
        "0.txt:2: this model has no class 2",
        "1.txt:1: .* in pixels",
        "decode .*2.png",
        "3.txt:2: the box covers none",
    ):
        assert re.search(fault, run.err)
    assert checked_split("train") + checked_split("valid") == 7


def test_faults_in_voc_files():
    voc()
    write("set/Annotations/0.xml", "<annotation><object>")
    write("set/Annotations/1.xml", voc_text("red", (1, 2, "", 4)))
    write("set/Annotations/2.xml", voc_text("red", (1, 2, 30, 40), (HEIGHT, WIDTH)))
    corners = write_scene("set/JPEGImages/4.png", 4)[1]
    write("set/Annotations/4.xml", voc_text("red", np.multiply(corners, 2), (2 * WIDTH, 2 * HEIGHT)))
    write("set/Annotations/lost.xml", voc_text("red", corners))
    run = init()
    for fault in (
        "0.xml is not sound XML",
        "1.xml, object 1: expected",
        "2.png: .* sideways",
        "4.png: .* scaled to fit",
        "lost.xml: cannot find",
    ):
        assert re.search(fault, run.err)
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
        "cannot find lost.png",
    ):
        assert fault in run.err
    assert checked_split("train") == 4
    file.write_text("{\n[")
    assert "instances_train2017.json:2: this is not sound JSON" in init("-overwrite").err


def test_names_may_be_given_or_missing():
    beside()
    Path("set/classes.txt").unlink()
    assert "-names FILE" in init().err
    assert Path("run/obj.names").read_text() == "0\n1\n"
    write("my.names", "rouge\nбелый\nunseen")
    assert "no box in train, which cannot be learned: unseen" in init("-names", "my.names", "-overwrite").err
    assert Path("run/obj.names").read_text("utf-8") == "rouge\nбелый\nunseen\n"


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
    assert "also an input" in init("-overwrite", outdir="set").err
    assert "holds the data set itself" in init("-overwrite", dataset="run/pictures").err
    assert contents(".") == before
    assert init("-overwrite").status == 0
    assert contents(".") == before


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


def test_an_int8_model_is_refused():
    beside()
    assert darknet("quantize", "old.cfg", "old.weights", "set", "-out", "old.gguf").status == 0
    assert "old.gguf is int8; train the weights" in init(model=("old.cfg", "old.gguf")).err


def test_calc_anchors_finds_the_clusters():
    sizes = np.repeat([[0.1, 0.2], [0.6, 0.5], [0.3, 0.1]], 4, axis=0) * np.tile([0.9, 1.1], 6)[:, None]
    write(
        "a.txt",
        "".join(f"{at % 3 * 2 // 3} .5 .5 {width} {height}\n" for at, (width, height) in enumerate(sizes)),
    )
    write("a.list", "a.jpg"), write("a.data", "classes=3\ntrain=a.list")
    run = darknet("detector", "calc_anchors", "a.data", "-num_of_clusters", 3, "-width", 200, "-height", 100)
    assert Path("anchors.txt").read_text() == " 20, 20,  60, 10, 120, 50"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 8, 4, 0"
    assert f"avg IoU = {50 * (0.9**2 + 1 / 1.1**2):.2f} %" in run.out
    assert (
        "too few"
        in darknet(
            "detector", "calc_anchors", "a.data", "-num_of_clusters", 13, "-width", 9, "-height", 9
        ).err
    )
