"""One generated set, saved in each of the ways that people keep theirs, and `darknet init` run on it."""

import json
from pathlib import Path

import cv2
import numpy as np

from darknet_py.export.weights import save_weights
from darknet_py.formats.data import read_data
from darknet_py.importers.loading import open_model

from .command_line import darknet
from .label_files import darknet_text, voc_text, write
from .training import HEIGHT, NAMES, WIDTH, cfg_text, label_line, write_scene

COUNT = 10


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


def apart_in(folder, count=10):
    write("set/classes.txt", "red\nblue")
    for number in range(count):
        write(f"set/{folder}/{number}.txt", darknet_text(scene(f"set/images/{number}.png", number), NAMES))


def voc():
    for number in range(COUNT):
        class_id, corners = write_scene(f"set/JPEGImages/{number}.png", number)
        write(
            f"set/Annotations/{number}.xml",
            voc_text([(NAMES[class_id], corners)], "old.jpg", (WIDTH if number else 0, HEIGHT)),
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


def write_model(name="old", classes=5, **keys):
    write(f"{name}.cfg", cfg_text(classes=classes, first="# a remark", **keys))
    save_weights(Path(f"{name}.weights"), open_model(f"{name}.cfg", seed=0), {})
    return f"{name}.cfg", f"{name}.weights"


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


def scene(path, number):
    """Write a picture, and return its boxes."""
    class_id, corners = write_scene(path, number)
    return [(NAMES[class_id], corners)]


def sources(split, outdir="run"):
    """The pictures of a split, as the set has them."""
    links = read_data(f"{outdir}/obj.data").pictures(split)
    return {Path(link).resolve().relative_to(Path.cwd().resolve()).as_posix() for link in links}
