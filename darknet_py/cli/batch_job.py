"""The files that `detect` and `segment` write for any number of pictures, and the flags that ask for them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats import records
from ..formats.files import PathLike, refuse_to_replace
from ..formats.lists import is_picture_name
from . import declare
from .console import echo
from .runner import PictureRun, Workers

if TYPE_CHECKING:
    from ..tasks.detections import Detections
    from ..tasks.saving import Background

Saver = Callable[["Detections"], None]

font_option = declare.option("-font FILE", declare.PATH, "TrueType font, for labels in any script.")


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


output_options = declare.gathered(
    "outputs",
    Outputs,
    declare.option(
        "-out FILE", declare.PATH, "Results as .json, .jsonl or .csv; or the drawn picture's name."
    ),
    declare.option("-outdir DIR", declare.PATH, "Save a drawn copy of each picture here."),
    declare.option("-crops DIR", declare.PATH, "Save each object here, in a folder for its class."),
    declare.flag("-save_labels", "Write a label file for each picture that has none."),
    declare.flag("-overwrite", "Let -save_labels replace label files."),
    font_option,
)


class BatchJob(PictureRun):
    """Made before the model is loaded, so that a wrong line fails at once; `run` does the work.

    `model_files` are the inputs besides the pictures. No output may replace them.
    """

    def __init__(
        self, arguments: Sequence[str], outputs: Outputs, model_files: Iterable[PathLike | None]
    ) -> None:
        super().__init__(arguments)
        self._outputs = outputs
        self._spared = [path for path in (*model_files, outputs.font) if path]
        self._spared += [path for path in arguments if not is_picture_name(path)]

        several = self.paths is not None and self.paths != list(arguments[:1])  # even a folder of one
        if outputs.picture and (outputs.outdir or len(self.paths or ()) > 1):
            raise click.UsageError(
                f"-out {outputs.out} names one drawn picture; use -outdir DIR for pictures, "
                "and end -out in .json, .jsonl or .csv for results"
            )
        self._picture = outputs.picture or (None if several or outputs.outdir else "predictions.jpg")
        for output in filter(None, (self._picture, outputs.records)):
            refuse_to_replace(output, *self._spared, *self.paths or ())
        if outputs.font:
            from ..vision.fonts import load_font

            load_font(outputs.font)

    def run(
        self, workers: Workers[Any], describe: Callable[[Any], str], extra_columns: Sequence[str] = ()
    ) -> None:
        """Print `describe(result)` for each picture, and write its outputs."""
        from ..tasks.detections import frame_of
        from ..tasks.saving import Background

        # Piped paths count as several, and get no predictions.jpg, unless there turns out to be one.
        draws_each = bool(self._outputs.picture) or not self.piped
        with self:
            background = self.enter_context(closing(Background(self.fail)))
            savers = self._savers(background) + [self._save_picture] * draws_each
            name, found = self._outputs.records, None
            file = self.enter_context(closing(records.FrameWriter(name, extra_columns))) if name else None
            for found in self.results(workers):
                if file:
                    file.write(frame_of(found, self.count))
                for save in savers:
                    self._attempt(save, found)
                if not self.ready():  # whoever sent the path may now look for the files
                    background.wait()
                echo(describe(found))
            if self.count == 1 and found is not None and not draws_each:
                self._attempt(self._save_picture, found)

    def _savers(self, background: "Background") -> list[Saver]:
        from ..tasks.saving import Folder, Inputs, Labels

        outputs, savers = self._outputs, list[Saver]()
        more_to_come = self.paths is None and not outputs.overwrite
        inputs = Inputs([*self._spared, *(self.paths or ())], more_to_come)
        if outputs.outdir:
            savers.append(
                functools.partial(Folder(outputs.outdir, inputs, background).save_drawn, outputs.font)
            )
        if outputs.crops:
            savers.append(Folder(outputs.crops, inputs, background).save_crops)
        if outputs.save_labels:
            savers.append(self.enter_context(closing(Labels(outputs.overwrite, self._spared))).save)
        return savers

    def _save_picture(self, found: "Detections") -> None:
        if self._picture:
            found.save(self._picture, self._outputs.font)

    def _attempt(self, save: Saver, found: "Detections") -> None:
        try:
            save(found)
        except DarknetError as error:
            self.fail(error)
