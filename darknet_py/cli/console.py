"""What commands print: the log, the progress bar, and reports as tables or JSON."""

import json
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import click

from ..addresses import without_passwords

if TYPE_CHECKING:
    from ..network import Network

log = logging.getLogger("darknet_py")


class _LevelFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return label + without_passwords(record.getMessage())


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LevelFormatter())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)


@contextmanager
def progress(
    total: int | None, unit: str, shown: bool = True, **style: Any
) -> Iterator[Callable[..., object]]:
    """A bar on standard error, if that is a terminal. Yields the function that counts one item, or more."""
    if not (shown and sys.stderr.isatty()):
        yield lambda items=1, note="": None
        return
    from tqdm.contrib.logging import tqdm_logging_redirect

    with tqdm_logging_redirect(total=total, unit=unit, dynamic_ncols=True, loggers=[log], **style) as bar:

        def advance(items: int = 1, note: str = "") -> None:
            bar.set_postfix_str(note, refresh=False)
            bar.update(items)

        yield advance


def echo(text: str) -> None:
    """Print a result without tearing a progress bar on the same terminal."""
    if "tqdm" in sys.modules and sys.stdout.isatty():
        sys.modules["tqdm"].tqdm.write(text)
    else:
        print(text, flush=True)


def path_or_stdout(name: str) -> str | TextIO:
    return sys.stdout if name == "-" else name


def load_and_report(cfg: str, weights: str | None, **options: Any) -> "Network":
    """Load a network, and tell standard error what C Darknet does: the layer table and the weights file."""
    from ..network import load_network

    network = load_network(cfg, weights, **options)
    lines = network.layer_table()
    if network.weights_path is not None:
        lines.append(f"Loading weights from {network.weights_path}...Done!")
        if network.dialect == "alexeyab":
            lines[-1] += f" Loaded {len(network.layers)} layers from weights-file "
    click.echo("\n".join(lines), err=True)
    return network


def shell_line(command: str, *arguments: object) -> str:
    """A line that can be pasted into this system's shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return f"darknet {command} {join(list(map(str, arguments)))}"


def print_json(report: object) -> None:
    print(json.dumps(report, indent=1, allow_nan=False))


def format_table(rows: Iterable[Sequence[object]], sides: str) -> str:
    """Format a table. `sides` has a < or > to align each column. A row may leave out its last cells."""
    cells = [[*map(str, row), *[""] * (len(sides) - len(row))] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def format_bytes(count: int) -> str:
    """The exact count, which can be compared with a file's, and a rounded one to read."""
    if count < 1 << 20:
        return f"{count} bytes"
    return f"{count} bytes ({count / 2**20:.1f} MiB)"
