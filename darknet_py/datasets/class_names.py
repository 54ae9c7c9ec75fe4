"""The classes of a set: what the numbers in Darknet's labels mean, and the order of all the names."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from .annotations import Annotation
from .class_lists import ClassList, ClassNamesError, is_class_list, read_class_list
from .declarations import Declaration
from .parent_folders import files_above, parents_in_set
from .readers.darknet import MOST_CLASSES
from .scope import Scope

log = logging.getLogger(__name__)

_REMEDY = "give the right names with -names FILE"
_MOST_MISTYPED = 0.05  # This share of the labels may have a number past the list's end by accident.


class TwoListsError(ClassNamesError):
    """Two different lists could each name the classes of Darknet's labels."""


def resolve_class_numbers(labels: Mapping[Annotation, Path], scope: Scope) -> ClassList | None:
    """Give each of Darknet's boxes its class, and return the list for the boxes that keep a number.

    `labels` maps each label to its picture. Folders whose lists disagree each use their own. Otherwise
    a list that is given or declared for the whole set is used in place of theirs.
    """
    main = scope.class_list
    if labels and not main:
        main = _single_list([each.class_list for each in scope.parent_declarations if each.class_list])
    local_lists = _local_lists(labels, scope)
    lists = list(dict.fromkeys(filter(None, local_lists.values())))
    longest = max(lists, key=lambda each: len(each.names), default=None)
    conflicting = next((each for each in lists if longest and not longest.extends(each)), None)
    if conflicting is None:
        if main and longest and longest.contradicts(main):
            if not main.is_given:
                raise _two_lists_error(main, longest)
            log.warning("%s numbers the classes otherwise than %s, which is used", longest.file, main.file)
        main = main or longest
        if labels and not main:
            main = _single_list(_lists_in(scope.inventory.all_files(), scope.declarations))
        if labels and not main:
            main = _list_above(labels, scope)
        local_lists = dict.fromkeys(local_lists, main)
    elif main is None and longest and None in local_lists.values():
        unlisted = next(annotation.file for annotation, found in local_lists.items() if found is None)
        raise ClassNamesError(
            f"the classes in {unlisted} could be those of {longest.file} or {conflicting.file}; {_REMEDY}"
        )
    _check_numbers({annotation: found or main for annotation, found in local_lists.items()})
    for annotation, found in local_lists.items():
        if found and not (main and main.extends(found)):
            annotation.classes = found.names
            if not annotation.faults:
                annotation.boxes = [
                    box._replace(label=found.names[int(box.label)]) for box in annotation.boxes
                ]
    return main


def _local_lists(labels: Mapping[Annotation, Path], scope: Scope) -> dict[Annotation, ClassList | None]:
    """Find the list beside each label or its picture, or else the nearest above, below the declaration."""
    main = scope.class_list
    declared_in = (
        scope.active_declarations[0].file.parent if main and len(scope.active_declarations) == 1 else None
    )

    @cache
    def list_of(folder: Path) -> ClassList | None:
        lists = _lists_in(scope.inventory.files.get(folder, ()), scope.declarations)
        if main and len({each.names for each in lists}) > 1:
            return next((each for each in lists if each.names == main.names), None)
        return _single_list(lists)

    @cache
    def nearest(*folders: Path) -> ClassList | None:
        above = {each for folder in folders for each in folder.parents}
        in_order = [*folders, *sorted(above, key=lambda each: (-len(each.parts), each))]
        return next(filter(None, map(list_of, takewhile(lambda each: each != declared_in, in_order))), None)

    return {
        annotation: nearest(annotation.file.parent, picture.parent) for annotation, picture in labels.items()
    }


def _list_above(labels: Mapping[Annotation, Path], scope: Scope) -> ClassList | None:
    """Find the nearest list above the folder that was given, or above labels that lie outside it."""
    folders = {path.parent for annotation, picture in labels.items() for path in (annotation.file, picture)}
    outside = sorted(folder for folder in folders if not scope.inventory.contains(folder))
    lists = []
    for folder in (scope.inventory.root, *outside):
        by_parent = (_lists_in(files_above(folder, parent), ()) for parent in parents_in_set(folder))
        lists += next(filter(None, by_parent), [])
    return _single_list(lists)


def _lists_in(files: Iterable[Path], declarations: Sequence[Declaration]) -> list[ClassList]:
    """Read the class lists among these files. A declaration's list replaces any list in its folder."""
    declared = {each.file: each.class_list for each in declarations if each.class_list}
    files = [file for file in files if file in declared or is_class_list(file)]
    declared_folders = {file.parent for file in files if file in declared}
    return [
        declared.get(file) or read_class_list(file)
        for file in files
        if file in declared
        or (file.parent not in declared_folders and file.is_file() and file.stat().st_size)
    ]


def _single_list(lists: Sequence[ClassList]) -> ClassList | None:
    """Return the list that these all equal, or None if there are none."""
    for other in lists[1:]:
        if other.names != lists[0].names:
            raise _two_lists_error(lists[0], other)
    return lists[0] if lists else None


def _two_lists_error(first: ClassList, second: ClassList) -> TwoListsError:
    return TwoListsError(f"both {first.file} and {second.file} name the classes, and they differ; {_REMEDY}")


def _check_numbers(lists: Mapping[Annotation, ClassList | None]) -> None:
    """Check the class numbers. One wrong number is a fault of its label; the same in many, of the list."""
    unknown = defaultdict(list)
    for annotation, found in lists.items():
        count = len(found.names) if found else MOST_CLASSES
        for number, place in {int(box.label): box.place for box in annotation.boxes}.items():
            if number >= count:
                numbers = "class 0" if count == 1 else f"0 to {count - 1}"
                known = f"{found.file} names only" if found else "the limit is"
                annotation.faults.append(f"{place}: there is no class {number}; {known} {numbers}")
                unknown[number, count].append(annotation.faults[-1])
    for (number, count), faults in unknown.items():
        if len(faults) > 1 and (number == count or len(faults) > _MOST_MISTYPED * len(lists)):
            raise ClassNamesError(
                f"{faults[0]}\n{len(faults)} labels have that class; add the missing names, or {_REMEDY}"
            )


def all_names(annotations: Sequence[Annotation], main: ClassList | None, is_declared: bool) -> list[str]:
    """Return the set's list, then the classes that files declare, then any others in alphabetical order.

    No name is added to a list that is given, or to one that `is_declared` if labels use its numbers.
    """
    labels = {box.label for annotation in annotations for box in annotation.boxes}
    numbers = [label for label in labels if isinstance(label, int)]
    named = sorted(label for label in labels if isinstance(label, str))
    if numbers and main is None:
        if named:
            with_number = _first_file_with(int, annotations)
            with_name = _first_file_with(str, annotations)
            raise ClassNamesError(
                f"{with_name} gives its classes by name, and {with_number} by number; "
                "say which number is which name with -names FILE"
            )
        return [str(number) for number in range(max(numbers) + 1)]
    first = list(main.names) if main and (numbers or main.is_given or set(named) <= set(main.names)) else []
    if main and (main.is_given or (is_declared and numbers)):
        return first
    declared = [name for classes in dict.fromkeys(each.classes for each in annotations) for name in classes]
    return first + [name for name in dict.fromkeys([*declared, *named]) if name and name not in first]


def _first_file_with(label_type: type, annotations: Iterable[Annotation]) -> Path:
    return next(
        each.file for each in annotations if any(isinstance(box.label, label_type) for box in each.boxes)
    )
