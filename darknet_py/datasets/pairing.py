"""Giving each label its picture."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from ..errors import DarknetError
from .annotations import UNREAD, Annotation
from .layout import picture_stem, written_path
from .matching import Matcher
from .survey import Reference

MATCH_BY = "stem", "filename"


def pair_labels(
    annotations: Sequence[Annotation],
    matcher: Matcher,
    includes: Callable[[Path], bool],
    match_by: str | None,
) -> dict[Annotation, Path]:
    """Map labels to their pictures. Ambiguity is an error only if the set `includes` the picture."""
    by_format = defaultdict(list)
    for annotation in annotations:
        by_format[annotation.format].append(annotation)
    survey = matcher.survey([_by_stem(each) for each in annotations], are_labels=True)
    pictures = {}
    ambiguous: list[tuple[Annotation, Path, Path]] = []
    for format_name, labels in by_format.items():
        usual_folder = "jpegimages" if format_name == "voc" else "images"
        found = matcher.match([_by_stem(each) for each in labels], survey, usual_folder)
        if any(map(_has_two_names, labels)):
            declared = matcher.match([_by_filename(each) for each in labels], survey, usual_folder)
            found = _choose_matches(labels, found, declared, match_by)
        for annotation, candidates in zip(labels, found, strict=True):
            if len(candidates) == 1:
                pictures[annotation] = candidates[0]
            elif format_name != UNREAD and any(map(includes, candidates)):
                ambiguous.append((annotation, candidates[0], candidates[1]))
    if ambiguous:
        raise _two_pictures_error(*ambiguous[0], count=len(ambiguous))
    return pictures


def _two_pictures_error(annotation: Annotation, first: Path, second: Path, count: int) -> DarknetError:
    remedy = "remove or rename one of them"
    if first.parent != second.parent:
        remedy += ", or put each folder's labels beside its pictures"
    others = f"\n{count - 1} more labels have two pictures too." if count > 1 else ""
    return DarknetError(f"{annotation.origin} could label {first} or {second}; {remedy}{others}")


def why_unpaired(annotation: Annotation, matcher: Matcher) -> str:
    fault = f"{annotation.origin}: cannot find its picture"
    if same_named := matcher.picture_named(_by_stem(annotation).written):
        return f"{fault}; {same_named} has its name, but is in another part of the set or has a nearer label"
    return fault


def _has_two_names(annotation: Annotation) -> bool:
    """Return whether a picture's label file is named after one picture, and names another inside."""
    if annotation.subset is not None or not annotation.picture_name:
        return False
    return picture_stem(written_path(annotation.picture_name)) != picture_stem(
        PurePosixPath(annotation.file.stem)
    )


def _by_filename(annotation: Annotation) -> Reference:
    written = written_path(annotation.picture_name or annotation.file.stem)
    return Reference(annotation.file, written, annotation.subset)


def _by_stem(annotation: Annotation) -> Reference:
    if _has_two_names(annotation):
        return Reference(annotation.file, PurePosixPath(annotation.file.stem))
    return _by_filename(annotation)


def _choose_matches(
    annotations: Sequence[Annotation],
    by_stem: Sequence[list[Path]],
    by_filename: Sequence[list[Path]],
    match_by: str | None,
) -> list[list[Path]]:
    """Choose between matching by a label file's own name, and by the picture's name inside the file.

    Renaming pictures with their labels leaves the old names inside, and those may now be other pictures'.
    So where both names lead to a picture, a folder's labels use the one that matches more pictures.
    """
    if match_by:
        return list(by_stem if match_by == "stem" else by_filename)
    folders = defaultdict(list)
    undisputed: set[Path] = set()
    for at, annotation in enumerate(annotations):
        if _has_two_names(annotation):
            folders[annotation.file.parent].append(at)
        else:
            undisputed.update(by_stem[at])
    chosen = list(by_stem)
    for members in folders.values():
        stem_reading, filename_reading = (
            {at: [picture for picture in reading[at] if picture not in undisputed] for at in members}
            for reading in (by_stem, by_filename)
        )
        stem_pictures, filename_pictures = (
            {picture for found in reading.values() for picture in found}
            for reading in (stem_reading, filename_reading)
        )
        disputed = next((at for at in members if stem_reading[at] and filename_reading[at]), None)
        if disputed is not None and len(stem_pictures) == len(filename_pictures):
            raise DarknetError(
                f"{annotations[disputed].file} is named after {stem_reading[disputed][0]}, but says that "
                f"it labels {filename_reading[disputed][0]}; give -match_by stem or -match_by filename"
            )
        is_by_stem = len(stem_pictures) > len(filename_pictures)
        for at in members:
            if disputed is None and stem_pictures.isdisjoint(filename_pictures):
                chosen[at] = filename_reading[at] or stem_reading[at]
            else:
                chosen[at] = stem_reading[at] if is_by_stem else filename_reading[at]
    return chosen
