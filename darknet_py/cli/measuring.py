"""What the commands that run over a .data file's `valid` list share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..errors import DarknetError
from ..formats.data import DataFile, read_data
from ..formats.files import PathLike
from ..formats.lists import resolve
from .console import log, progress
from .detecting import split_data
from .options import split_model

if TYPE_CHECKING:
    from ..tasks.pipeline import PictureTask, Prepared

Result = TypeVar("Result")

batch_option = click.option(
    "-batch", type=click.IntRange(1, 1024), default=1, metavar="N", help="Pictures in each forward pass."
)


class ValidSet:
    """`DATA CFG WEIGHTS` from the command line, and the pictures that DATA lists."""

    def __init__(self, files: Sequence[str]) -> None:
        data, files = split_data(files)
        self.cfg, self.weights, rest = split_model(files)
        if rest:
            raise click.UsageError(f"unexpected argument {rest[0]}; the pictures come from `valid` in {data}")
        self.data: DataFile = read_data(data)
        self.pictures = self.data.pictures("valid")
        if not self.pictures:
            raise DarknetError(f"{self.data.file('valid')} lists no pictures")
        self.failures = 0

    @property
    def inputs(self) -> list[PathLike | None]:
        """The files that no output may replace."""
        named = [resolve(value, self.data.path) for value in self.data.values.values()]
        return [self.data.path, self.cfg, self.weights, *named]

    def run(
        self,
        task: "PictureTask[Any]",
        infer: Callable[[Sequence["Prepared"]], Sequence[Result]],
        batch: int,
    ) -> Iterator[Result | None]:
        """Each picture's result, under a progress bar. One that cannot be read is reported, and is None."""
        from ..tasks import pipeline

        results = pipeline.run(task._prepare, infer, self.pictures, batch)
        with closing(results), progress(len(self.pictures)) as count:
            for result in results:
                if isinstance(result, DarknetError):
                    log.error("%s", result)
                    self.failures += 1
                yield None if isinstance(result, DarknetError) else result
                count()

    def exit_if_any_failed(self) -> None:
        if self.failures:
            log.info("pictures: %d; errors: %d", len(self.pictures), self.failures)
            raise click.exceptions.Exit(1)
