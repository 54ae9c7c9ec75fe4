"""COCO's labels: one JSON file for many pictures."""

from pathlib import Path
from typing import Any

from ...errors import DarknetError
from ..account import LOST_PICTURE
from ..annotations import Annotation, frame_of, one_line

# COCO and CVAT keep these beside `instances`, for the same pictures.
OTHER_TASKS = "captions", "person_keypoints", "stuff", "panoptic", "image_info", "labels_"


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()


def read(file: Path, document: dict[str, Any]) -> list[Annotation]:
    try:
        return _annotations(file, document)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        fault = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise DarknetError(f"{file} is not in COCO's format: {fault}") from None


def _annotations(file: Path, document: dict[str, Any]) -> list[Annotation]:
    listed = sorted(document["categories"], key=lambda category: int(category["id"]))
    categories = {str(each["id"]): one_line(each["name"]) or str(each["id"]) for each in listed}
    # Some tools list the others' supercategory as a category too.
    used = {str(entry.get("category_id")) for entry in document["annotations"]}
    parents = {each.get("supercategory") for each in listed if each.get("supercategory") != each["name"]}
    classes = tuple(name for key, name in categories.items() if key in used or name not in parents)
    # Label Studio shows a photo upright, but gives the size at which it is stored.
    info = document.get("info")
    is_upright = isinstance(info, dict) and info.get("contributor") == "Label Studio"

    by_id: dict[str, Annotation] = {}
    for image in document["images"]:
        frame = frame_of(image.get("width"), image.get("height"))
        annotation = Annotation(
            file,
            "coco",
            picture_name=image["file_name"].strip(),
            subset=file.stem,
            frame=frame,
            is_upright=is_upright,
            classes=classes,
        )
        first = by_id.setdefault(str(image["id"]), annotation)
        if first.picture_name != annotation.picture_name:
            raise DarknetError(
                f"{file}: {first.picture_name} and {annotation.picture_name} both have the id {image['id']}, "
                "so their boxes cannot be told apart; give each image its own id"
            )
    lost = Annotation(file, "coco", subset=file.stem)
    for position, entry in enumerate(document["annotations"], 1):
        place = f"{file}, annotation {entry.get('id', position)}"
        image_id = str(entry.get("image_id"))
        if image_id in by_id:
            _add(by_id[image_id], entry, categories, place)
        else:
            lost.skipped.append((LOST_PICTURE, f"{place}: there is no image {image_id}"))
    return [*by_id.values(), lost] if lost.skipped else list(by_id.values())


def _add(annotation: Annotation, entry: dict[str, Any], categories: dict[str, str], place: str) -> None:
    category = str(entry.get("category_id"))
    # CVAT, which adds `attributes`, calls every mask a crowd.
    if entry.get("iscrowd") not in (None, 0, "0") and "attributes" not in entry:
        annotation.skipped.append(("it is a crowd", place))
    elif category not in categories:
        annotation.faults.append(f"{place}: there is no category {category}")
    else:
        try:
            left, top, width, height = map(float, entry["bbox"])
            annotation.add_box(place, categories[category], [(left, top), (left + width, top + height)])
        except (KeyError, TypeError, ValueError):
            annotation.faults.append(
                f"{place}: expected a bbox of four numbers, not {entry.get('bbox')!r:.60}"
            )
