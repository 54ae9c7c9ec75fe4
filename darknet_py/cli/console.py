"""What commands share of the terminal: the log, the progress bar, the prompt, the network's table."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats.lists import resolve, unquoted

if TYPE_CHECKING:
    from ..network import Network

log = logging.getLogger("darknet_py")

PROMPT = "Enter Image Path: "


class _Labelled(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return label + record.getMessage()


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Labelled())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)


@contextmanager
def progress(total: int | None, unit: str = "picture", shown: bool = True) -> Iterator[Callable[[], object]]:
    """A bar on standard error, if that is a terminal. Yields the function that counts one item."""
    if not (shown and sys.stderr.isatty()):
        yield lambda: None
        return
    from tqdm.contrib.logging import tqdm_logging_redirect

    with tqdm_logging_redirect(total=total, unit=unit, dynamic_ncols=True, loggers=[log]) as bar:
        yield bar.update


def echo(text: str) -> None:
    """Print a result without tearing a progress bar on the same terminal."""
    if "tqdm" in sys.modules and sys.stdout.isatty():
        sys.modules["tqdm"].tqdm.write(text)
    else:
        print(text, flush=True)


def report(network: "Network") -> None:
    """Tell standard error what C Darknet does on loading: the layer table and the weights file."""
    from ..network import model_of

    model = model_of(network)
    lines = list(model.table())
    if model.weights_path is not None:
        count = f" Loaded {len(network.layers)} layers from weights-file " * (network.dialect == "alexeyab")
        lines.append(f"Loading weights from {model.weights_path}...Done!{count}")
    click.echo("\n".join(lines), err=True)


def load_and_report(cfg: str, weights: str | None, **options: Any) -> "Network":
    from ..network import load_network

    network = load_network(cfg, weights, **options)
    report(network)
    return network


def stdin_paths(prompt: bool = True) -> Iterator[str]:
    """The paths on standard input, each asked for with Darknet's prompt and read only when wanted."""
    while sys.stdin is not None:
        if prompt:
            print(PROMPT, end="", flush=True)
        if not (line := sys.stdin.buffer.readline(1 << 16)):
            if prompt and sys.stdin.isatty():
                print()
            return
        if path := unquoted(os.fsdecode(line).lstrip("\ufeff").strip()):
            yield resolve(path) if "\\" in path else path


def for_each_picture(given: list[str], handle: Callable[[str], object]) -> None:
    """Handle the given paths, or else those typed at the prompt.

    A path that fails is reported and skipped, and makes the exit status 1.
    """
    failed = False
    for path in given or stdin_paths():
        try:
            handle(path)
        except DarknetError as error:
            log.error("%s", error)
            failed = True
    if failed:
        raise click.exceptions.Exit(1)
