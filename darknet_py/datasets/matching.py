"""Which picture a label or a list means.

Sets get moved, so the paths in them are seldom right, and many sets number the pictures in every folder
alike. A name alone therefore proves nothing. A picture must also lie in a folder that fits the reference.
References that share a folder are matched together: when one of them has lost its picture, it does not take
a picture of the same name from a folder that the others have rejected.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .inventory import Inventory
from .layout import (
    PICTURE_WORDS,
    Part,
    Words,
    fold_case,
    is_picture,
    part_named,
    picture_stem,
    split_named,
    words_in,
)
from .survey import LayoutSurvey, Reference, label_files, survey_layout


class FolderFit(IntEnum):
    """How a picture's folder fits a reference, from best to worst."""

    EXACT = 0  # where the path leads
    SUBSET = 1  # images/night for annotations/instances_night.json
    MIRROR = 2  # images/day for labels/day
    MOVED = 3  # where the end of the path leads
    SHARED = 4  # as MIRROR, going by the part words alone
    UNIQUE = 5  # anywhere, in a set where no name is repeated


class PictureCandidate(NamedTuple):
    """A picture that a reference may mean. Candidates sort best first; `picture` itself breaks no tie."""

    has_other_suffix: bool
    fit: FolderFit
    is_excluded: bool
    folder_rank: int
    has_other_case: bool
    picture: Path


class Matcher:
    """Finds the pictures that references mean, in one inventory."""

    def __init__(self, inventory: Inventory, includes: Callable[[Path], bool] = lambda picture: True) -> None:
        """A picture that the set does not `include` is a reference's last choice."""
        self._inventory = inventory
        self._includes = includes
        self._part_of = inventory.part_of
        self._words_of = inventory.words_of
        self.copies = inventory.copies()
        self._by_stem = inventory.pictures_by_stem()
        self._by_part: dict[tuple[Part, str], list[Path]] = defaultdict(list)
        for picture in inventory.pictures():
            self._by_part[self._part_of(picture.parent), picture_stem(picture)].append(picture)

    def has_picture_named(self, label: Path) -> bool:
        return picture_stem(PurePosixPath(label.stem)) in self._by_stem

    def picture_named(self, written: PurePosixPath) -> Path | None:
        return next(iter(self._by_stem.get(picture_stem(written), ())), None)

    def survey(self, references: Sequence[Reference], are_labels: bool) -> LayoutSurvey:
        other_files = label_files(references, self._inventory) if are_labels else []
        return survey_layout(references, self._inventory, self._includes, other_files)

    def match(
        self, references: Sequence[Reference], survey: LayoutSurvey, usual_folder: str = "images"
    ) -> list[list[Path]]:
        """For each reference of one format, return its picture, none, or two that it could equally mean."""
        fits = [dict(self._near_pictures(reference)) for reference in references]
        self._add_far_pictures(references, fits, survey)
        rankings = [
            self._rank_candidates(reference, found, usual_folder)
            for reference, found in zip(references, fits, strict=True)
        ]
        nearly_matched = {each[0].picture for each in rankings if each and each[0].fit <= FolderFit.MIRROR}
        groups = defaultdict(list)
        for at, (file, written, subset) in enumerate(references):
            groups[file.parent if subset is None else (file, subset, written.parent)].append(at)
        matches: list[list[Path]] = [[] for _ in references]
        for members in groups.values():
            is_one_file_per_picture = references[members[0]].subset is None
            chosen = _choose_pictures(
                [rankings[at] for at in members], nearly_matched, is_one_file_per_picture
            )
            for at, pictures in zip(members, chosen, strict=True):
                matches[at] = [self.copies.get(picture, picture) for picture in pictures]
        return matches

    def _near_pictures(self, reference: Reference) -> Iterator[tuple[Path, FolderFit]]:
        """Yield the pictures in folders that match the reference. A picture's best match is yielded last."""
        file, written, subset = reference
        stem = picture_stem(written)
        home = self._part_of(file.parent)
        folders = written.parent.parts
        fitting = [(home + part_named(folders), FolderFit.MIRROR)]
        if subset is None:
            fitting.append((home, FolderFit.MIRROR))
        else:
            fitting.append((home + part_named([subset, *folders]), FolderFit.SUBSET))
        for part, fit in fitting:
            yield from ((picture, fit) for picture in self._by_part.get((part, stem), ()))
        exact = [self._inventory.canonical_path(file.parent / written.parent) if folders else file.parent]
        if subset is None:
            exact.append(file.parent)
        for folder in exact:
            for picture in self._by_part.get((self._part_of(folder), stem), ()):
                if picture.parent == folder:
                    yield picture, FolderFit.EXACT

    def _add_far_pictures(
        self, references: Sequence[Reference], fits: list[dict[Path, FolderFit]], survey: LayoutSurvey
    ) -> None:
        """Add the pictures that match less well than those that `_near_pictures` yields."""
        shared = self._pictures_in_same_part(references, fits, survey)
        for reference, found, of_its_part in zip(references, fits, shared, strict=True):
            for picture in self._moved_pictures(reference):
                found.setdefault(picture, FolderFit.MOVED)
            for picture in of_its_part:
                found.setdefault(picture, FolderFit.SHARED)
            if not survey.repeats_names:
                for picture in survey.originals.get(reference.stem, ()):
                    if self._may_lie_anywhere(reference, picture, survey.part_words):
                        found.setdefault(picture, FolderFit.UNIQUE)

    def _may_lie_anywhere(self, reference: Reference, picture: Path, part_words: Words) -> bool:
        """Return whether a unique name is enough. Sets are often split again without moving pictures."""
        if reference.subset is None:
            return not self._words_of(reference.file.parent)
        if reference.written_words & part_words:
            return False
        words = (
            self._words_of(reference.file.parent) | reference.subset_words | self._words_of(picture.parent)
        )
        return all(split_named([word]) for word in words & part_words)

    def _pictures_in_same_part(
        self, references: Sequence[Reference], fits: Sequence[dict[Path, FolderFit]], survey: LayoutSurvey
    ) -> list[list[Path]]:
        """For each reference, return the pictures of its name whose folders have the same part words.

        The other words are taken to mean "pictures" and "labels", as in raw/day and drawn/day. They could
        also be two parts, one with no labels left and one with no pictures. So where other references fit
        well, a pair of such words must recur.
        """
        part_words = survey.part_words
        by_words = defaultdict(list)
        for stem in {each.stem for each in references}:
            for picture in survey.originals.get(stem, ()):
                by_words[self._words_of(picture.parent) & part_words, stem].append(picture)

        def other_words(reference: Reference, picture: Path) -> tuple[Words, Words]:
            of_picture = self._words_of(picture.parent)
            if reference.subset is None:
                of_label = self._words_of(reference.file.parent)
            else:
                of_label = self._words_in_path(reference)
            return of_label - of_picture, of_picture - of_label

        found = []
        folders = defaultdict(set)  # for each pair of other words, the pictures' folders that have it
        for each in references:
            words = self._words_in_path(each) & part_words
            if part_words.isdisjoint(each.written_words):  # Otherwise its path says which part it is in.
                words |= each.subset_words & part_words
            found.append(by_words.get((words, each.stem), []))
            for picture in found[-1]:
                folders[other_words(each, picture)].add(picture.parent)
        if not any(fits):
            return found
        accepted = {pair for pair in folders if not all(pair) or len(folders[pair]) > 1}
        accepted.update(
            other_words(each, picture)
            for each, near in zip(references, fits, strict=True)
            for picture in near
        )
        return [
            [picture for picture in pictures if other_words(each, picture) in accepted]
            for each, pictures in zip(references, found, strict=True)
        ]

    def _moved_pictures(self, reference: Reference) -> list[Path]:
        """Return the pictures at the longest end of the written path, from the file's folder or the root."""
        stem = reference.stem
        folders = part_named(reference.written.parent.parts)
        for start in range(len(folders)):
            for base in (reference.file.parent, self._inventory.root):
                if pictures := self._by_part.get((self._part_of(base) + folders[start:], stem)):
                    return pictures
        return []

    def _words_in_path(self, reference: Reference) -> Words:
        return self._words_of(reference.file.parent) | reference.written_words

    def _rank_candidates(
        self, reference: Reference, fits: dict[Path, FolderFit], usual_folder: str
    ) -> list[PictureCandidate]:
        written = reference.written
        candidates = sorted(
            PictureCandidate(
                has_other_suffix=is_picture(written) and picture.suffix.lower() != written.suffix.lower(),
                fit=fit,
                is_excluded=not self._includes(picture),
                folder_rank=_folder_rank(self._inventory.names_below_root(picture.parent), usual_folder),
                has_other_case=written.name not in (picture.name, picture.stem),
                picture=picture,
            )
            for picture, fit in fits.items()
        )
        distinct: dict[Path, PictureCandidate] = {}
        for each in candidates:
            distinct.setdefault(self.copies.get(each.picture, each.picture), each)
        return list(distinct.values())


def _choose_pictures(
    rankings: Sequence[list[PictureCandidate]],
    nearly_matched: Collection[Path],
    is_one_file_per_picture: bool,
) -> Iterator[list[Path]]:
    """Choose the pictures of references that share a folder, given each one's ranked candidates."""
    winners = [ranking[0] for ranking in rankings if ranking]
    wins = Counter(each.picture.parent for each in winners)
    losses = defaultdict(list)  # for each folder, the rankings in which another was preferred
    for ranking in rankings:
        for loser in ranking[1:]:
            if loser.picture.parent != ranking[0].picture.parent:
                losses[loser.picture.parent].append([ranking[0].picture, loser.picture])
    # These references do not belong to a folder in which most of their pictures have nearer labels.
    clashes = Counter(
        each.picture.parent
        for each in winners
        if each.fit > FolderFit.MIRROR and each.picture in nearly_matched
    )
    taken = {folder for folder, count in clashes.items() if 2 * count >= wins[folder]}
    exact_winners = [each for each in winners if each.fit == FolderFit.EXACT]
    lie_beside = is_one_file_per_picture and 2 * len(exact_winners) >= len(winners)
    for ranking in rankings:
        if not ranking:
            yield []
            continue
        best = ranking[0]
        folder = best.picture.parent
        if (best.fit > FolderFit.MIRROR and folder in taken) or (lie_beside and best.fit != FolderFit.EXACT):
            yield []
        elif len(ranking) > 1 and ranking[1]._replace(picture=best.picture) == best:
            yield [best.picture, ranking[1].picture]
        elif folder not in losses:
            yield [best.picture]
        elif wins[folder] > len(losses[folder]):  # These are too many to be a few deleted pictures.
            yield losses[folder][0]
        else:
            yield []


def _folder_rank(names: Sequence[str], usual_folder: str) -> int:
    """Return 0 for the format's usual folder, 1 for another folder named for pictures, and 2 otherwise."""
    if usual_folder in map(fold_case, names):
        return 0
    return 2 if PICTURE_WORDS.isdisjoint(words_in(os.sep.join(names))) else 1
