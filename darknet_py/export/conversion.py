"""A model, whichever files it came from, as GGUF, ONNX or Darknet's own files."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import DarknetError, Size, checked_call, checked_switch
from ..formats.cfg import Edits, Section, edited
from ..formats.files import (
    PathLike,
    checked_path,
    protect_inputs,
    protecting_inputs,
    refuse_to_replace,
    wrap_os_errors,
)
from ..formats.weights import WeightsFile
from ..importers.gguf import architecture_of
from ..importers.loading import infer_dialect, open_model
from ..importers.names import Names, class_names
from ..importers.purpose import purpose_of
from ..layers.model import Model
from ..layers.stored_form import stored_model, tree_files
from .gguf import write_gguf_model
from .weights import save_weights

log = logging.getLogger(__name__)


class RequestError(DarknetError):
    """The arguments ask for what cannot be written, whatever the model."""


@protecting_inputs()
@checked_call
def convert(
    cfg: PathLike,
    weights: PathLike | None = None,
    names: Names | None = None,
    *,
    out: PathLike,
    dtype: str | None = None,
    decode: bool = False,
    dynamic: bool = False,
    raw: bool = False,
    letter_box: bool = False,
    overwrite: bool = False,
    dialect: str = "auto",
    size: Size | None = None,
    force: bool = False,
) -> list[Path]:
    """Write a model in the format of `out`'s suffix: .gguf, .onnx or .weights. Returns the files written.

    dtype       GGUF: the type of the weights, "f16" or "f32"; by default int8 stays so, and floats are f16
    decode      ONNX: output boxes and scores, not the heads' planes
    dynamic     ONNX: accept any batch size
    raw         ONNX: end before the heads, and output what they would be given
    letter_box  record that a detector's pictures are padded, even if its cfg and dialect stretch them
    overwrite   replace existing files, other than the inputs

    The rest are as for `Detector` and `load_network`. A .weights file gets its cfg and names beside it.
    """
    suffix = (out := checked_path(out)).suffix.lower()
    switches = {"decode": decode, "dynamic": dynamic, "raw": raw, "letter_box": letter_box}
    for name, switch in (switches | {"overwrite": overwrite}).items():
        checked_switch(name, switch)
    _check_request(out, dtype, decode, dynamic, raw)
    model = open_model(cfg, weights, dialect=dialect, size=size, force=force)
    if letter_box:
        model = letterboxed(model)
    labels = saved_names(model, names)
    beside = _companion_files(out, model, labels) if suffix == ".weights" else {}
    names_file = names if isinstance(names, str | os.PathLike) else None
    protect_inputs(model.cfg_path, model.weights_path, names_file)
    for path in (out, *beside):
        refuse_to_replace(path)
        if os.path.isdir(path):
            raise DarknetError(f"{path} is a folder; choose another name for the output")
        if os.path.lexists(path) and not overwrite:
            raise DarknetError(f"{path} exists; choose another name for the output, or add -overwrite")

    if model.int8_layers and (dtype or suffix == ".weights"):
        log.warning("%s gets the int8 weights as floats; what they lost in rounding stays lost", out)
        model = model.with_parameters(lambda layer: layer.read_parameters())
    if suffix == ".gguf":
        save_gguf(out, model, labels, half=dtype != "f32" and not model.int8_layers)
    elif suffix == ".onnx":
        from .onnx import write_onnx

        write_onnx(out, model, labels, decode=decode, dynamic=dynamic, raw=raw)
    else:
        save_weights(out, model, beside)
        if infer_dialect(model.sections, WeightsFile(out))[0] is not model.dialect:
            log.warning(
                "a .weights file cannot record the dialect; run this one with -dialect %s", model.dialect
            )
    return [out, *beside]


def save_gguf(out: Path, model: Model, names: Sequence[str], half: bool = False) -> None:
    """With `half`, the float weights of matrix products are written as float16."""
    stored = stored_model(model, _cfg_text(model))
    write_gguf_model(out, stored, architecture=architecture_of(model), names=names, half=half)


def letterboxed(model: Model) -> Model:
    """The same model, taking pictures that are padded to its shape. Any file written from it says so."""
    if (purpose := purpose_of(model)).command == "detect":
        return replace(model, letter_box=True)
    if purpose.fit != "letterbox":
        raise DarknetError(
            f"{model.cfg_path} is for `darknet {purpose.command}`, which would not letterbox its pictures; "
            "leave out -letter_box"
        )
    return model


def _check_request(out: Path, dtype: str | None, decode: bool, dynamic: bool, raw: bool) -> None:
    if (suffix := out.suffix.lower()) not in (".gguf", ".onnx", ".weights"):
        raise RequestError(f"cannot tell which format {out} is; end it in .gguf, .onnx, .weights")
    if not isinstance(dtype, str | None) or dtype not in (None, "f16", "f32"):
        raise RequestError(f"unknown dtype {dtype!r}; choose f16 or f32")
    if dtype == "f16" and suffix != ".gguf":
        raise RequestError(f"-dtype f16 is for .gguf files; a {suffix} file is written in float32")
    for flag, given in {"-decode": decode, "-dynamic": dynamic, "-raw": raw}.items():
        if given and suffix != ".onnx":
            raise RequestError(f"{flag} is for .onnx files")
    if decode and raw:
        raise RequestError("-raw ends before the heads that -decode needs; give one of them")


def saved_names(model: Model, given: Names | None) -> tuple[str, ...]:
    """The names that the other commands would show, unless those would be mere numbers."""
    purpose = purpose_of(model)
    if not (given is not None or purpose.has_names):
        return tuple(model.names or ())
    names = class_names(model, purpose.classes, given)
    return () if all(name == str(at) for at, name in enumerate(names)) else names


def _companion_files(weights: Path, model: Model, names: Sequence[str]) -> dict[Path, bytes]:
    """Return the text files that go beside a weights file, except those that are already there."""
    texts: dict[Path, str] = {}
    tree_edits: list[tuple[Section, Edits]] = []
    for number, tree in enumerate(tree_files(model)):
        path = weights.with_suffix(f".{number}.tree" if number else ".tree")
        if re.search(r"[#;\r\n]", path.name):
            raise DarknetError(
                f"a cfg cannot name {path.name}, as # and ; start comments; choose another name"
            )
        texts[path] = tree.text
        tree_edits.append((tree.section, {"tree": path.name}))
    texts[weights.with_suffix(".cfg")] = _cfg_text(model, tree_edits)
    if names:
        texts[weights.with_suffix(".names")] = "".join(f"{' '.join(name.splitlines())}\n" for name in names)
    files = {path: text.encode(errors="surrogateescape") for path, text in texts.items()}
    return {path: data for path, data in files.items() if not _file_holds(path, data)}


def _cfg_text(model: Model, layer_edits: Sequence[tuple[Section, Edits]] = ()) -> str:
    """Return the model's cfg with these edits, and with the input size and letterboxing that it now has."""
    net = model.sections[0]
    net_edits: Edits = {}
    for key, length in zip(("height", "width"), model.input_shape[1:], strict=False):
        if net.integer(key, 0, low=0) != length:
            net_edits[key] = length
    if model.letter_box and not (net.flag("letter_box") or model.dialect.letter_box):
        net_edits["letter_box"] = 1
    return edited(model.cfg_text, [(net, net_edits), *layer_edits], keep_line_ends=True, new_keys_first=True)


def _file_holds(path: Path, data: bytes) -> bool:
    with wrap_os_errors(path):
        return os.path.isfile(path) and path.stat().st_size == len(data) and path.read_bytes() == data
