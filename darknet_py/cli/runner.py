"""The one loop of every command over many inputs: a progress bar, a report of each failure, a status."""

import io
import os
import select
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..errors import DarknetError, DiskFullError
from ..formats.files import protect_inputs
from ..formats.lists import LABEL_NAMES, expand, is_picture_name, label_path, listed_paths
from .arguments import Files, refuse_surplus, split_data
from .console import log, progress
from .signals import uninterrupted

if TYPE_CHECKING:
    from ..tasks.pipeline import PictureTask
    from ..tasks.results import PictureResult
    from ..tasks.sources import Item, Sources

Result = TypeVar("Result", bound="PictureResult")
Closeable = TypeVar("Closeable", bound=Any)
Outcomes = Generator[Result | DarknetError, None, None]
# Given the sources, and a function that says whether the next can be had without waiting.
Workers = Callable[["Sources", Callable[[], bool]], Outcomes[Result]]


class Run(ExitStack):
    """Whatever is entered into it is closed at its end. Then the exit status is 1 if anything failed."""

    def __init__(self) -> None:
        super().__init__()
        self.count = self._failures = self._failed_videos = 0
        self.after_each: Callable[[], object] = lambda: None  # whether it failed or not
        self.on_result: Callable[[Any], object] = lambda result: None
        self.push(self._finish)

    def __exit__(self, *raised: Any) -> Any:
        with uninterrupted():
            return super().__exit__(*raised)

    def closing(self, thing: Closeable) -> Closeable:
        self.callback(thing.close)
        return thing

    def each(
        self, outcomes: Outcomes[Result], total: int | None, unit: str = "picture", bar: bool = True
    ) -> Iterator[Result]:
        """The results. Meanwhile `count` says how many inputs there have been, with those that failed."""
        from ..tasks.sources import VideoError

        def counted() -> Generator[Result, None, None]:
            with closing(outcomes), progress(total, unit, bar) as advance:
                for outcome in outcomes:
                    self.count += 1
                    if isinstance(outcome, VideoError):
                        self._failed_videos += 1
                    if isinstance(outcome, DarknetError):
                        self.fail(outcome)
                    else:
                        self.on_result(outcome)
                        yield outcome
                    advance()
                    self.after_each()

        return self.closing(counted())

    def fail(self, error: DarknetError) -> None:
        """Report it, and carry on if there is any use in that."""
        if isinstance(error, DiskFullError):
            raise error
        log.error("%s", error)
        self._failures += 1

    def _finish(self, raised: object, *_: object) -> None:
        if self._failures and not raised:
            if self.count > 1:
                log.info("pictures: %d; errors: %d", self.count - self._failed_videos, self._failures)
            raise click.exceptions.Exit(1)


class PictureRun(Run):
    """Over pictures, folders, globs, lists and videos. With none, or `-`, paths come from standard input."""

    def __init__(self, arguments: Sequence[str], reconnect: float, may_prompt: bool = True) -> None:
        from ..tasks.sources import is_video

        super().__init__()
        self._reconnect = reconnect
        self.paths = None if list(arguments) in ([], ["-"]) else gathered_pictures(arguments)
        protect_inputs(*self.paths or ())
        self.has_video = any(map(is_video, self.paths or ()))
        self._typed = self.paths is None and sys.stdin is not None and sys.stdin.isatty()
        self.piped = self.paths is None and not self._typed
        self._prompt = "Enter Image Path: " * (may_prompt and not arguments)
        self._needs_input = bool(arguments)

    def results(self, workers: Workers[Result], done: Iterable[str] = ()) -> Iterator[Result]:
        """`done` are pictures that an earlier run has dealt with."""
        from ..tasks.sources import InputAfterLiveError, numbered, stamped

        skipping = Counter(map(os.path.abspath, done))
        total = None if self.paths is None or self.has_video else max(len(self.paths) - skipping.total(), 0)
        prompts_a_person = bool(self._prompt) and sys.stdout.isatty()
        bar = (total or 0) > 1 or self.has_video or (self.piped and not prompts_a_person)
        self.after_each = lambda: print(self._prompt, end="", flush=True)
        self.after_each()
        paths = self.paths or _stdin_paths(self._needs_input)
        items = _without(skipping, numbered(paths, self.ready, self._reconnect))
        try:
            yield from self.each(stamped(lambda sources: workers(sources, self.ready), items), total, bar=bar)
        except InputAfterLiveError as error:
            raise click.UsageError(str(error), click.get_current_context()) from None
        if prompts_a_person:
            print()

    def ready(self) -> bool:
        try:
            return self.paths is not None or (self.piped and bool(select.select([sys.stdin], [], [], 0)[0]))
        except (OSError, TypeError):  # Windows can ask this only of sockets
            return False


class ValidationRun(Run):
    """Over the pictures that `valid` lists, given `DATA CFG WEIGHTS`."""

    def __init__(self, files: Files) -> None:
        from ..evaluation.validation import ValidationSet

        super().__init__()
        data, self.cfg, self.weights, rest = split_data(files)
        refuse_surplus(rest, f"the pictures come from `valid` in {data}")
        self.valid = ValidationSet(data)

    def results(self, task: "PictureTask[Result]", batch: int) -> Iterator[tuple[int, Result]]:
        """With each picture's place in the list."""
        pictures = self.valid.pictures
        for result in self.each(on_this_machine(task, batch)(pictures, lambda: True), len(pictures)):
            yield self.count - 1, result


def on_this_machine(task: "PictureTask[Result]", batch: int = 1) -> Workers[Result]:
    from ..tasks.pipeline import run_task

    return lambda paths, ready: run_task(task, paths, batch, ready)


def _without(done: Counter[str], items: Generator["Item", None, None]) -> Generator["Item", None, None]:
    with closing(items):
        for item in items:
            if isinstance(item.source, str) and done and done[path := os.path.abspath(item.source)]:
                done[path] -= 1
            else:
                yield item


def _stdin_paths(needed: bool) -> Iterator[str]:
    """Read as a list file is, with that file's folder if the shell has opened one."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
        file = [os.path.relpath(os.path.realpath("/dev/stdin"))] if os.path.isfile("/dev/stdin") else []
        for path in listed_paths(iter(lambda: sys.stdin.readline(1 << 16), ""), "standard input", *file):
            needed = False
            protect_inputs(path)
            yield path
    if needed:
        raise DarknetError("there are no pictures on standard input")


def gathered_pictures(arguments: Sequence[str]) -> list[str]:
    if "-" in arguments:
        raise click.UsageError("'-' reads paths from standard input, and cannot be mixed with other inputs")
    # The shell turns photos/* into pictures and their label files, which are not lists.
    lists = any(argument.endswith(".txt") for argument in arguments)
    labels = {os.path.normpath(label_path(path)) for path in arguments if lists and is_picture_name(path)}
    labels |= {os.path.join(os.path.dirname(path), LABEL_NAMES) for path in labels}
    paths = [
        path
        for argument in arguments
        if os.path.normpath(argument) not in labels
        for path in expand(argument)
    ]
    if not paths:
        raise DarknetError(f"there are no pictures in {', '.join(arguments)}")
    return paths
