"""The class names that come with a model, and whether other names number the same classes differently."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..datasets.class_lists import comparable_name
from ..datasets.declarations import read_given_names
from ..errors import DarknetError
from ..formats.lists import read_names
from ..importers.names import COCO_NAMES, Names, class_names, default_names_file, is_yaml, one_for_each_class
from ..importers.trained import trained_with
from ..network import Network


def expand_yaml(names: Names | None, network: Network) -> Names | None:
    """Return the names in a data.yaml, as `init` reads them. Any other kind of names stays as it is."""
    if not (isinstance(names, str | os.PathLike) and is_yaml(names)):
        return names
    declared = read_given_names(Path(names)).names
    return one_for_each_class(list(declared), network.task.classes, os.fspath(names))


def known_names(network: Network, given: Names | None) -> tuple[str, ...] | None:
    """Return the names that are given or that come with the model, or None if it has only numbers."""
    if given is None:
        given = network.task.names or _own_names_file(network)
    return None if given is None else class_names(network, network.task.classes, expand_yaml(given, network))


def describe_renumbering(names: Sequence[str], origin: Names, network: Network) -> str | None:
    """If `names` has the model's own classes at other numbers, return a sentence that says so."""
    own_names: Sequence[str] | None = network.task.names
    model = "the model"
    if not own_names:
        file = _own_names_file(network)
        # While a model is being trained it has no weights file, and it learns the numbers that it is given.
        if file is None or network.weights_path is None:
            return None
        own_names = read_names_if_possible(file, network.task.classes)
        model = f"the model, by {file},"
        if file == COCO_NAMES:  # These are only assumed, and another set may share a few of them.
            if not _are_mostly_among(names, own_names):
                return None
            model = "a COCO model"
    moved = find_moved_class(names, own_names)
    if moved is None:
        return None
    number, own_number = moved
    source = os.fspath(origin) if isinstance(origin, str | os.PathLike) else "the list of names"
    return f"{source} has '{names[number]}' as class {number}, but {model} has it as class {own_number}"


def find_moved_class(names: Sequence[str], other_names: Sequence[str]) -> tuple[int, int] | None:
    """Return both numbers of the first class that two lists number differently."""
    others = [comparable_name(name) for name in other_names]
    for number, (name, other) in enumerate(zip(map(comparable_name, names), others, strict=False)):
        has_no_name = other == str(number)
        if name != other and name in others and not has_no_name:
            return number, others.index(name)
    return None


def read_names_if_possible(file: Path | str, classes: int) -> list[str]:
    """Read names that are only compared with those in use, so that a fault in their file is no error."""
    try:
        names = read_names(file)
    except DarknetError:
        return []
    return [name for name in names if name] if len(names) > classes else names


def _own_names_file(network: Network) -> Path | None:
    file = default_names_file(network.cfg_path, network.task.classes)
    if file in (None, COCO_NAMES):
        return trained_with(network.weights_path, ".names") or file
    return file


def _are_mostly_among(names: Sequence[str], other_names: Sequence[str]) -> bool:
    shared = set(map(comparable_name, names)) & set(map(comparable_name, other_names))
    return 2 * len(shared) > len(names)
