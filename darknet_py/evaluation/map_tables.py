"""The tables of `detector map -report`. All count as the curves do, by falling confidence."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .average_precision import Matches, rates
from .markup import Markup, tag
from .mistakes import NOTHING, Mistakes

Report = dict[str, Any]  # as `evaluate` gives it

DASH = "—"  # in place of a figure that does not exist

_MOST_IN_MATRIX = 200  # classes; a browser is slow with more cells than these make


def recounted(report: Report, matches: Matches) -> Report:
    """The report, with the curves' counts in place of the C program's."""
    tp, fp = (counts[:, 0].tolist() for counts in matches.positives([matches.thresh]))
    classes = [
        row | rates(tp[row["class_id"]], fp[row["class_id"]], row["truths"]) for row in report["classes"]
    ]
    return report | rates(sum(tp), sum(fp), report["truths"]) | {"classes": classes}


def best_threshold(row: Report) -> tuple[str, str]:
    """With its F1. Where nothing is found at any threshold, none is the best."""
    if not row["best_f1"]:
        return DASH, DASH
    return f"{row['best_thresh']:.2f}", f"{row['best_f1']:.3f}"


def class_table(report: Report) -> Markup:
    def cells(row: Report) -> list[Markup]:
        figures = [
            *(row["truths"], f"{row['ap']:.1%}", f"{row['ap_50_95']:.1%}", row["tp"], row["fp"], row["fn"]),
            f"{row['precision']:.2f}" if row["tp"] or row["fp"] else DASH,
            f"{row['recall']:.2f}" if row["truths"] else DASH,
            f"{row['f1']:.3f}" if row["truths"] or row["fp"] else DASH,
            *best_threshold(row),
        ]
        return [tag("td", figure) for figure in figures]

    headings = ["Class", "Objects", f"AP@{report['iou_thresh']:g}", "AP@.5:.95", "Found", "False", "Missed"]
    headings += ["Precision", "Recall", "F1", "Best threshold", "F1 there"]
    total = report | {"name": "(all)", "ap": report["map"], "ap_50_95": report["map_50_95"]}
    rows = [(row["name"], cells(row)) for row in [*report["classes"], total]]
    return _table("classes", headings, rows)


def pair_table(report: Report, mistakes: Mistakes) -> Markup:
    names = _names(report)
    rows = [
        (names[true], [tag("td", names[found]), tag("td", count)])
        for true, found, count in mistakes.confused_pairs()
    ]
    if not rows:
        return tag("p", "No object was found as another class.")
    return _table("pairs", ["Labelled", "Found as", "Objects"], rows)


def matrix(report: Report, mistakes: Mistakes) -> list[Markup]:
    """Of the classes that are labelled or found. A cell is the darker, the more of its row it holds."""
    names, confusion = _names(report), mistakes.confusion
    totals: Counter[int] = Counter()
    for (true, _), count in confusion.items():
        totals[true] += count
    present = [row for row in report["classes"] if row["truths"] or row["fp"]]
    worst = sorted(present, key=lambda row: -row["fp"] - row["fn"])[:_MOST_IN_MATRIX]
    shown = [*sorted(row["class_id"] for row in worst), NOTHING]

    def cell(true: int, found: int) -> Markup:
        if not (count := confusion[true, found]):
            return tag("td")
        colour = "10 138 60" if true == found else "224 27 36"
        shade = f"--shade: rgb({colour} / {0.1 + 0.5 * count / totals[true]:.2f})"
        return tag("td", count, style=shade, title=f"{names[true]} found as {names[found]}")

    rows = [(names[true], [cell(true, found) for found in shown]) for true in shown]
    parts = [_table("matrix", ["", *map(names.__getitem__, shown)], rows)]
    if len(worst) < len(present):
        parts.append(
            tag("p", f"These are the classes with the most mistakes: {len(worst)} of {len(present)}.")
        )
    return parts


def _names(report: Report) -> dict[int, str]:
    return {row["class_id"]: row["name"] for row in report["classes"]} | {NOTHING: "(nothing)"}


def _table(name: str, headings: Sequence[str], rows: Sequence[tuple[str, list[Markup]]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", tag("th", heading), cells) for heading, cells in rows))
    return tag("div", tag("table", head, body, id=name), class_="scrolling", tabindex=0)
