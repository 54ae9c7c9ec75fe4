"""What the names of a set's folders say: whether they hold pictures or labels, and of which part."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import PurePath, PurePosixPath
from urllib.parse import unquote

from ..errors import DarknetError
from ..formats.lists import is_picture_name

Part = tuple[str, ...]  # see `part_named`
Words = frozenset[str]  # see `words_of`

PICTURE_WORDS = frozenset(
    ("images", "image", "imgs", "img", "jpegimages", "pngimages", "pictures", "photos", "jpg", "jpgs", "jpeg")
)
LABEL_WORDS = frozenset(
    (
        *("labels", "label", "annotations", "annotation", "annots", "annot", "anns", "ann", "gt"),
        *("instances", "imagesets", "main", "xml", "xmls", "json", "jsons", "txt", "txts"),
    )
)
_ROLE_WORDS = PICTURE_WORDS | LABEL_WORDS | {"coco", "files", "data"}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
SPLITS = "train", "val", "valid", "test", "trainval"  # as the user may name them
_DERIVED = re.compile(
    r"masks?|seg|segmentation\w*|depth|vis|viz|\w*visuali[sz]\w+|results?|outputs?|preds?|predict\w*|"
    r"previews?|thumb\w*|overlays?|detections|inference"
)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_UNREADABLE_PICTURES = (".heic", ".heif", ".dng")  # These count as pictures, so that they are reported.


def words_in(name: str) -> list[str]:
    return _WORD.findall(fold_case(name))


def fold_case(name: str) -> str:
    """Return a name in the form in which Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def part_named(names: Iterable[str]) -> Part:
    """Return the part of a set that a path's folders name, whether they hold its pictures or its labels.

    `images/valid/day` and `val_labels/day` both give ("val", "day").
    """
    return tuple(filter(None, map(_without_roles, names)))


@lru_cache(maxsize=4096)
def _without_roles(name: str) -> str:
    words = words_in(name)
    if not words:
        return name
    return " ".join(_SPLIT_WORDS.get(word, word) for word in words if word not in _ROLE_WORDS)


def split_named(names: Iterable[str]) -> str | None:
    """Return train, val, test or trainval: the last of them that is a word in any of these names."""
    found = [_SPLIT_WORDS[word] for name in names for word in words_in(name) if word in _SPLIT_WORDS]
    return found[-1] if found else None


def no_split_error(dataset: PurePath, wanted: str, present: Collection[str]) -> DarknetError:
    remedy = f"give -split {' or '.join(present)}" if present else "leave out -split"
    return DarknetError(f"{dataset} has no `{wanted}` split; {remedy}")


def is_layout_name(name: str) -> bool:
    """Return whether a folder's name, such as `images` or `val2017`, shows that it is only part of a set."""
    words = {word for word in words_in(name) if not word.isdigit()}
    return bool(words) and words <= {*PICTURE_WORDS, *LABEL_WORDS, *_SPLIT_WORDS}


def words_of(names: Sequence[str]) -> Words:
    """Return what `part_named` does, as a set. `train2017` counts as `train` too."""
    return frozenset(filter(None, [*part_named(names), split_named(names)]))


def derived_words(names: Iterable[str]) -> set[str]:
    """Return the words that name a folder of pictures made from others, such as masks or drawn copies."""
    return {word for name in names for word in words_in(name) if _DERIVED.fullmatch(word)}


def is_picture(path: PurePath) -> bool:
    return is_picture_name(path) or path.name.lower().endswith(_UNREADABLE_PICTURES)


def picture_stem(path: PurePath) -> str:
    """Return the name that a picture and its label share. `path` may lack the picture's suffix.

    Tools that run in a browser may write a name with percent-encoding.
    """
    return fold_case(unquote(path.stem if is_picture(path) else path.name))


def written_path(text: str) -> PurePosixPath:
    """Parse a path that is written in a file, on any operating system."""
    return PurePosixPath(text.strip().replace("\\", "/"))
