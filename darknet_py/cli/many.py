"""A run over any number of pictures: the flags, inputs and outputs that `detect` and `segment` share."""

import dataclasses
import functools
import os
import select
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats import records
from ..formats.files import PathLike, refuse_to_replace
from ..formats.lists import expand, is_picture_name, is_video_name, label_path
from .console import PROMPT, echo, log, progress, stdin_paths
from .options import PATH, Command, stacked

if TYPE_CHECKING:
    from ..tasks.detections import Detections
    from ..tasks.pipeline import PictureTask
    from ..tasks.saving import Background

Saver = Callable[["Detections"], None]
Results = Generator["Detections | DarknetError", None, None]
# Given the paths, and a function that says whether the next can be had without waiting.
Runner = Callable[[Iterable[str], Callable[[], bool]], Results]

font_option = click.option(
    "-font", type=PATH, metavar="FILE", help="TrueType font, for labels in any script."
)


@dataclass(frozen=True)
class Outputs:
    out: str | None
    outdir: str | None
    crops: str | None
    save_labels: bool
    overwrite: bool
    font: str | None

    @property
    def records(self) -> str | None:
        return self.out if self.out and self.out.lower().endswith(records.SUFFIXES) else None

    @property
    def picture(self) -> str | None:
        if self.out is None or self.records:
            return None
        return self.out if is_picture_name(self.out) else f"{self.out}.jpg"


_output_flags = stacked(
    click.option(
        "-out",
        type=PATH,
        metavar="FILE",
        help="Results as .json, .jsonl or .csv; or the drawn picture's name.",
    ),
    click.option("-outdir", type=PATH, metavar="DIR", help="Save a drawn copy of each picture here."),
    click.option(
        "-crops", type=PATH, metavar="DIR", help="Save each object here, in a folder for its class."
    ),
    click.option("-save_labels", is_flag=True, help="Write a label file for each picture that has none."),
    click.option("-overwrite", is_flag=True, help="Let -save_labels replace label files."),
    font_option,
)


def output_options(function: Command) -> Command:
    """Add the flags that say what to write. The command receives them as one argument, `outputs`."""

    @functools.wraps(function)
    def gathered(*args: Any, **flags: Any) -> Any:
        outputs = Outputs(**{field.name: flags.pop(field.name) for field in dataclasses.fields(Outputs)})
        return function(*args, outputs=outputs, **flags)

    return _output_flags(gathered)


class Job:
    """Made before the model is loaded, so that a wrong line fails at once; `run` does the work.

    `arguments` are the pictures, folders, globs and lists. With none, or `-`, paths come from standard
    input. `model_files` are the other inputs, which no output may replace.
    """

    def __init__(
        self, arguments: Sequence[str], outputs: Outputs, model_files: Iterable[PathLike | None] = ()
    ) -> None:
        self._outputs = outputs
        self._prompts = not arguments
        self._paths = None if list(arguments) in ([], ["-"]) else _gathered(arguments)
        self._spared = [path for path in (*model_files, outputs.font) if path]
        self._spared += [path for path in arguments if not is_picture_name(path)]
        self._failures = 0

        several = self._paths is not None and self._paths != list(arguments[:1])  # even a folder of one
        if outputs.picture and (outputs.outdir or len(self._paths or ()) > 1):
            raise click.UsageError(
                f"-out {outputs.out} names one drawn picture; use -outdir DIR for pictures, "
                "and end -out in .json, .jsonl or .csv for results"
            )
        self._picture = outputs.picture or (None if several or outputs.outdir else "predictions.jpg")
        for output in filter(None, (self._picture, outputs.records)):
            refuse_to_replace(output, *self._spared, *self._paths or ())
        if outputs.font:
            from ..vision.fonts import load_font

            load_font(outputs.font)

    def run(self, runner: Runner, describe: Callable[[Any], str], extra_columns: Sequence[str] = ()) -> None:
        """Print `describe(result)` for each picture and write its outputs; exit 1 if any failed."""
        from ..tasks.saving import Background

        piped = self._paths is None and not _typing()
        # Piped paths count as several, and get no predictions.jpg, unless there turns out to be one.
        draws_each = bool(self._outputs.picture) or not piped
        total = None if self._paths is None else len(self._paths)
        bar = (total or 0) > 1 or (piped and not (self._prompts and sys.stdout.isatty()))
        number, last = 0, None

        with ExitStack() as stack:
            paths = stdin_paths(prompt=False) if self._paths is None else self._paths
            results = stack.enter_context(closing(runner(paths, self._ready)))
            count = stack.enter_context(progress(total, shown=bar))
            background = stack.enter_context(closing(Background(self._fail)))
            savers = self._savers(stack, background) + [self._save_picture] * draws_each
            name = self._outputs.records
            file = stack.enter_context(closing(records.RecordFile(name, extra_columns))) if name else None

            self._prompt()
            for number, found in enumerate(results, 1):
                if isinstance(found, DarknetError):
                    self._fail(found)
                else:
                    if file:
                        file.write(found._frame(number))
                    for save in savers:
                        self._attempt(save, found)
                    if not self._ready():  # whoever sent the path may now look for the files
                        background.wait()
                    echo(describe(last := found))
                count()
                self._prompt()
            if self._prompts and sys.stdout.isatty():
                print()

        if number == 1 and last is not None and not draws_each:
            self._attempt(self._save_picture, last)
        if self._failures:
            if number > 1:
                log.info("pictures: %d; errors: %d", number, self._failures)
            raise click.exceptions.Exit(1)

    def _savers(self, stack: ExitStack, background: "Background") -> list[Saver]:
        from ..tasks.saving import Folder, Inputs, Labels

        outputs, savers = self._outputs, list[Saver]()
        more_to_come = self._paths is None and not outputs.overwrite
        inputs = Inputs([*self._spared, *(self._paths or ())], more_to_come)
        if outputs.outdir:
            savers.append(
                functools.partial(Folder(outputs.outdir, inputs, background).save_drawn, outputs.font)
            )
        if outputs.crops:
            savers.append(Folder(outputs.crops, inputs, background).save_crops)
        if outputs.save_labels:
            savers.append(stack.enter_context(closing(Labels(outputs.overwrite, self._spared))).save)
        return savers

    def _save_picture(self, found: "Detections") -> None:
        if self._picture:
            found.save(self._picture, self._outputs.font)

    def _ready(self) -> bool:
        if self._paths is not None:
            return True
        try:
            return not _typing() and bool(select.select([sys.stdin], [], [], 0)[0])
        except (OSError, TypeError):  # Windows can ask this only of sockets
            return False

    def _prompt(self) -> None:
        if self._prompts:
            print(PROMPT, end="", flush=True)

    def _attempt(self, save: Saver, found: "Detections") -> None:
        try:
            save(found)
        except DarknetError as error:
            self._fail(error)

    def _fail(self, error: DarknetError) -> None:
        log.error("%s", error)
        self._failures += 1


def on_this_machine(task: "PictureTask[Any]", batch: int = 1) -> Runner:
    from ..tasks import pipeline

    return lambda paths, ready: pipeline.run(task._prepare, task._infer, paths, batch, ready)


def _typing() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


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
