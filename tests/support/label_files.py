"""Label files as each tool writes them. A box is a class's name and its corners in pixels."""

import json
from pathlib import Path
from typing import NamedTuple

from .training import HEIGHT, WIDTH, label_line


class Entry(NamedTuple):
    """One picture in a file of many."""

    name: str
    boxes: list
    subset: str = ""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")


def darknet_text(boxes, names):
    return "".join(label_line(names.index(name), corners) for name, corners in boxes)


def voc_text(boxes, filename="", size=(WIDTH, HEIGHT), difficult=()):
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    objects = "".join(
        f"<object>{hand}<name> {name}\n</name><difficult>{int(name in difficult)}</difficult><bndbox>"
        "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>".format(*corners)
        for name, corners in boxes
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"


def labelme_text(boxes, image_path, shapes=()):
    rectangles = [
        {"label": name, "points": [[right, top], [left, bottom]], "shape_type": "rectangle", "group_id": None}
        for name, (left, top, right, bottom) in boxes
    ]
    document = {"shapes": [*rectangles, *shapes], "imagePath": image_path, "imageData": None}
    return json.dumps(document | {"imageWidth": WIDTH, "imageHeight": HEIGHT})


def coco_document(entries, names, size=(WIDTH, HEIGHT)):
    return {
        "categories": [{"id": 3 + at, "name": name} for at, name in enumerate(names)],
        "images": [
            {"id": at, "file_name": entry.name, "width": size[0], "height": size[1]}
            for at, entry in enumerate(entries)
        ],
        "annotations": [
            {"image_id": at, "category_id": 3 + names.index(name), "bbox": [x, y, right - x, bottom - y]}
            for at, entry in enumerate(entries)
            for name, (x, y, right, bottom) in entry.boxes
        ],
    }


def coco_text(entries, names):
    return json.dumps(coco_document(entries, names))


def cvat_text(entries, names, shapes=""):
    labels = "".join(f"<label><name>{name}</name></label>" for name in names)
    images = "".join(
        f'<image id="{at}" name="{name}" subset="{subset}" width="{WIDTH}" height="{HEIGHT}">{shapes}'
        + "".join(
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(x, *edges) for x, edges in boxes
        )
        + "</image>"
        for at, (name, boxes, subset) in enumerate(entries)
    )
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    return f'<?xml version="1.0"?>\n<annotations><version>1.1</version>{meta}{images}</annotations>'
