"""Random data sets in every layout and format, with repeated names and missing files.

Every picture has boxes that no other has, so a label that lands on a namesake is seen.
"""

import os
import random
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.label_files import Entry, coco_text, cvat_text, darknet_text, labelme_text, voc_text, write
from support.training import HEIGHT, WIDTH

from darknet_py.datasets import DatasetOptions, read_dataset
from darknet_py.errors import DarknetError
from darknet_py.vision.boxes import corners

NAMES = ["cat", "dog", "owl"]
PARTS = ["day", "night", "site 2", "clip_10", "train", "val", "2024/May"]
LAYOUTS = [  # of a part's pictures, and of its labels
    ("{}", "{}"),
    ("images/{}", "labels/{}"),
    ("{}/images", "{}/labels"),
    ("{}/JPEGImages", "{}/Annotations"),
    ("Images/{}", "Labels/{}"),
    ("raw/{}", "drawn/{}"),
    ("{}/图片", "{}/标注"),
]
FORMATS = ["darknet", "voc", "labelme", "coco", "cvat"]


class RandomSet:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.boxes = {}  # by picture
        self.labelled = set()  # the pictures whose labels are still there
        self.loss = rng.choice([0, 0.15, 0.4])
        self.layout, self.repeats_names = rng.choice(LAYOUTS), rng.random() < 0.7
        self.parts = rng.sample(PARTS, rng.randint(1, 3))
        formats = rng.sample(FORMATS, rng.choice([1, 1, 2, 3]))
        for part in self.parts:
            pictures = [self.add_picture(part, number) for number in range(rng.randint(2, 5))]
            kept = [picture for picture in pictures if rng.random() >= self.loss]
            self.labelled.update(kept)
            for format_name in rng.sample(formats, rng.randint(1, min(2, len(formats)))):
                self.write_labels(part, format_name, kept)
        for picture in list(self.boxes):
            if rng.random() < self.loss:
                picture.unlink()
                del self.boxes[picture]

    def add_picture(self, part, number):
        serial = len(self.boxes)
        picture = Path("set", self.layout[0].format(part), f"{number if self.repeats_names else serial}.png")
        picture.parent.mkdir(parents=True, exist_ok=True)
        picture.write_bytes(cv2.imencode(".png", np.full((HEIGHT, WIDTH), serial, np.uint8))[1].tobytes())
        lefts = range(3 * serial, 3 * serial + self.rng.randint(1, 2))
        self.boxes[picture] = [
            (self.rng.choice(NAMES), (left, 20 * row, left + 10, 20 * row + 12))
            for row, left in enumerate(lefts)
        ]
        return picture

    def write_labels(self, part, format_name, pictures):
        rng, folder = self.rng, Path("set", self.layout[1].format(part))
        names = rng.sample(NAMES, len(NAMES))
        if format_name in ("coco", "cvat"):
            self.write_file_of_many(part, format_name, pictures, names)
            return
        is_renamed = rng.random() < 0.3  # so the names inside the labels are stale
        if format_name == "darknet":
            write(folder / "classes.txt", "\n".join(names))
        for picture in pictures:
            boxes, inside = self.boxes[picture], f"old-{picture.name}" if is_renamed else picture.name
            if format_name == "darknet":
                write(folder / f"{picture.stem}.txt", darknet_text(boxes, names))
            elif format_name == "voc":
                write(folder / f"{picture.stem}.xml", voc_text(boxes, inside))
            else:
                path = os.path.relpath(picture.with_name(inside), folder).replace("/", "\\")
                write(folder / f"{picture.stem}.json", labelme_text(boxes, path))

    def write_file_of_many(self, part, format_name, pictures, names):
        text, suffix = (coco_text, "json") if format_name == "coco" else (cvat_text, "xml")
        folder, subset = self.layout[0].format(part), part.replace("/", "_")
        places = [  # the file, and what it puts before a picture's name
            (f"{folder}/_annotations", ""),
            (f"annotations/{subset}", f"{folder}/"),
            (f"export {len(self.boxes)}", f"C:\\old\\{folder}\\"),
        ]
        if "/" not in part:
            places.append((f"annotations/instances_{subset}", ""))
        file, prefix = self.rng.choice(places)
        entries = [Entry(prefix + picture.name, self.boxes[picture]) for picture in pictures]
        write(f"set/{file}.{suffix}", text(entries, names))


def named_boxes(example, names):
    edges = np.rint(corners(example.truths.boxes) * (WIDTH, HEIGHT, WIDTH, HEIGHT)).astype(int).tolist()
    return [
        (names[class_id], tuple(box)) for class_id, box in zip(example.truths.class_id, edges, strict=True)
    ]


def check(seed):
    """Whether the set was read. Only one that has lost files may be refused."""
    generated = RandomSet(seed)
    try:
        dataset = read_dataset(Path("set"), DatasetOptions())
    except DarknetError:
        assert generated.loss
        return False
    used = {
        each.picture: named_boxes(each, dataset.names) for part in dataset.splits.values() for each in part
    }
    for picture, boxes in used.items():
        assert boxes == (generated.boxes[picture] if picture in generated.labelled else []), picture
    if not {"train", "val"} <= set(generated.parts):  # whose split leaves any third part out
        assert generated.labelled & generated.boxes.keys() <= used.keys()
    counted = [Path(item) for row in dataset.account.rows() if row.kind == "pictures" for item in row.items]
    assert sorted(counted) == sorted(generated.boxes)
    return True


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_each_box_is_on_its_own_picture_or_the_set_is_refused(first, tmp_path, monkeypatch):
    were_read = []
    for seed in range(first, first + 100):
        (folder := tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(folder)
        print("seed", seed)
        were_read.append(check(seed))
    assert sum(were_read) >= 85
