import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from ..errors import DarknetError, import_extra
from ..formats.files import protect_inputs, refuse_to_replace
from . import declare
from .arguments import Files, chosen_layers, split_model
from .console import aligned, in_bytes, print_json, progress
from .runner import Run, gathered_pictures

Item = TypeVar("Item")

_WORST_SHOWN = 5


def _layers_or_none(text: str) -> list[list[range]]:
    return [] if text.strip().lower() == "none" else [declare.layer_ranges(text)]


@declare.command("CFG WEIGHTS PICTURES...")
@declare.option("-out FILE", declare.PATH, "The .gguf file to write.", required=True)
@declare.option(
    "-float_layers N,A-B|none", _layers_or_none, "Keep just these in float32.  [default: measured]"
)
@declare.flag("-overwrite", "Replace FILE even if it is not this network in int8.")
@declare.names_option
@declare.letter_box_option
@declare.json_option
@declare.threads_option
@declare.dialect_option
@declare.size_option
@declare.force_option
def command(
    files: Files,
    out: str,
    float_layers: list[list[range]] | None,
    overwrite: bool,
    names: str | None,
    letter_box: bool | None,
    as_json: bool,
    threads: int | None,
    **options: Any,
) -> None:
    """Write a detector or a classifier in int8, and say what that gains and loses.

    PICTURES are files, folders, globs or lists: a few dozen like those that the model will see. They
    need no labels. A quarter are held aside, to compare the result with float32.

    Examples:
      darknet quantize cfg/yolov4-tiny.cfg yolov4-tiny.weights photos/ -out yolov4-tiny-int8.gguf
      darknet quantize model.cfg model.weights photos/ -out model.gguf -float_layers 0,29
    """
    from ..export.conversion import letterboxed, save_gguf, saved_names
    from ..importers.gguf import is_int8_form_of
    from ..importers.loading import open_model
    from ..quantization.quantizer import Quantizer, divided
    from ..quantization.sensitivity import layers_to_spare

    cfg, weights, inputs = split_model(files)
    if not inputs:
        raise click.UsageError("missing the PICTURES to calibrate on: give a folder with a few dozen")
    target = _checked_target(out, files)
    model = open_model(cfg, weights, **options)
    if os.path.lexists(target) and not overwrite and not is_int8_form_of(model, target):
        raise DarknetError(
            f"{out} exists, and is not this network in int8; choose another name for the output, "
            "or add -overwrite"
        )
    if letter_box:
        model = letterboxed(model)
    quantizer, labels = Quantizer(model, threads), saved_names(model, names)
    candidates = quantizer.calibration.candidates
    kept = chosen_layers(float_layers, len(model.layers)) if float_layers else []
    if all(layer.index in kept for layer in candidates):
        raise click.UsageError("-float_layers leaves no layer to quantize")

    with Run() as run:
        pictures = gathered_pictures(inputs)
        protect_inputs(*pictures)
        sample, held = divided(pictures)
        sample, held = (list(_readable(part, quantizer, run)) for part in (sample, held))
        if not sample:
            raise DarknetError("none of the pictures to calibrate on can be read")
        quantizer.calibrate(_counted(sample, "picture", "calibrating"))
        losses = quantizer.losses(_counted(candidates, "layer", "trying each layer"))
        if float_layers is None:
            kept = sorted(layer.index for layer in layers_to_spare(losses))
        narrow = quantizer.calibration.int8_model({layer for layer in candidates if layer.index not in kept})
        inner = _counted(list(narrow.preactivation_ranges), "layer", "trying each for ONNX")
        narrow = quantizer.with_tried_preactivations(narrow, inner)
        save_gguf(target, narrow, labels)
        report: dict[str, Any] = {
            "file": out,
            "bytes": {"float32": model.stored_bytes, "int8": target.stat().st_size},
            "calibration_pictures": len(sample),
            "error": quantizer.error(narrow, held),
            **quantizer.compare(target, _counted(held, "picture", "comparing")),
            "layers": [
                {"index": layer.index, "dtype": "float32" if layer.index in kept else "int8", "loss": loss}
                for layer, loss in losses.items()
            ],
        }
        print_json(report) if as_json else print(_text(report))
        quantizer.warn_if_spoiled(narrow, held, report["error"], report["agreement"])


def _checked_target(out: str, inputs: Files) -> Path:
    """Whatever would stop the file being written is better found before the work than after it."""
    if (target := Path(out)).suffix.lower() != ".gguf":
        raise click.UsageError(f"an int8 model is a GGUF file; end -out {out} in .gguf")
    if target.is_dir() or not target.parent.is_dir():
        raise DarknetError(f"cannot write {out}: it must be a file's name, in a folder that exists")
    protect_inputs(*inputs)
    refuse_to_replace(out)
    import_extra("gguf", "gguf")
    return target


def _readable(pictures: Sequence[str], quantizer: Any, run: Run) -> Iterator[str]:
    for picture in pictures:
        run.count += 1
        try:
            quantizer.input_for(picture)
        except DarknetError as error:
            run.fail(error)
        else:
            yield picture


def _counted(items: Sequence[Item], unit: str, stage: str) -> Iterator[Item]:
    with progress(len(items), unit, desc=stage) as advance:
        for item in items:
            yield item
            advance()


def _text(report: dict[str, Any]) -> str:
    sizes, times, layers = report["bytes"], report["milliseconds"], report["layers"]
    kept = [str(layer["index"]) for layer in layers if layer["dtype"] != "int8"]
    gain = times["float32"] / times["int8"]
    summary = [
        ("file", report["file"]),
        ("size", f"{in_bytes(sizes['int8'])}, {sizes['int8'] / sizes['float32']:.0%} of float32's"),
        ("speed", f"{times['int8']:.1f} ms a pass here, {gain:.2f} times as fast as float32"),
        ("error", f"{report['error']:.1%} of the scores"),
        ("agreement", _agreement(report["agreement"])),
        ("in int8", f"{len(layers) - len(kept)} of {len(layers)} layers"),
        ("in float32", ", ".join(kept) or "none"),
    ]
    worst = sorted(layers, key=lambda layer: -layer["loss"])[:_WORST_SHOWN]
    rows = [(layer["index"], f"{layer['loss'] ** 0.5:.2%}", layer["dtype"]) for layer in worst]
    return f"{aligned(summary, '<<')}\n\n{aligned([('layer', 'error if in int8', 'saved in'), *rows], '>><')}"


def _agreement(counts: dict[str, int]) -> str:
    if not counts["pictures"]:
        return "not measured, since too few pictures could be held aside and compared"
    if "added" in counts and not (counts["expected"] or counts["added"]):
        return f"not measured, since the model finds nothing in the {counts['pictures']} pictures held aside"
    if "added" in counts:
        found = "finds {same} of float32's {expected} detections and adds {added}, on {pictures} pictures"
    else:
        found = "gives float32's best class for {same} of {pictures} pictures"
    return f"{found.format(**counts)} held aside"
