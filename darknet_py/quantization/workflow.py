"""`quantize`: from a float model and some pictures to an int8 file, with a report on the result."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..backends.selection import backend_starter
from ..errors import (
    DarknetError,
    Size,
    checked_call,
    checked_callback,
    checked_switch,
    import_extra,
    is_whole,
)
from ..evaluation.progress import OnProgress, with_progress
from ..export.conversion import RequestError, names_to_save, save_gguf, with_letterbox
from ..formats.data import read_data
from ..formats.files import PathLike, checked_path, protect_inputs, protecting_inputs, refuse_to_replace
from ..formats.lists import gather_pictures
from ..formats.pinning import expand_home, pin_input, pin_path, pin_pictures
from ..importers.gguf import is_int8_form_of
from ..importers.loading import open_model
from ..importers.names import Names, names_file_of
from ..layers.model import Model
from ..tasks.pipeline import OnError
from .quantizer import Quantizer
from .sensitivity import layers_to_keep_in_float

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")

_MOST_PICTURES = 256
_ENOUGH_PICTURES = 16
_HOLD_OUT_ONE_IN = 4


@dataclass(frozen=True)
class QuantizationSettings:
    """The docstring of `quantize` explains each of these."""

    out: PathLike
    float_layers: Iterable[int | range] | None
    overwrite: bool
    names: Names | None
    letter_box: bool
    threads: int | None
    dialect: str
    size: Size | None
    force: bool


@protecting_inputs()
@checked_call
def quantize(
    cfg: PathLike,
    weights: PathLike | None = None,
    *,
    pictures: PathLike | Iterable[PathLike],
    out: PathLike,
    float_layers: Iterable[int | range] | None = None,
    overwrite: bool = False,
    names: Names | None = None,
    letter_box: bool = False,
    threads: int | None = None,
    dialect: str = "auto",
    size: Size | None = None,
    force: bool = False,
    on_error: OnError | None = None,
    on_progress: OnProgress | None = None,
) -> dict[str, Any]:
    """Write a detector or a classifier in int8, and return the report that `darknet quantize -json` prints.

    pictures      a picture, folder, glob, list file or .data file, or a list of those; they need no labels
    out           the .gguf file to write
    float_layers  the layers to keep in float32, as indices or ranges; by default, chosen by their error
    overwrite     replace `out` even if it is not this network in int8
    letter_box    pad a detector's pictures, and record that in the file
    on_error      is called with the error for each unreadable picture; without it, that error is raised
    on_progress   is called with (stage, done, total) at the start of each stage and after each item

    A quarter of the pictures are held out, to compare the result with float32. `names` is as for `Detector`,
    and the rest are as for `load_network`. Paths keep the meaning that they have when the call begins, and
    the report's "file" is absolute.
    """
    checked_callback("on_error", on_error)
    checked_callback("on_progress", on_progress)
    cfg = pin_input(cfg)
    if weights is not None:
        weights = pin_input(weights)
    settings = QuantizationSettings(
        out=pin_path(out),
        float_layers=float_layers,
        overwrite=checked_switch("overwrite", overwrite),
        names=_pin_names(names),
        letter_box=checked_switch("letter_box", letter_box),
        threads=threads,
        dialect=dialect,
        size=size,
        force=force,
    )
    sources = [expand_home(source) for source in _checked_sources(pictures)]
    return run_quantization(
        cfg, weights, pin_pictures(_find_pictures(sources)), settings, on_error, on_progress
    )


@protecting_inputs()
def run_quantization(
    cfg: PathLike,
    weights: PathLike | None,
    pictures: Sequence[str],
    settings: QuantizationSettings,
    on_error: OnError | None,
    on_progress: OnProgress | None,
) -> dict[str, Any]:
    """Do the work of `quantize`. The paths are used as they are given, in messages and in the report too."""
    backend_starter(threads=settings.threads)  # This checks the number before any work is done.
    sources = _checked_sources(pictures)
    protect_inputs(cfg, weights, *sources)
    target = _checked_target(settings.out)

    model = open_model(cfg, weights, dialect=settings.dialect, size=settings.size, force=settings.force)
    if os.path.lexists(target) and not settings.overwrite and not is_int8_form_of(model, target):
        raise DarknetError(
            f"{settings.out} exists, and is not this network in int8; choose another name for the output, "
            "or add -overwrite"
        )
    if settings.letter_box:
        model = with_letterbox(model)
    quantizer = Quantizer(model, settings.threads)
    class_names = names_to_save(model, settings.names)
    candidates = quantizer.calibration.candidates
    float_indices = set() if settings.float_layers is None else _layer_indices(settings.float_layers, model)
    if all(layer.index in float_indices for layer in candidates):
        raise RequestError("-float_layers leaves no layer to quantize")

    def stage(name: str, items: Sequence[_Item]) -> Iterator[_Item]:
        return with_progress(items, len(items), name, on_progress)

    sample, held_out = _split_pictures(_find_pictures(sources))
    readable = _readable_pictures(stage("reading", [*sample, *held_out]), quantizer, on_error)
    sample = [picture for picture in sample if picture in readable]
    held_out = [picture for picture in held_out if picture in readable]
    if not sample:
        raise DarknetError("none of the pictures to calibrate on can be read")

    quantizer.calibrate(stage("calibrating", sample))
    losses = quantizer.layer_losses(stage("trying each layer", candidates))
    if settings.float_layers is None:
        float_indices = {layer.index for layer in layers_to_keep_in_float(model, losses)}
    int8_layers = {layer for layer in candidates if layer.index not in float_indices}
    int8_model = quantizer.calibration.int8_model(int8_layers)
    int8_model = quantizer.without_lossy_preactivation_ranges(
        int8_model, stage("trying each for ONNX", list(int8_model.preactivation_ranges))
    )
    save_gguf(target, int8_model, class_names)

    report: dict[str, Any] = {
        "file": os.fspath(settings.out),
        "bytes": {"float32": model.stored_bytes, "int8": target.stat().st_size},
        "calibration_pictures": len(sample),
        "error": quantizer.relative_error(int8_model, held_out),
        **quantizer.compare(target, stage("comparing", held_out)),
        "layers": [
            {"index": layer.index, "dtype": "int8" if layer in int8_layers else "float32", "loss": loss}
            for layer, loss in losses.items()
        ],
    }
    quantizer.warn_if_inaccurate(int8_model, held_out, report["error"], report["agreement"])
    return report


def _pin_names(names: Names | None) -> Names | None:
    """Return the absolute path of the names' own file, which a .data file may give as a relative one."""
    if not isinstance(names, str | os.PathLike):
        return names
    file = pin_input(names)
    if file.suffix.lower() != ".data":
        return file
    named = names_file_of(file)
    return None if named is None else Path(named).absolute()


def _checked_sources(pictures: Any) -> list[str]:
    if isinstance(pictures, str | bytes) or not isinstance(pictures, Iterable):
        pictures = [pictures]
    sources: list[Any] = list(pictures)
    if not sources:
        raise DarknetError("there are no pictures to calibrate on; give a folder with a few dozen")
    for source in sources:
        checked_path(source)
    return [os.fspath(source) for source in sources]


def _checked_target(out: PathLike) -> Path:
    """Find whatever would stop the file from being written now, and not after the work."""
    target = checked_path(out)
    if target.suffix.lower() != ".gguf":
        raise RequestError(f"an int8 model is a GGUF file; end -out {out} in .gguf")
    if os.path.isdir(target) or not os.path.isdir(target.parent):
        raise DarknetError(f"cannot write {out}: it must be a file's name, in a folder that exists")
    refuse_to_replace(out)
    import_extra("gguf", "gguf")
    return target


def _layer_indices(float_layers: object, model: Model) -> set[int]:
    expected = "float_layers must be a list of layer indices or ranges, such as [0, range(5, 9)]"
    if isinstance(float_layers, str | bytes) or not isinstance(float_layers, Iterable):
        raise DarknetError(f"{expected}, not {float_layers!r:.60}")
    indices: set[int] = set()
    last = len(model.layers) - 1
    for item in float_layers:
        span = item if isinstance(item, range) else [item]
        if not span:
            continue
        for end in (span[-1], span[0]):
            if not is_whole(end, 0):
                raise DarknetError(f"{expected}, but it holds {item!r:.60}")
            if end > last:
                raise RequestError(f"there is no layer {end}; this network has layers 0 to {last}")
        indices.update(map(int, span))
    return indices


def _find_pictures(sources: Sequence[str]) -> list[str]:
    """A .data file stands for its `train` pictures, or for its `valid` ones if it has no others."""
    paths = []
    for source in sources:
        if source.lower().endswith(".data"):
            paths += read_data(source).pictures("train", "valid")
        else:
            paths.append(source)
    pictures = gather_pictures(paths)
    if not pictures:
        raise DarknetError(f"there are no pictures in {', '.join(sources)}")
    protect_inputs(*pictures)
    return pictures


def _split_pictures(pictures: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the pictures to calibrate on and the pictures to hold out. Both are spread through the list."""
    if len(pictures) > _MOST_PICTURES:
        log.info("using %d of the %d pictures, since more would change little", _MOST_PICTURES, len(pictures))
        pictures = [pictures[at * len(pictures) // _MOST_PICTURES] for at in range(_MOST_PICTURES)]
    if len(pictures) < _ENOUGH_PICTURES:
        log.warning(
            "with only %d pictures the ranges may be too narrow; give a few dozen typical ones",
            len(pictures),
        )
    sample, held_out = [], []
    for number, picture in enumerate(pictures, 1):
        if number % _HOLD_OUT_ONE_IN == 0:
            held_out.append(picture)
        else:
            sample.append(picture)
    return sample, held_out


def _readable_pictures(pictures: Iterable[str], quantizer: Quantizer, on_error: OnError | None) -> set[str]:
    readable = set()
    for picture in pictures:
        try:
            quantizer.input_for(picture)
        except DarknetError as error:
            if on_error is None:
                raise
            on_error(error)
        else:
            readable.add(picture)
    return readable
