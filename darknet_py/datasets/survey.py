"""What the paths of all of a set's labels and pictures together show of how it is laid out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..formats.lists import LABEL_NAMES
from .inventory import Inventory
from .layout import LABEL_WORDS, Words, derived_words, is_picture, picture_stem, words_in, words_of


class Reference(NamedTuple):
    """A label's or a list's mention of a picture."""

    file: Path
    written: PurePosixPath  # the picture, perhaps without its suffix
    subset: str | None = None  # for a file of many pictures, the name of its part of the set

    @property
    def stem(self) -> str:
        return picture_stem(self.written)

    @property
    def written_words(self) -> Words:
        return words_of(self.written.parent.parts)

    @property
    def subset_words(self) -> Words:
        return words_of([self.subset or ""])


class LayoutSurvey(NamedTuple):
    """What the paths of a set show about its layout."""

    part_words: Words  # those that tell the set's parts apart, being in both pictures' and labels' paths
    originals: Mapping[str, list[Path]]  # by stem, the pictures that are not made from others
    repeats_names: bool


def survey_layout(
    references: Sequence[Reference],
    inventory: Inventory,
    includes: Callable[[Path], bool],
    other_files: Iterable[Path] = (),
) -> LayoutSurvey:
    """Survey a set's paths. `other_files` are empty or unread label files, which still show its parts."""
    named = defaultdict(set)  # for each stem, the words of each reference to it
    for each in references:
        named[each.stem].add(inventory.words_of(each.file.parent) | each.written_words | each.subset_words)
    of_labels = frozenset().union(*(words for each in named.values() for words in each))
    originals = _originals(inventory, of_labels)
    of_named = {inventory.words_of(each.parent) for stem in named for each in originals.get(stem, ())}

    repeats_pictures = any(len(same_named) > 1 for same_named in originals.values())
    repeats_labels = any(frozenset().union(*each) not in each for each in named.values())
    repeats_names = repeats_pictures or repeats_labels

    # Several parts' labels name pictures in one place, which is none of those parts. So the pictures are
    # not divided, and a folder such as test/ with other pictures in it is no part of theirs.
    labelled_parts = {words for stem in named if originals.get(stem) for words in named[stem]}
    is_undivided = len(of_named) == 1 and all(map(of_labels.isdisjoint, of_named))
    if is_undivided and len(labelled_parts) > 1 and not repeats_names:
        return LayoutSurvey(frozenset(), originals, repeats_names)

    # A part may have lost all of its labels, or all the pictures that they name.
    for file in other_files:
        of_labels |= inventory.words_of(file.parent) | words_of([file.stem])
    part_words = of_labels & _words_of_picture_folders(inventory, includes).union(*of_named)
    if len(of_named) > 1:
        part_words -= frozenset.intersection(*of_named)
    return LayoutSurvey(part_words, originals, repeats_names)


def label_files(references: Iterable[Reference], inventory: Inventory) -> list[Path]:
    """Return the files that, by name or by neighbours, are many pictures' labels or their class list."""
    folders = {each.file.parent for each in references if each.subset is not None}
    files = inventory.files_ending_in(".json", ".xml")
    of_many = [
        each for each in files if each.parent in folders or LABEL_WORDS.intersection(words_in(each.stem))
    ]
    return of_many + inventory.files_ending_in(LABEL_NAMES)


def _originals(inventory: Inventory, of_labels: Words) -> dict[str, list[Path]]:
    """Group the pictures by stem, without folders such as masks/. A class may be called `mask` too."""
    label_words = derived_words(of_labels)
    seems_derived = cache(lambda folder: bool(derived_words(inventory.words_of(folder)) - label_words))
    by_stem = inventory.pictures_by_stem()
    derived: set[Path] = set()
    for same_named in by_stem.values():
        if not all(seems_derived(each.parent) for each in same_named):
            derived.update(each.parent for each in same_named if seems_derived(each.parent))
    return {
        stem: [each for each in pictures if each.parent not in derived] for stem, pictures in by_stem.items()
    }


def _words_of_picture_folders(inventory: Inventory, includes: Callable[[Path], bool]) -> Words:
    """Return the words of the picture folders, even emptied ones, but not of a trainer's output/train."""
    parents = {folder.parent for folder in inventory.files}
    words: set[str] = set()
    for folder, files in inventory.files.items():
        is_empty = not files and folder not in parents
        has_pictures = any(is_picture(file) and includes(file) for file in files)
        if (is_empty or has_pictures) and not derived_words(inventory.words_of(folder)):
            words |= inventory.words_of(folder)
    return frozenset(words)
