from typing import Any

import click

from . import declare
from .arguments import Files, split_model
from .console import format_bytes, format_table, print_json
from .runner import CommandRun
from .stage_bars import StageBars

_WORST_SHOWN = 5


def _layers_or_none(text: str) -> list[range]:
    if text.strip().lower() == "none":
        return []
    if text.strip().lower() == "all":
        raise click.UsageError("-float_layers leaves no layer to quantize")
    return declare.layer_ranges(text)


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
def command(files: Files, letter_box: bool | None, as_json: bool, **options: Any) -> None:
    """Write a detector or a classifier in int8, and say what that gains and loses.

    PICTURES are files, folders, globs, lists or a .data file: a few dozen like those that the model will
    see. They need no labels. A quarter are held aside, to compare the result with float32.

    Examples:
      darknet quantize cfg/yolov4-tiny.cfg yolov4-tiny.weights photos/ -out yolov4-tiny-int8.gguf
      darknet quantize model.cfg model.weights photos/ -out model.gguf -float_layers 0,29
    """
    from ..export.conversion import RequestError
    from ..quantization.workflow import QuantizationSettings, run_quantization

    cfg, weights, pictures = split_model(files)
    if not pictures:
        raise click.UsageError("missing the PICTURES to calibrate on: give a folder with a few dozen")
    settings = QuantizationSettings(letter_box=bool(letter_box), **options)
    with CommandRun() as run:
        bars = run.enter_context(StageBars(run))
        try:
            report = run_quantization(cfg, weights, pictures, settings, run.fail, bars.update)
        except RequestError as error:
            raise click.UsageError(str(error)) from None
        if as_json:
            print_json(report)
        else:
            print(_text(report))


def _text(report: dict[str, Any]) -> str:
    sizes = report["bytes"]
    times = report["milliseconds"]
    layers = report["layers"]
    float_layers = [str(layer["index"]) for layer in layers if layer["dtype"] != "int8"]
    gain = times["float32"] / times["int8"]
    summary = [
        ("file", report["file"]),
        ("size", f"{format_bytes(sizes['int8'])}, {sizes['int8'] / sizes['float32']:.0%} of float32's"),
        ("speed", f"{times['int8']:.1f} ms a pass here, {gain:.2f} times as fast as float32"),
        ("error", f"{report['error']:.1%} of the scores"),
        ("agreement", _agreement(report["agreement"])),
        ("in int8", f"{len(layers) - len(float_layers)} of {len(layers)} layers"),
        ("in float32", ", ".join(float_layers) or "none"),
    ]
    worst = sorted(layers, key=lambda layer: -layer["loss"])[:_WORST_SHOWN]
    rows = [(layer["index"], f"{layer['loss'] ** 0.5:.2%}", layer["dtype"]) for layer in worst]
    table = format_table([("layer", "error if in int8", "saved in"), *rows], ">><")
    return f"{format_table(summary, '<<')}\n\n{table}"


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
