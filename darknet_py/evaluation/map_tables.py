"""The tables of `detector map -report`. They match detections as the curves do, by falling confidence."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from .average_precision import Matches, rates
from .markup import tag
from .mistakes import NOTHING, Mistakes
from .scoring import Report

DASH = "—"  # in place of a figure that does not exist

_MOST_IN_MATRIX = 200  # A browser is slow with a matrix of more classes than this.


def with_curve_counts(report: Report, matches: Matches) -> Report:
    """Return the report with the curves' counts in place of the C program's."""
    tp, fp = (counts[:, 0].tolist() for counts in matches.positives([matches.thresh]))
    classes = [
        row | rates(tp[row["class_id"]], fp[row["class_id"]], row["truths"]) for row in report["classes"]
    ]
    return report | rates(sum(tp), sum(fp), report["truths"]) | {"classes": classes}


def format_best_threshold(row: Report) -> tuple[str, str]:
    """Format the best threshold and its F1. If nothing is found at any threshold, there is no best."""
    if not row["best_f1"]:
        return DASH, DASH
    return f"{row['best_thresh']:.2f}", f"{row['best_f1']:.3f}"


def class_table(report: Report) -> Element:
    def cells(row: Report) -> list[Element]:
        figures = [
            row["truths"],
            f"{row['ap']:.1%}",
            f"{row['ap_50_95']:.1%}",
            row["tp"],
            row["fp"],
            row["fn"],
            f"{row['precision']:.2f}" if row["tp"] or row["fp"] else DASH,
            f"{row['recall']:.2f}" if row["truths"] else DASH,
            f"{row['f1']:.3f}" if row["truths"] or row["fp"] else DASH,
            *format_best_threshold(row),
        ]
        return [tag("td", figure) for figure in figures]

    headings = ["Class", "Objects", f"AP@{report['iou_thresh']:g}", "AP@.5:.95", "Found", "False", "Missed"]
    headings += ["Precision", "Recall", "F1", "Best threshold", "F1 there"]
    total = report | {"name": "(all)", "ap": report["map"], "ap_50_95": report["map_50_95"]}
    rows = [(row["name"], cells(row)) for row in [*report["classes"], total]]
    return _table("classes", headings, rows)


def pair_table(report: Report, mistakes: Mistakes) -> Element:
    names = _names(report)
    rows = [
        (names[true], [tag("td", names[found]), tag("td", count)])
        for true, found, count in mistakes.confused_pairs()
    ]
    if not rows:
        return tag("p", "No object was found as another class.")
    return _table("pairs", ["Labelled", "Found as", "Objects"], rows)


def confusion_matrix(report: Report, mistakes: Mistakes) -> list[Element]:
    """Build the matrix of the classes that are labelled or found. A cell's shade is its share of its row."""
    names = _names(report)
    confusion = mistakes.confusion
    totals: Counter[int] = Counter()
    for (true, _), count in confusion.items():
        totals[true] += count
    present = [row for row in report["classes"] if row["truths"] or row["fp"]]
    worst = sorted(present, key=lambda row: -row["fp"] - row["fn"])[:_MOST_IN_MATRIX]
    shown = [*sorted(row["class_id"] for row in worst), NOTHING]

    def cell(true: int, found: int) -> Element:
        count = confusion[true, found]
        if not count:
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


def _table(name: str, headings: Sequence[str], rows: Sequence[tuple[str, list[Element]]]) -> Element:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", tag("th", heading), cells) for heading, cells in rows))
    return tag("div", tag("table", head, body, id=name), class_="scrolling", tabindex=0)
