"""The one loop of every command over many inputs: a progress bar, a report of each failure, a status."""

import os
import select
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, TypeVar

import click

from ..errors import DarknetError
from ..formats.lists import expand, is_picture_name, is_video_name, label_path, resolve, unquoted
from .arguments import Files, refuse_surplus, split_data
from .console import log, progress

if TYPE_CHECKING:
    from ..tasks.pipeline import PictureTask

Result = TypeVar("Result")
Outcomes = Generator[Result | DarknetError, None, None]
# Given the paths, and a function that says whether the next can be had without waiting.
Workers = Callable[[Iterable[str], Callable[[], bool]], Outcomes[Result]]


class Run(ExitStack):
    """Whatever is entered into it is closed at its end. Then the exit status is 1 if anything failed."""

    def __init__(self) -> None:
        super().__init__()
        self.count = self._failures = 0
        self.after_each: Callable[[], object] = lambda: None  # whether it failed or not
        self.push(self._finish)

    def each(
        self, outcomes: Outcomes[Result], total: int | None, unit: str = "picture", bar: bool = True
    ) -> Iterator[Result]:
        """The results. Meanwhile `count` says how many inputs there have been, with those that failed."""

        def counted() -> Generator[Result, None, None]:
            with closing(outcomes), progress(total, unit, bar) as advance:
                for outcome in outcomes:
                    self.count += 1
                    if isinstance(outcome, DarknetError):
                        self.fail(outcome)
                    else:
                        yield outcome
                    advance()
                    self.after_each()

        return self.enter_context(closing(counted()))

    def fail(self, error: DarknetError) -> None:
        log.error("%s", error)
        self._failures += 1

    def _finish(self, raised: object, *_: object) -> None:
        if self._failures and not raised:
            if self.count > 1:
                log.info("pictures: %d; errors: %d", self.count, self._failures)
            raise click.exceptions.Exit(1)


class PictureRun(Run):
    """Over pictures, folders, globs and lists. With none, or `-`, paths come from standard input."""

    def __init__(self, arguments: Sequence[str], may_prompt: bool = True) -> None:
        super().__init__()
        self.paths = None if list(arguments) in ([], ["-"]) else _gathered(arguments)
        self._typed = self.paths is None and sys.stdin is not None and sys.stdin.isatty()
        self.piped = self.paths is None and not self._typed
        self._prompt = "Enter Image Path: " * (may_prompt and not arguments)

    def results(self, workers: Workers[Result]) -> Iterator[Result]:
        total = None if self.paths is None else len(self.paths)
        prompts_a_person = bool(self._prompt) and sys.stdout.isatty()
        bar = (total or 0) > 1 or (self.piped and not prompts_a_person)
        self.after_each = lambda: print(self._prompt, end="", flush=True)
        self.after_each()
        yield from self.each(workers(self.paths or _stdin_paths(), self.ready), total, bar=bar)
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
        from ..tasks.evaluation import ValidationSet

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


def _stdin_paths() -> Iterator[str]:
    while sys.stdin is not None and (line := sys.stdin.buffer.readline(1 << 16)):
        if path := unquoted(os.fsdecode(line).lstrip("\ufeff").strip()):
            yield resolve(path) if "\\" in path else path


def _gathered(arguments: Sequence[str]) -> list[str]:
    if "-" in arguments:
        raise click.UsageError("'-' reads paths from standard input, and cannot be mixed with other inputs")
    for video in filter(is_video_name, arguments):
        if len(arguments) == 1 and not os.path.isdir(video):
            raise click.UsageError(f"{video} is a video; run `darknet detector demo` on it")
    # The shell turns photos/* into pictures and their label files, which are not lists.
    lists = any(argument.endswith(".txt") for argument in arguments)
    labels = {os.path.normpath(label_path(path)) for path in arguments if lists and is_picture_name(path)}
    paths = [
        path
        for argument in arguments
        if os.path.normpath(argument) not in labels
        for path in expand(argument)
    ]
    if not paths:
        raise DarknetError(f"there are no pictures in {', '.join(arguments)}")
    return paths
