"""Pictures with no label. In Darknet's format they show nothing, and in any other they are unlabelled."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from .annotations import Annotation
from .inventory import Inventory
from .layout import picture_stem, words_in, written_path

_BACKGROUND_WORDS = frozenset(
    ("background", "backgrounds", "bg", "negative", "negatives", "neg", "empty", "null", "none", "no")
)


class Backgrounds:
    """Decides which pictures without a label are backgrounds."""

    def __init__(
        self,
        labels: Mapping[Path, Sequence[Annotation]],
        orphans: Iterable[Annotation],
        listed: Collection[Path],
        inventory: Inventory,
    ) -> None:
        """`labels` are by picture; `orphans` have no picture. `listed` are those in the set's lists."""
        self._listed = listed
        self._inventory = inventory
        self._formats: dict[Path, Counter[str]] = defaultdict(Counter)  # by folder
        self._overall: Counter[str] = Counter()
        for picture, annotations in labels.items():
            for counts in (self._formats[picture.parent], self._overall):
                counts.update({each.format for each in annotations})
        self._labelled_files = set(map(os.path.realpath, labels))
        self._orphans = {stem: each for each in orphans if each.boxes or each.faults for stem in _stems(each)}

    def why_not_background(self, picture: Path) -> tuple[str, str] | None:
        """If a picture with no label cannot be used as a background, return the reason and a message."""
        if os.path.realpath(picture) in self._labelled_files:
            return "it is another name for a labelled picture", ""
        formats = self._formats.get(picture.parent)
        if not _is_mostly_darknet(formats or self._overall):
            return "it has no label", ""
        names = self._inventory.names_below_root(picture.parent)
        is_in_background_folder = any(_BACKGROUND_WORDS.intersection(words_in(name)) for name in names)
        if not (formats or picture in self._listed or is_in_background_folder):
            return "nothing in its folder has a label", ""
        if orphan := self._orphans.get(picture_stem(picture)):
            return (
                "it has no label",
                f"{picture} is not used as background, since {orphan.origin} may be its label",
            )
        return None

    def may_show_objects(self, picture: Path, labels: Sequence[Annotation]) -> bool:
        """Return whether any label suggests objects, even an unpaired one of the same name."""
        orphan = self._orphans.get(picture_stem(picture))
        if orphan and all(each.format != orphan.format for each in labels):
            return True
        return any(each.boxes or each.skipped or each.faults for each in labels)


def _is_mostly_darknet(formats: Counter[str]) -> bool:
    """Return whether Darknet's format is the commonest."""
    return 0 < formats["darknet"] == max(formats.values())


def _stems(annotation: Annotation) -> set[str]:
    return {
        picture_stem(written_path(annotation.picture_name)),
        picture_stem(PurePosixPath(annotation.file.stem)),
    }
