"""A model, whichever files it came from, as one GGUF file or as Darknet's own files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..dialects import ALEXEYAB
from ..errors import DarknetError
from ..formats.cfg import Section
from ..formats.files import atomic_write, wrap_os_errors
from ..formats.tree import Tree
from ..formats.weights import Header, write_weights
from ..layers.model import Model
from ..layers.storage import to_stored
from ..ops import Tensor


def save_gguf(path: Path, model: Model, names: Sequence[str], half: bool) -> None:
    from ..importers.gguf import write_archive

    trees = {section.text("tree"): tree.text for section, tree in _trees(model)}
    write_archive(path, model, _cfg_text(model, {}), names, trees, half)


def companions(weights: Path, model: Model, names: Sequence[str]) -> dict[Path, bytes]:
    """The text files that go beside a weights file, less any that are there already."""
    texts: dict[Path, str] = {}
    renamed: dict[int, str] = {}
    for section, tree in _trees(model):
        path = weights.with_suffix(f".{len(texts)}.tree" if texts else ".tree")
        if re.search(r"[#;\r\n]", path.name):
            raise DarknetError(
                f"a cfg cannot name {path.name}, as # and ; start comments; choose another name"
            )
        texts[path] = tree.text
        renamed[section.options["tree"].line] = f"tree={path.name}"
    texts[weights.with_suffix(".cfg")] = _cfg_text(model, renamed)
    if names:
        texts[weights.with_suffix(".names")] = "".join(f"{' '.join(name.splitlines())}\n" for name in names)
    files = {path: text.encode(errors="surrogateescape") for path, text in texts.items()}
    return {path: data for path, data in files.items() if not _holds(path, data)}


def save_weights(path: Path, model: Model, beside: Mapping[Path, bytes]) -> None:
    """No file takes its place until all have been written."""
    header = model.header or Header(0, 2, 5 if model.dialect is ALEXEYAB else 0, seen=0, size=20)
    with ExitStack() as pending:
        for companion, data in beside.items():
            pending.enter_context(atomic_write(companion)).write_bytes(data)
        write_weights(path, header, _stored_arrays(model, header))


def _stored_arrays(model: Model, header: Header) -> Iterator[Tensor]:
    for layer in model.layers:
        parameters = layer.read_parameters() if layer.specs else {}
        yield from (to_stored(spec, parameters[spec.name], header) for spec in layer.specs)


def _trees(model: Model) -> list[tuple[Section, Tree]]:
    return [(layer.section, tree) for layer in model.layers if (tree := getattr(layer, "tree", None))]


def _cfg_text(model: Model, new_lines: dict[int, str]) -> str:
    """The model's cfg, at the size that it was opened with, and with some numbered lines replaced."""
    new_lines = {**new_lines, **_size_lines(model)}
    pieces = re.split(r"(\r\n|\r|\n)", model.cfg_text)  # lines, and between them their ends
    for number, line in new_lines.items():
        pieces[2 * number - 2] = line
    return "".join(pieces)


def _size_lines(model: Model) -> dict[int, str]:
    net = model.sections[0]
    lines: dict[int, str] = {}
    for key, length in zip(("height", "width"), model.input_shape[1:], strict=False):
        if key not in net:
            lines[net.line] = f"{lines.get(net.line, '[net]')}\n{key}={length}"
        elif net.integer(key, 0, low=0) != length:
            lines[net.options[key].line] = f"{key}={length}"
    return lines


def _holds(path: Path, data: bytes) -> bool:
    with wrap_os_errors(path):
        return os.path.isfile(path) and path.stat().st_size == len(data) and path.read_bytes() == data
