"""Results as Markdown, and the marked regions of the docs that hold them."""

import platform
import re
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from darknet_py import kernels

from .accuracy import Accuracy
from .engines import ENGINES, LOW_PRECISION, OURS, PEERS, Files
from .measure import Contest, Result, Strain

Accuracies = dict[str, dict[str, Accuracy]]  # by model, then by engine


def size_of(model: Files) -> str:
    return f"{model.shape[2]}x{model.shape[1]}"


def threads_in_words(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def milliseconds(seconds: float) -> str:
    """Format a time in milliseconds, with fewer decimals as it grows."""
    if seconds < 0.01:
        return f"{1000 * seconds:.2f}"
    if seconds < 0.1:
        return f"{1000 * seconds:.1f}"
    return f"{1000 * seconds:.0f}"


def by_threads(contests: Sequence[Contest]) -> dict[int, list[Contest]]:
    """Group the contests by their number of threads, with the largest number first."""
    counts = sorted({contest.threads for contest in contests}, reverse=True)
    return {count: [contest for contest in contests if contest.threads == count] for count in counts}


def comparison_regions(contests: Sequence[Contest], rounds: int) -> dict[str, str]:
    groups = by_threads(contests)
    threads = max(groups)
    group = groups[threads]
    corner = f"ms, {threads_in_words(threads)}"
    return {
        "speed": _speeds(contests),
        "start": _by_engine(corner, group, "start_seconds", lambda r: f"{1000 * r.start_seconds:.0f}"),
        "memory": _memory(contests),
        "setting": _setting(contests, group, rounds),
    }


def precision_regions(contests: Sequence[Contest], accuracies: Accuracies) -> dict[str, str]:
    engines = [engine for engine in contests[0].results if engine in LOW_PRECISION]
    rows = (
        [ENGINES[engine].title, *("{:.1%}, {:.1%}".format(*each[engine]) for each in accuracies.values())]
        for engine in engines
    )
    accuracy = _table(["Agreement, error", *accuracies], rows)
    return {"precision speed": _speeds(contests), "precision memory": _memory(contests), "accuracy": accuracy}


def headline(contests: Sequence[Contest]) -> str:
    """Return the README's table, from the contests in int8 and bfloat16 that had the most threads."""
    groups = by_threads(contests)
    threads = max(groups)
    rows = []
    for contest in groups[threads]:
        times = {engine: f"{milliseconds(result.seconds)} ms" for engine, result in contest.results.items()}
        peer = contest.best_peer("seconds")
        rows.append(
            [
                f"{contest.model.name} {size_of(contest.model)}",
                times[OURS],
                times["darknet-int8"],
                f"{ENGINES[peer].title}, {times[peer]}",
                f"{contest.lead('seconds', 'darknet-int8'):.2f}x",
            ]
        )
    header = [
        f"Forward pass, {threads_in_words(threads)}",
        "darknet, float32",
        "darknet, int8",
        "Fastest other, in low precision",
        "Other / darknet, int8",
    ]
    return _table(header, rows)


def strain_table(strains: Sequence[Strain], threads: int) -> str:
    cells: dict[str, Callable[[Strain], str]] = {
        "Large input: pixels": lambda s: f"{s.pixels:.2f}x",
        "Large input: time": lambda s: f"{s.time:.2f}x",
        "Large input: peak memory": lambda s: f"{s.memory:.2f}x",
        "CPU time in an idle second": lambda s: f"{1000 * s.idle_seconds:.1f} ms",
        "Time with two processes on the same cores": lambda s: f"{s.sharing:.2f}x",
        "Time with the profiler's timing on": lambda s: f"{s.timing - 1:+.1%}",
    }
    rows = ([label, *map(cell, strains)] for label, cell in cells.items())
    return _table([threads_in_words(threads), *(strain.model.name for strain in strains)], rows)


def replace_region(page: Path, name: str, text: str) -> None:
    opening, closing = f"<!-- bench {name} -->\n", "<!-- /bench -->"
    before, opened, rest = page.read_text().partition(opening)
    _, closed, after = rest.partition(closing)
    if not (opened and closed):
        raise LookupError(f"{page} has no region marked {opening.strip()}")
    page.write_text(f"{before}{opening}\n{text}\n\n{closing}{after}")


def _speeds(contests: Sequence[Contest]) -> str:
    return "\n\n".join(
        _by_engine(f"ms, {threads_in_words(threads)}", group, "seconds", lambda r: milliseconds(r.seconds))
        for threads, group in by_threads(contests).items()
    )


def _memory(contests: Sequence[Contest]) -> str:
    threads, group = next(iter(by_threads(contests).items()))
    corner = f"MB, {threads_in_words(threads)}"
    return _by_engine(corner, group, "peak_bytes", lambda r: f"{r.peak_bytes / 1e6:.0f}")


def _by_engine(corner: str, group: Sequence[Contest], figure: str, cell: Callable[[Result], str]) -> str:
    engines = list(group[0].results)
    rows = [[ENGINES[engine].title, *(cell(each.results[engine]) for each in group)] for engine in engines]
    if "darknet-int8" in engines:
        compared = ["darknet-int8"]
    elif figure == "seconds":
        compared = [OURS, "darknet-avx2"]
    else:
        compared = [OURS]
    for engine in compared:
        if engine in engines and group[0].best_peer(figure):
            leads = (f"**{contest.lead(figure, engine):.2f}x**" for contest in group)
            rows.append([f"**Best other / {ENGINES[engine].title}**", *leads])
    return _table([corner, *(f"{contest.model.name} {size_of(contest.model)}" for contest in group)], rows)


def _setting(contests: Sequence[Contest], each_model: Sequence[Contest], rounds: int) -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = [ENGINES[engine] for engine in contests[0].results if engine in PEERS]
    seeded = [contest.model.name for contest in each_model if not contest.model.is_trained]
    error = max(result.error for contest in contests for result in contest.results.values())
    best = {isa.precision: isa.name for isa in kernels.host_target().isas[::-1]}
    facts = {
        "Processor": f"{named[1] if named else platform.machine()}; {', '.join(best.values())}",
        "Python": platform.python_version(),
        "Other engines": ", ".join(f"{peer.title} {version(peer.distribution)}" for peer in peers) or "none",
        "Rounds": str(rounds),
        "Seeded weights": ", ".join(seeded) or "none",
        "Largest error of any engine": f"{error:.0e}",
    }
    return _table(["This run", ""], facts.items(), align="-")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "-:") -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|-|" + f"{align}|" * (len(header) - 1), *rest])
