"""The times as an SVG: a row of panels for each model, and a column for each number of threads."""

from collections.abc import Iterator, Sequence
from html import escape

from .engines import ENGINES, OURS, PEERS
from .measure import Contest
from .tables import by_threads, milliseconds, size_of, threads_in_words

# In pixels
_MARGIN, _TITLE, _HEADING, _ROW, _GAP = 20, 34, 22, 17, 16
_LABELS, _LONGEST_BAR, _PANEL = 100, 250, 420


def draw(contests: Sequence[Contest]) -> str:
    columns = list(by_threads(contests).values())
    panel_height = _HEADING + _ROW * len(contests[0].results) + _GAP
    width, height = _MARGIN + _PANEL * len(columns), _MARGIN + _TITLE + panel_height * len(columns[0])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        _text(_MARGIN, _MARGIN + 12, "Milliseconds for a float32 pass; shorter is faster", 'font-size="15"'),
    ]
    for across, column in enumerate(columns):
        for down, contest in enumerate(column):
            parts += _panel(contest, _MARGIN + across * _PANEL, _MARGIN + _TITLE + down * panel_height)
    return "\n".join([*parts, "</svg>\n"])


def _panel(contest: Contest, left: int, top: int) -> Iterator[str]:
    """Its bars start at zero, on a scale of its own."""
    heading = f"{contest.model.name} {size_of(contest.model)}, {threads_in_words(contest.threads)}"
    yield _text(left, top + 12, heading, 'font-weight="bold"')
    slowest = max(result.seconds for result in contest.results.values())
    for row, (engine, result) in enumerate(contest.results.items()):
        x, y = left + _LABELS, top + _HEADING + row * _ROW
        length = round(_LONGEST_BAR * result.seconds / slowest)
        colour = "#0b62c4" if engine == OURS else "#b4bcc6" if engine in PEERS else "#7db3ee"
        yield _text(x - 6, y + 11, ENGINES[engine].title, 'text-anchor="end"')
        yield f'<rect x="{x}" y="{y}" width="{length}" height="{_ROW - 4}" fill="{colour}"/>'
        yield _text(x + length + 6, y + 11, milliseconds(result.seconds))


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}'.rstrip() + f">{escape(words)}</text>"
