"""Which of a set's classes a trained model already has."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ..datasets.class_lists import comparable_name
from ..datasets.examples import class_numbers
from ..errors import DarknetError
from ..formats.lists import read_names
from ..importers.names import default_names_file
from ..importers.trained import trained_with
from ..layers.model import Model
from .transfer import ClassMap

log = logging.getLogger(__name__)


def pretrained_names(model: Model, classes: int, given: Path | list[str] | None) -> list[str] | None:
    """Look in `given`, then in the model's file, then beside its weights or its cfg, and then in COCO."""
    if given:
        names = given if isinstance(given, list) else read_names(given)
        if len(names) != classes:
            origin = "weights_names" if isinstance(given, list) else given
            raise DarknetError(
                f"{origin} has {len(names)} names, but {model.weights_path} has {classes} classes; "
                "give the names that it was trained with"
            )
        return names
    if model.names:
        return model.names
    files = [default_names_file(model.cfg_path, classes)]
    if model.weights_path:
        files = [model.weights_path.with_suffix(".names"), trained_with(model.weights_path, ".names"), *files]
    lists = (read_names(file) for file in files if file and os.path.isfile(file))
    return next((names for names in lists if len(names) == classes), None)


def match_classes(names: Sequence[str], old_names: Sequence[str] | None, old_classes: int) -> ClassMap | None:
    """Find each class in the pretrained model. Return None if that model has none of them.

    Where names are lacking, two equal numbers of classes are taken to be the same classes.
    """
    lacks_old_names = old_names is None or _are_numbers(old_names)
    if (lacks_old_names or _are_numbers(names)) and len(names) == old_classes:
        return range(old_classes)
    if lacks_old_names:
        log.info("hint: if the weights already know some of these classes, give -weights_names FILE")
    if old_names is None:
        return None

    # Of two old classes with one name, the first is used, unless the second is in the same position.
    by_name = class_numbers(old_names)
    by_normalized_name = {comparable_name(name): number for name, number in by_name.items()}
    numbers: list[int | None] = []
    for position, name in enumerate(names):
        if position < len(old_names) and old_names[position] == name:
            numbers.append(position)
        else:
            numbers.append(by_name.get(name, by_normalized_name.get(comparable_name(name))))
    return numbers if any(number is not None for number in numbers) else None


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))
