import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from . import declare
from .arguments import Files, refuse_surplus, split_model
from .console import format_bytes, format_table, print_json

if TYPE_CHECKING:
    from ..layers.base import Layer
    from ..layers.model import Model


@declare.command("CFG [WEIGHTS]")
@declare.flag("-gemm_shapes", "Add each matrix product's M, N and K, and its workspace.")
@declare.flag("-plan", "Add the algorithm and fusions that the native backend picks.")
@declare.option("-threads N", click.IntRange(1, 256), "The threads to plan for.")
@declare.precision_option
@declare.json_option
@declare.size_option
@declare.dialect_option
def command(
    files: Files,
    gemm_shapes: bool,
    plan: bool,
    threads: int | None,
    precision: str,
    as_json: bool,
    **options: Any,
) -> None:
    """List a network's layers as Darknet does, then its costs. A .weights file only chooses the dialect.

    Examples:
      darknet layers cfg/yolov3-tiny.cfg -gemm_shapes
      darknet layers cfg/yolov4.cfg -size 320x320 -plan
      darknet layers model.gguf -json
    """
    from ..analysis.costs import totals
    from ..importers.loading import describe_model, log_dialect

    cfg, weights, rest = split_model(files, needs_weights=False)
    refuse_surplus(rest)
    model, _ = describe_model(cfg, weights, **options)
    log_dialect(model)
    steps = None
    if plan:
        from ..backends.planning import describe_plan

        steps = describe_plan(model, threads, precision)
    if as_json:
        layers = [_fields(layer, steps) for layer in model.layers]
        print_json({"dialect": model.dialect.name, "layers": layers, "totals": totals(model)})
    else:
        print("\n".join(_table(model, gemm_shapes, steps)), _totals_text(model, totals(model)), sep="\n\n")


def _fields(layer: "Layer", steps: dict[int, str] | None) -> dict[str, Any]:
    return {
        "index": layer.index,
        "type": layer.type,
        "sources": layer.sources,
        "input_shape": layer.input_shape,
        "output_shape": layer.output_shape,
        **_settings(layer),
        "dtype": "int8" if layer.is_int8 else "float32",
        "bflops": layer.flops / 1e9,
        "parameters": layer.parameter_count,
        "gemm_shapes": [shape._asdict() for shape in layer.gemm_shapes],
        "workspace_bytes": layer.workspace_bytes,
        **({} if steps is None else {"plan": steps.get(layer.index)}),
    }


def _settings(layer: "Layer") -> dict[str, Any]:
    """None where the layer has no such thing. A stride is [down, across]."""
    window = getattr(layer, "window", None)
    return {
        "size": window and window.size,
        "stride": window and window.strides,
        "groups": getattr(layer, "groups", None),
        "activation": getattr(layer, "activation", None),
    }


def _totals_text(model: "Model", totals: dict[str, Any]) -> str:
    file_size = format_bytes(totals["weights_bytes"])
    if totals["file_bytes"]:
        file_size = f"{format_bytes(totals['file_bytes'])}; {totals['weights_bytes']} as float32 .weights"
    elif not model.header:
        file_size += f"; {totals['weights_bytes'] - 4} with the older 16-byte header"
    as_floats = ", in float32" if model.int8_layers else ""
    rows = [
        ("BFLOPs", f"{totals['bflops']:.3f} in matrix products"),
        ("parameters", totals["parameters"]),
        ("weights file", file_size),
        ("workspace", format_bytes(totals["workspace_bytes"]) + as_floats),
        ("peak activations", format_bytes(totals["peak_activation_bytes"]) + as_floats),
    ]
    return format_table(rows, "<<")


def _table(model: "Model", gemm_shapes: bool, steps: dict[int, str] | None) -> Iterator[str]:
    """Darknet's table, with any further columns to its right."""
    lines = iter(model.table())
    if not gemm_shapes and steps is None:
        yield from lines
        return
    headings = ["M", "N", "K", "times", "workspace"] if gemm_shapes else []
    plan_heading = [] if steps is None else ["plan"]
    rows: list[list[object]] = [[next(lines), *headings, *plan_heading]]
    for layer in model.layers:
        own = [line.expandtabs().rstrip() for line in itertools.islice(lines, len(list(layer.rows())))]
        more = _gemm_cells(layer) if gemm_shapes else [[]]
        if steps is not None:
            more[0].append(steps.get(layer.index, ""))
        rows += [[line or "", *(cells or [])] for line, cells in itertools.zip_longest(own, more)]
    yield format_table(rows, "<" + ">" * len(headings) + "<" * len(plan_heading))
    yield from lines


def _gemm_cells(layer: "Layer") -> list[list[object]]:
    """A row for each distinct product. Only recurrent layers have several."""
    times: dict[tuple[int, ...], int] = {}
    for m, n, k, count in layer.gemm_shapes:
        times[m, n, k] = times.get((m, n, k), 0) + count
    cells: list[list[object]] = [[*shape, count] for shape, count in times.items()] or [["", "", "", ""]]
    cells[0].append(layer.workspace_bytes if times else "")
    return cells
