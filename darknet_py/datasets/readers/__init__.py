"""Finding a set's label files, and giving each to the reader of its format."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

from ...errors import DarknetError
from ...formats.files import protect_inputs, wrap_os_errors
from ...formats.lists import LABEL_NAMES
from ..annotations import UNREAD, Annotation
from ..class_lists import is_class_list
from ..inventory import Inventory
from ..layout import fold_case, is_picture, written_path
from . import coco, cvat, darknet, labelme, unread, voc

MAX_LABEL_FILE_BYTES = 2 << 30

_XML_ENCODING = re.compile(rb"<\?xml[^>]*encoding=[\"']([\w.-]+)")
_COCO_KEY = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_JSON_LINES = re.compile(rb"\{[^\n]*\}\s*\n\{")
_LABELS_NAME = re.compile(r"instances|annotations|labels", re.IGNORECASE)
_NOT_LABELS = re.compile(r"readme.*|licen[cs]e|notes|requirements|classes|labels|(train|val|test)[a-z]*\d*")


def read_all(
    inventory: Inventory, names_a_picture: Callable[[Path], bool], keypoint_values: Collection[int]
) -> list[Annotation]:
    """Read every label file in the inventory, in any format."""
    texts = _find_darknet_labels(inventory, names_a_picture)
    annotations = darknet.read(texts, keypoint_values)
    for files in inventory.files.values():
        has_instances = any(file.name.startswith("instances") and file.suffix == ".json" for file in files)
        for file in files:
            if file not in texts and not (has_instances and file.name.startswith(coco.OTHER_TASKS)):
                annotations += read_file(file, names_a_picture(file))
    return annotations


def read_file(file: Path, names_a_picture: bool = False) -> list[Annotation]:
    """Read a file in any format but Darknet's. A file that holds no labels gives none."""
    suffix = file.suffix.lower()
    if not file.is_file():
        return []
    if suffix == ".xml":
        return _read_xml(file, names_a_picture)
    if suffix == ".json" and (found := _read_json(file, names_a_picture)):
        return found
    if suffix in unread.SUFFIXES and (kind := unread.kind_of_file(file)):
        return unread.annotations(file, kind)
    return []


def _find_darknet_labels(inventory: Inventory, names_a_picture: Callable[[Path], bool]) -> dict[Path, None]:
    """Return the text files that are named after a picture, or that lie in a folder of labels."""
    labels: dict[Path, None] = {}
    for folder, files in inventory.files.items():
        texts = [file for file in files if file.suffix.lower() == ".txt" and file.name.lower() != LABEL_NAMES]
        is_for_labels = "labels" in map(fold_case, inventory.names_below_root(folder)[-3:])
        if is_for_labels or any(map(names_a_picture, texts)) or any(map(is_class_list, files)):
            labels |= dict.fromkeys(file for file in texts if _is_label(file, names_a_picture(file)))
    return labels


def _is_label(file: Path, names_a_picture: bool) -> bool:
    """Return whether a text file is a label. A photo of a train may lie beside the list train.txt."""
    if names_a_picture and not _NOT_LABELS.fullmatch(fold_case(file.stem)):
        return True
    if not file.is_file():
        return False
    with wrap_os_errors(file), open(file, "rb") as opened:
        words = opened.read(1024).decode("utf-8-sig", "replace").strip().partition("\n")[0].split()
    if not words:
        return names_a_picture
    return len(words) >= 5 and words[0].isdecimal() and not is_picture(written_path(words[-1]))


def _read_xml(file: Path, names_a_picture: bool) -> list[Annotation]:
    data = _contents(file).lstrip()
    try:
        # The parser itself knows no encoding of several bytes but UTF-8 and UTF-16.
        encoding = _XML_ENCODING.match(data)
        root = ElementTree.fromstring(data.decode(encoding[1].decode()) if encoding else data)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        fault = f"{file} is not sound XML: {error}"
        if not data.isascii():
            fault += "; if it is in another encoding, save it as UTF-8"
        if b"<annotations>" in data:
            raise DarknetError(fault) from None
        return [Annotation(file, "voc", faults=[fault])] if names_a_picture or b"<annotation" in data else []
    if root.tag == "annotation":
        return [voc.read(file, root)]
    if cvat.is_cvat(root):
        return cvat.read(file, root)
    if names_a_picture:
        return [unread.annotation(file, f"an XML format that starts with <{root.tag}>")]
    return []


def _read_json(file: Path, names_a_picture: bool) -> list[Annotation]:
    data = _contents(file)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        return list(_read_invalid_json(file, data, error, names_a_picture))
    if coco.is_coco(document) and b'"segments_info"' in data:
        return unread.annotations(file, "COCO's panoptic format")
    if coco.is_coco(document):
        return coco.read(file, document)
    if labelme.is_labelme(document):
        return [labelme.read(file, document)]
    if names_a_picture and re.search(rb'"(bbox|box|boxes|points|polygon|objects|xmin)"', data):
        return [unread.annotation(file, unread.kind_of_file(file) or "an unknown JSON format")]
    return []


def _read_invalid_json(
    file: Path, data: bytes, error: Exception, names_a_picture: bool
) -> Iterator[Annotation]:
    """Handle a file that is not valid JSON. JSON Lines is skipped; a damaged COCO file is an error."""
    if isinstance(error, json.JSONDecodeError):
        fault = f"{file}:{error.lineno}: this is not sound JSON: {error.msg}"
    elif isinstance(error, UnicodeDecodeError):
        fault = f"{file} is not UTF-8 text; save the file as UTF-8"
    else:
        fault = f"{file} is not sound JSON: {error}"
    if names_a_picture or b'"shapes"' in data:
        yield Annotation(file, "labelme" if b'"shapes"' in data else UNREAD, faults=[fault])
    elif (_COCO_KEY.search(data) or _LABELS_NAME.search(file.stem)) and not _JSON_LINES.match(data):
        raise DarknetError(fault)


def _contents(file: Path) -> bytes:
    protect_inputs(file)
    with wrap_os_errors(file):
        if file.stat().st_size > MAX_LABEL_FILE_BYTES:
            raise DarknetError(
                f"{file} is larger than the limit of {MAX_LABEL_FILE_BYTES >> 30} GiB for labels"
            )
        return file.read_bytes()
