"""The cfg and names that training keeps beside its weights, and whether the ones in use still agree.

`init -overwrite` fits obj.cfg and obj.names to the data anew. Earlier weights may still load with them, and
would then give boxes of the wrong size, or the wrong names.
"""

import filecmp
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DarknetError
from ..formats.cfg import Section, parse_cfg, read_cfg_text
from ..formats.files import wrap_os_errors
from ..formats.lists import read_names

if TYPE_CHECKING:
    from ..layers.model import Model
    from ..task import HasTask

_CHECKPOINT_NAME = re.compile(r"(?P<stem>.+)_(last|best|final|\d+)\.weights")


def trained_with(weights: Path | None, suffix: str) -> Path | None:
    """The .cfg or .names file of the run that wrote these weights, if it has left one."""
    name = _CHECKPOINT_NAME.fullmatch(weights.name) if weights else None
    if weights is None or name is None:
        return None
    # Weights that a later run was given stay in its folder, but their own run's files are in kept_N.
    file = (kept_copy(weights) or weights).with_name(f"{name['stem']}_trained{suffix}")
    return file if os.path.isfile(file) else None


def kept_copy(weights: Path) -> Path | None:
    """The same file in the lowest-numbered kept_N folder that has it."""
    copies = filter(Path.is_file, weights.parent.glob(f"kept_*/{glob.escape(weights.name)}"))
    in_order = sorted(copies, key=lambda copy: (len(copy.parent.name), copy.parent.name))
    with wrap_os_errors(weights):
        return next((copy for copy in in_order if filecmp.cmp(weights, copy, shallow=False)), None)


def check_anchors(model: "Model") -> None:
    trained = trained_with(model.weights_path, ".cfg")
    if trained is None:
        return
    given, expected = _anchors(model.sections), _anchors(parse_cfg(read_cfg_text(trained), str(trained)))
    if given != expected[: len(given)]:  # a cfg may end before the last heads
        raise DarknetError(
            f"{model.cfg_path} has other anchors than {model.weights_path} was trained with; "
            f"give {trained} as the cfg"
        )


def _anchors(sections: Sequence[Section]) -> list[list[float]]:
    """The anchors that each head uses, as widths and heights in turn."""
    used = []
    for section in sections:
        if section.name == "yolo":
            sizes = section.numbers("anchors")
            mask = section.integers("mask") or range(len(sizes) // 2)
            used.append([side for at in mask for side in sizes[2 * at : 2 * at + 2]])
    return used


def check_names(model: "HasTask", names: Sequence[str], origin: str) -> None:
    """Names may be translated or corrected, but none may move to another class."""
    trained = trained_with(model.weights_path, ".names")
    if trained is None:
        return
    known = read_names(trained)
    if len(known) > len(names):  # so blank lines are spacing
        known = [name for name in known if name]
    for number, (name, old) in enumerate(zip(names, known, strict=False)):
        had_no_name = old == str(number)
        if name != old and name in known and not had_no_name:
            raise DarknetError(
                f"{origin} gives '{name}' another number than {model.weights_path} was trained with; "
                f"these weights need the names in {trained}, and labels that are numbered alike"
            )
