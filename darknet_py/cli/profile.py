import json
import re
from typing import TYPE_CHECKING, Any

import click

from ..formats.files import atomic_write, protect_inputs, refuse_to_replace
from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_model
from .console import aligned, log, print_json, progress

if TYPE_CHECKING:
    from ..analysis.profiling import Profile

Report = dict[str, Any]

_SAMPLE_CFG, _SAMPLE_PICTURE = "cfg/yolov3-tiny.cfg", "data/dog.jpg"
_PLAIN_PATH = "im2col+"  # before a gemm's name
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
    from ..analysis import profiling

    cfg, weights, rest = split_model(files or [_SAMPLE_CFG], needs_weights=False)
    refuse_surplus(rest[1:], "a profile is of one picture")
    picture = rest[0] if rest else _SAMPLE_PICTURE
    if trace:
        protect_inputs(cfg, weights, picture)
        refuse_to_replace(trace)

    profiles: dict[str, Profile] = {}
    for variant in _variants(compare, options, is_sample=not files):
        profiler = profiling.Profiler(cfg, weights, picture, thresh, **variant)
        if profiler.seeded and not profiles:
            log.info("no WEIGHTS: using seeded random ones, which take the same time but find nothing")
        with progress(total := profiler.warm_up(runs), "run") as count:
            for _ in range(total):
                profiler.run()
                count()
        profile = profiler.profile()
        plain = _PLAIN_PATH + (variant["gemm"] or "blas")
        profiles[plain if profile.backend == "reference" else profile.backend] = profile
        del profiler  # and its weights, before the next are loaded

    reports = [_report(name, profile) for name, profile in profiles.items()]
    if as_json:
        print_json(reports[0] | ({"compared": reports} if len(reports) > 1 else {}))
    else:
        print(_text(reports))
    if trace:
        with atomic_write(trace) as temporary:
            temporary.write_text(json.dumps(profiling.trace(profiles)))


def _variants(compare: str | None, options: Keywords, is_sample: bool) -> list[Keywords]:
    """The keywords of `load_network` for each column."""
    from .. import kernels
    from ..backends.gemms import resolve_gemm

    chosen = options["gemm"] or options["backend"] != "auto"
    if compare is None:
        if not is_sample or chosen or options["device"] or options["half"] or not kernels.available():
            return [options]
        compare = "blas,native"
    names = list(dict.fromkeys(name.strip() for name in compare.split(",") if name.strip()))
    if chosen or not names:
        raise click.UsageError("-compare takes the place of -gemm and -backend: -compare naive,blas,native")
    variants = []
    for name in names:
        variant = options if name == "torch" else options | {"device": None, "half": False}
        if name in ("native", "reference", "torch"):
            variants.append(variant | {"backend": name})
        else:
            resolve_gemm(gemm := name.removeprefix(_PLAIN_PATH), 1)  # so that a misspelling fails at once
            variants.append(variant | {"gemm": gemm})
    return variants


def _report(name: str, profile: "Profile") -> Report:
    total, forward = profile.root.seconds, profile.forward_seconds
    return {
        "name": name,
        "runs": profile.runs,
        "warmed_up": profile.warmed_up,
        "total_ms": 1e3 * total,
        "forward_ms": 1e3 * forward,
        "functions": [
            {
                "name": function.name,
                "calls": function.calls,
                "ms": 1e3 * function.seconds,
                "share": function.seconds / total,
                "forward_share": function.forward_seconds / forward,
            }
            for function in profile.functions()
        ],
        "layers": [
            {
                "index": layer.index,
                "type": layer.type,
                "ms": 1e3 * seconds,
                "gflops": layer.flops / seconds / 1e9 if seconds else 0.0,
            }
            for layer, seconds in profile.layer_seconds().items()
        ],
    }


def _text(reports: list[Report]) -> str:
    """Layers first, so that the functions are what stays on the screen."""
    names = [report["name"] for report in reports]
    tables = _titled(_layers_table(reports), names, 2), _titled(_functions_table(reports), names, 1)
    return "\n\n".join([*tables, "\n".join(_summary(report, reports[0]) for report in reports)])


def _titled(table: str, names: list[str], shared_columns: int) -> str:
    """Put each name above the first heading of its columns."""
    headings = list(re.finditer(r"\S+", table.partition("\n")[0]))[shared_columns:]
    title = ""
    for name, heading in zip(names, headings[:: len(headings) // len(names)], strict=True):
        title = f"{title:{heading.start() - 1}} {name}"
    return f"{title}\n{table}"


def _summary(report: Report, first: Report) -> str:
    runs = f"the median of {report['runs']} runs" if report["runs"] > 1 else "one run"
    runs += " after a warm-up" * report["warmed_up"]
    ratio = f"; forward pass {first['forward_ms'] / report['forward_ms']:.2f}x as fast as {first['name']}"
    return f"{report['name']}: one load, and {runs}{ratio * (report is not first)}"


def _layers_table(reports: list[Report]) -> str:
    columns = [{(row["index"], row["type"]): row for row in report["layers"]} for report in reports]
    rows: list[list[object]] = [["layer", "type", *["ms".rjust(7), "GFLOP/s"] * len(reports)]]
    for layer in sorted({layer for column in columns for layer in column}):
        rows.append([*layer])
        for row in (column.get(layer) for column in columns):
            rate = f"{row['gflops']:.1f}" if row and row["gflops"] else ""
            rows[-1] += [f"{row['ms']:.3f}" if row else "-", rate]
    return aligned(rows, "><" + ">>" * len(reports))


def _functions_table(reports: list[Report]) -> str:
    columns = [{row["name"]: row for row in report["functions"]} for report in reports]
    names = dict.fromkeys(name for column in columns for name in column)
    bar_width = max(_BAR_WIDTH // len(reports), 10)
    rows: list[list[object]] = [["function", *["calls", "ms", "share", "forward", ""] * len(reports)]]
    for name in sorted(names, key=lambda name: name == "other"):
        rows.append([name])
        for row in (column.get(name) for column in columns):
            rows[-1] += _function_cells(row, bar_width) if row else ["", "-", "", "", ""]
    for label, key in (("total", "total_ms"), ("forward pass", "forward_ms")):
        rows.append([label])
        for report in reports:
            rows[-1] += ["", f"{report[key]:.2f}", f"{report[key] / report['total_ms']:.1%}", "", ""]
    return aligned(rows, "<" + ">>>><" * len(reports))


def _function_cells(row: dict[str, Any], bar_width: int) -> list[object]:
    return [
        "" if row["name"] == "other" else row["calls"],
        f"{row['ms']:.2f}",
        f"{row['share']:.1%}",
        f"{row['forward_share']:.1%}" if row["forward_share"] else "",
        "#" * round(bar_width * row["share"]),
    ]
