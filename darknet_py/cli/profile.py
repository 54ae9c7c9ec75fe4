import re
from typing import Any

import click

from ..formats.files import protect_inputs, refuse_to_replace
from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_model
from .console import format_table, print_json, progress

Report = dict[str, Any]

_SAMPLE_CFG = "cfg/yolov3-tiny.cfg"
_SAMPLE_PICTURE = "data/dog.jpg"
_BAR_WIDTH = 30


@declare.command("[CFG [WEIGHTS [IMAGE]]]")
@declare.option("-runs N", click.IntRange(1, 10_000), "Report the median of N runs, after a warm-up.")
@declare.option("-compare A,B", str, "Gemms or backends to show side by side.")
@declare.option("-trace FILE", declare.PATH, "Write a timeline for ui.perfetto.dev.")
@declare.option("-thresh", declare.FRACTION, "Confidence to exceed.  [default: the dialect's]")
@declare.json_option
@declare.network_options
def command(
    files: Files,
    runs: int | None,
    compare: str | None,
    trace: str | None,
    thresh: float | None,
    as_json: bool,
    options: Keywords,
) -> None:
    """Show where the time goes in one whole detection, by function and by layer.

    Without WEIGHTS they are random. With no arguments at all, yolov3-tiny runs on the sample photo,
    through im2col and BLAS and then on the native backend.

    Examples:
      darknet profile
      darknet profile cfg/yolov3.cfg -gemm naive
      darknet profile cfg/yolov4-tiny.cfg yolov4-tiny.weights photo.jpg -runs 20 -trace trace.json
      darknet profile cfg/yolov3-tiny.cfg -compare naive,blas,native,my_module:my_gemm
    """
    from ..analysis.profiling import profile_variants, save_trace

    cfg, weights, rest = split_model(files or [_SAMPLE_CFG], needs_weights=False)
    refuse_surplus(rest[1:], "a profile is of one picture")
    picture = rest[0] if rest else _SAMPLE_PICTURE
    if trace:
        protect_inputs(cfg, weights, picture)
        refuse_to_replace(trace)

    profiles = profile_variants(
        cfg,
        weights,
        picture,
        _parse_variants(compare, options, is_sample=not files),
        runs=runs,
        thresh=thresh,
        progress=lambda total: progress(total, "run"),
    )
    reports = [{"name": name, **profile.report()} for name, profile in profiles.items()]
    if not as_json:
        print(_text(reports))
    elif len(reports) == 1:
        print_json(reports[0])
    else:
        print_json({**reports[0], "compared": reports})
    if trace:
        save_trace(trace, profiles)


def _parse_variants(compare: str | None, options: Keywords, is_sample: bool) -> list[Keywords]:
    """Return the keywords of `load_network` for each column."""
    from .. import kernels
    from ..analysis.profiling import GEMM_PREFIX
    from ..backends.gemms import resolve_gemm

    names_a_backend = options["gemm"] or options["backend"] != "auto"
    if compare is None:
        implies_torch = options["device"] or options["half"]
        if not is_sample or names_a_backend or implies_torch or not kernels.available():
            return [options]
        compare = "blas,native"
    names = list(dict.fromkeys(name.strip() for name in compare.split(",") if name.strip()))
    if names_a_backend or not names:
        raise click.UsageError("-compare takes the place of -gemm and -backend: -compare naive,blas,native")
    variants = []
    for name in names:
        variant = options if name == "torch" else options | {"device": None, "half": False}
        if name in ("native", "reference", "torch"):
            variants.append(variant | {"backend": name})
        else:
            gemm = name.removeprefix(GEMM_PREFIX)
            resolve_gemm(gemm, 1)  # A misspelt name fails here, before any variant has run.
            variants.append(variant | {"gemm": gemm})
    return variants


def _text(reports: list[Report]) -> str:
    """The layers come first, so that the table of functions stays on the screen."""
    names = [report["name"] for report in reports]
    layers = _add_titles(_layers_table(reports), names, shared_columns=2)
    functions = _add_titles(_functions_table(reports), names, shared_columns=1)
    summaries = "\n".join(_summary(report, reports[0]) for report in reports)
    return f"{layers}\n\n{functions}\n\n{summaries}"


def _add_titles(table: str, names: list[str], shared_columns: int) -> str:
    """Put each name above the first heading of its columns."""
    headings = list(re.finditer(r"\S+", table.partition("\n")[0]))[shared_columns:]
    title = ""
    for name, heading in zip(names, headings[:: len(headings) // len(names)], strict=True):
        title = f"{title:{heading.start() - 1}} {name}"
    return f"{title}\n{table}"


def _summary(report: Report, first: Report) -> str:
    runs = f"the median of {report['runs']} runs" if report["runs"] > 1 else "one run"
    summary = f"{report['name']}: one load, and {runs}"
    if report["warmed_up"]:
        summary += " after a warm-up"
    if report is not first:
        speedup = first["forward_ms"] / report["forward_ms"]
        summary += f"; forward pass {speedup:.2f}x as fast as {first['name']}"
    return summary


def _layers_table(reports: list[Report]) -> str:
    columns = [{(row["index"], row["type"]): row for row in report["layers"]} for report in reports]
    rows: list[list[object]] = [["layer", "type", *["ms".rjust(7), "GFLOP/s"] * len(reports)]]
    for layer in sorted({layer for column in columns for layer in column}):
        cells = [*layer]
        for column in columns:
            cells += _layer_cells(column[layer]) if layer in column else ["-", ""]
        rows.append(cells)
    return format_table(rows, "><" + ">>" * len(reports))


def _layer_cells(row: dict[str, Any]) -> list[object]:
    return [f"{row['ms']:.3f}", f"{row['gflops']:.1f}" if row["gflops"] else ""]


def _functions_table(reports: list[Report]) -> str:
    columns = [{row["name"]: row for row in report["functions"]} for report in reports]
    names = dict.fromkeys(name for column in columns for name in column)
    bar_width = max(_BAR_WIDTH // len(reports), 10)
    rows: list[list[object]] = [["function", *["calls", "ms", "share", "forward", ""] * len(reports)]]
    for name in sorted(names, key=lambda name: name == "other"):
        cells = [name]
        for column in columns:
            cells += _function_cells(column[name], bar_width) if name in column else ["", "-", "", "", ""]
        rows.append(cells)
    for label, key in (("total", "total_ms"), ("forward pass", "forward_ms")):
        cells = [label]
        for report in reports:
            cells += ["", f"{report[key]:.2f}", f"{report[key] / report['total_ms']:.1%}", "", ""]
        rows.append(cells)
    return format_table(rows, "<" + ">>>><" * len(reports))


def _function_cells(row: dict[str, Any], bar_width: int) -> list[object]:
    return [
        "" if row["name"] == "other" else row["calls"],
        f"{row['ms']:.2f}",
        f"{row['share']:.1%}",
        f"{row['forward_share']:.1%}" if row["forward_share"] else "",
        "#" * round(bar_width * row["share"]),
    ]
