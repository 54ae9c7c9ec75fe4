from collections.abc import Iterator
from typing import Any

import click

from ..errors import DarknetError
from . import declare
from .arguments import Files
from .console import format_bytes, format_table, print_json

_STATISTICS = ("min", "max", "mean", "zeros", "nan", "inf")


@declare.command("[CFG] WEIGHTS")
@declare.flag("-stats", "Read each array for its range, mean, zeros and NaN.")
@declare.json_option
@declare.size_option
@declare.dialect_option
def command(files: Files, stats: bool, as_json: bool, **options: Any) -> None:
    """Show a weights file's header and, given its cfg, where each array lies.

    If the file does not fit the cfg, the table marks where they part, and the exit status is 1.

    Examples:
      darknet weights-info cfg/yolov3-tiny.cfg yolov3-tiny.weights -stats
      darknet weights-info yolov3-tiny.weights
      darknet weights-info model.gguf -json
    """
    from ..analysis.inventory import take_inventory

    if not 1 <= len(files) <= 2:
        raise click.UsageError("give CFG and WEIGHTS, or the weights file alone")
    if len(files) == 1 and files[0].lower().endswith(".cfg"):
        raise click.UsageError(f"missing the WEIGHTS file after {files[0]}")
    inventory = take_inventory(*files, **options)
    if stats and not inventory.layers and len(files) == 1:
        raise click.UsageError("-stats needs the cfg, before the weights")
    report = inventory.report(with_statistics=stats)
    if as_json:
        print_json(report)
    else:
        print("\n\n".join(_paragraphs(report, stats)), flush=True)
    if inventory.problem:
        raise DarknetError(inventory.problem)


def _paragraphs(report: dict[str, Any], stats: bool) -> Iterator[str]:
    summary = [("file", report["file"]), ("size", format_bytes(report["size"]))]
    if report["needed"]:
        summary.append(("the cfg needs", format_bytes(report["needed"])))
    header = report["header"]
    if header:
        summary.append(("header", "version {version}, {size} bytes".format(**header)))
        summary.append(("images seen", header["seen"]))
    yield format_table(summary, "<<")
    if report["layers"]:
        yield _table(report, stats)


def _table(report: dict[str, Any], stats: bool) -> str:
    layers = report["layers"]
    has_tensor_names = any("tensor" in array for layer in layers for array in layer["arrays"])
    has_offsets = any(layer["start"] is not None for layer in layers)
    layer_keys = ["index", "type"]
    array_keys = ["name"]
    if has_tensor_names:
        array_keys += ["tensor", "dtype"]
    if has_offsets:
        layer_keys += ["start", "end"]
        array_keys.append("offset")
    array_keys.append("count")
    if stats:
        array_keys += _STATISTICS

    headings = [{"index": "layer", "name": "array"}.get(key, key) for key in layer_keys + array_keys]
    rows: list[list[str]] = [headings]
    for layer in layers:
        cells = [_cell(layer[key]) for key in layer_keys]
        for array in layer["arrays"]:
            rows.append(
                [*cells, *(_cell(array.get(key)) for key in array_keys), _mismatch_note(report, array)]
            )
            cells = [""] * len(cells)
    left_aligned = ("type", "array", "tensor", "dtype")
    return format_table(rows, "".join("<" if heading in left_aligned else ">" for heading in headings) + "<")


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _mismatch_note(report: dict[str, Any], array: dict[str, Any]) -> str:
    """Mark the array at which a .weights file stops matching its cfg, and the arrays that the file lacks."""
    size = report["size"]
    needed = report["needed"]
    if needed in (None, size):
        return ""
    start = array["offset"]
    end = start + 4 * array["count"]  # float32 values
    if start < size <= end:
        return f"<- the file ends here, at {size}"
    if end == needed < size:
        return f"<- {size - needed} surplus bytes follow, from {needed}"
    return "missing" if start >= size else ""
