"""Which of a set's classes a trained model already has."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import DarknetError
from ..formats.lists import read_names
from ..importers.names import default_names_file
from ..importers.trained import trained_with
from ..layers.model import Model
from .transfer import ClassMap

log = logging.getLogger(__name__)

# Darknet's coco.names has VOC's words for these.
_SAME = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def names_of_model(model: Model, classes: int, given: Path | None) -> list[str] | None:
    """Those that are given, or else in the model's file, beside its weights or its cfg, or COCO's."""
    if given:
        if len(names := read_names(given)) != classes:
            raise DarknetError(
                f"{given} has {len(names)} names, but {model.weights_path} has {classes} classes; "
                "give the names that it was trained with"
            )
        return names
    if model.names:
        return model.names
    files = [default_names_file(model.cfg_path, classes)]
    if weights := model.weights_path:
        files = [weights.with_suffix(".names"), trained_with(weights, ".names"), *files]
    lists = (read_names(file) for file in files if file and os.path.isfile(file))
    return next((names for names in lists if len(names) == classes), None)


def class_map(names: Sequence[str], known: Sequence[str] | None, classes: int) -> ClassMap | None:
    """None if the model has none of them. Without names, an equal number of classes are taken as the same."""
    if known is None or _are_numbers(known) or _are_numbers(names):
        if len(names) == classes:
            return range(classes)
        if known is None or _are_numbers(known):
            log.info("hint: if the weights already know some of these classes, give -weights_names FILE")
        if known is None:
            return None
    exact = {name: number for number, name in reversed(list(enumerate(known)))}
    loose = {_plain(name): number for name, number in exact.items()}
    numbers = [
        at if known[at : at + 1] == [name] else exact.get(name, loose.get(_plain(name)))
        for at, name in enumerate(names)
    ]
    return numbers if any(number is not None for number in numbers) else None


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))


def _plain(name: str) -> str:
    """`Potted_Plant` is `pottedplant`."""
    word = re.sub(r"[\s_-]", "", name.casefold())
    return _SAME.get(word, word)
