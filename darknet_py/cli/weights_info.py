from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from . import declare
from .arguments import Files
from .console import aligned, in_bytes, print_json

if TYPE_CHECKING:
    from ..analysis.inventory import Array, Inventory
    from ..layers.base import Layer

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
    report = _report(inventory, stats)
    if as_json:
        print_json(report)
    else:
        print("\n\n".join(_text(report, stats)), flush=True)
    if inventory.problem:
        raise DarknetError(inventory.problem)


def _report(inventory: "Inventory", stats: bool) -> dict[str, Any]:
    header = inventory.header
    return {
        "file": str(inventory.path),
        "size": inventory.size,
        "needed": inventory.needed,
        "problem": inventory.problem,
        "header": header
        and {"version": "{}.{}.{}".format(*header.version), "seen": header.seen, "size": header.size},
        "layers": [_layer_fields(*pair, inventory.size, stats) for pair in inventory.layers.items()],
    }


def _layer_fields(layer: "Layer", arrays: list["Array"], size: int, stats: bool) -> dict[str, Any]:
    start = min((array.start for array in arrays if array.start is not None), default=None)
    end = max((array.end for array in arrays if array.end is not None), default=None)
    return {
        "index": layer.index,
        "type": layer.type,
        "start": start,
        "end": end,
        "bytes_present": None if start is None or end is None else max(min(end, size) - start, 0),
        "arrays": [
            {"name": array.name, "offset": array.start, "count": array.count}
            | ({"tensor": array.tensor, "dtype": array.dtype} if array.tensor else {})
            | (array.statistics()._asdict() if stats else {})
            for array in arrays
        ],
    }


def _text(report: dict[str, Any], stats: bool) -> Iterator[str]:
    summary = [("file", report["file"]), ("size", in_bytes(report["size"]))]
    if report["needed"]:
        summary.append(("the cfg needs", in_bytes(report["needed"])))
    if header := report["header"]:
        summary.append(("header", "version {version}, {size} bytes".format(**header)))
        summary.append(("images seen", header["seen"]))
    yield aligned(summary, "<<")
    if report["layers"]:
        yield _table(report, stats)


def _table(report: dict[str, Any], stats: bool) -> str:
    layers = report["layers"]
    named = any("tensor" in array for layer in layers for array in layer["arrays"])
    placed = any(layer["start"] is not None for layer in layers)
    of_layer = ["index", "type", *["start", "end"] * placed]
    of_array = ["name", *["tensor", "dtype"] * named, *["offset"] * placed, "count", *_STATISTICS * stats]
    headings = [{"index": "layer", "name": "array"}.get(key, key) for key in of_layer + of_array]
    rows: list[list[str]] = [headings]
    for layer in layers:
        cells = [_cell(layer[key]) for key in of_layer]
        for array in layer["arrays"]:
            rows.append([*cells, *(_cell(array.get(key)) for key in of_array), _mark(report, array)])
            cells = [""] * len(cells)
    words = ("type", "array", "tensor", "dtype")
    return aligned(rows, "".join("<" if heading in words else ">" for heading in headings) + "<")


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _mark(report: dict[str, Any], array: dict[str, Any]) -> str:
    """Where a .weights file and its cfg part."""
    size, needed = report["size"], report["needed"]
    if needed in (None, size):
        return ""
    start, end = array["offset"], array["offset"] + 4 * array["count"]
    if start < size <= end:
        return f"<- the file ends here, at {size}"
    if end == needed < size:
        return f"<- {size - needed} surplus bytes follow, from {needed}"
    return "missing" * (start >= size)
