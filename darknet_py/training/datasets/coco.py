"""COCO's labels: one JSON file for many pictures."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import DarknetError
from ...formats.files import read_text
from .annotations import Annotation, Labels, Mark, one_line
from .folder import Folder

log = logging.getLogger(__name__)

MAX_COCO_BYTES = 2 << 30


def read(folder: Folder, names: Sequence[str] | None) -> Labels:
    files = [folder.named] if folder.named.suffix.lower() == ".json" else folder.ending(".json")
    labels = Labels()
    # COCO itself keeps captions and key points beside its instances.
    for file in [file for file in files if file.name.startswith("instances")] or files:
        try:
            document = json.loads(read_text(file, MAX_COCO_BYTES))
            if isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys():
                _add(labels, document, file, folder)
        except json.JSONDecodeError as error:
            raise DarknetError(f"{file}:{error.lineno}: this is not sound JSON: {error.msg}") from None
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            fault = f"an entry has no {error}" if isinstance(error, KeyError) else error
            raise DarknetError(f"{file} is not in COCO's format: {fault}") from None
    labels.names = list(names or dict.fromkeys(labels.names))
    return labels


def _add(labels: Labels, document: dict[str, Any], file: Path, folder: Folder) -> None:
    listed = sorted(document["categories"], key=lambda category: int(category["id"]))
    categories = {str(each["id"]): one_line(each["name"]) or str(each["id"]) for each in listed}
    pictures: dict[str, Annotation | None] = {}
    for image in document["images"]:
        if not (picture := folder.find(image["file_name"], file)):
            log.warning("%s: cannot find %s; the picture is left out", file, image["file_name"])
        frame = float(image.get("width") or 0), float(image.get("height") or 0)
        pictures[str(image["id"])] = Annotation(picture, [], frame, file) if picture else None

    for number, entry in enumerate(document["annotations"], 1):
        place = f"{file}, annotation {entry.get('id', number)}"
        if (image_id := str(entry.get("image_id"))) not in pictures:
            log.warning("%s: there is no image %s, so it is left out", place, image_id)
        elif (annotation := pictures[image_id]) and not entry.get("iscrowd"):
            try:
                annotation.marks.append(_mark(entry, categories, place))
            except DarknetError as error:
                labels.refuse(annotation.picture, error)
    for annotation in filter(None, pictures.values()):
        labels.add(annotation)

    # Some tools list the others' supercategory as a category too.
    used = {str(entry.get("category_id")) for entry in document["annotations"]}
    parents = {each.get("supercategory") for each in listed if each.get("supercategory") != each["name"]}
    labels.names += [name for key, name in categories.items() if key in used or name not in parents]


def _mark(entry: dict[str, Any], categories: dict[str, str], place: str) -> Mark:
    if (category := str(entry.get("category_id"))) not in categories:
        raise DarknetError(f"{place}: there is no category {category}")
    try:
        left, top, width, height = map(float, entry["bbox"])
    except (KeyError, TypeError, ValueError):
        left = top = width = height = math.nan
    if not math.isfinite(left + top + width + height):
        raise DarknetError(f"{place}: expected a bbox of four numbers, not {entry.get('bbox')!r:.60}")
    return Mark(place, categories[category], (left, top, left + width, top + height))
