"""The files that `detect` and `segment` write for any number of pictures, and the flags that ask for them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats import records
from ..formats.files import refuse_to_replace
from ..formats.lists import is_picture_name, is_video_name
from . import declare
from .console import echo, log, output_named
from .runner import PictureRun, Workers
from .signals import uninterrupted

if TYPE_CHECKING:
    from ..tasks.detections import Detections
    from ..tasks.tracking import Tracker
    from ..vision.drawing import Style

_style_flags = declare.stacked(
    declare.option("-font FILE", declare.PATH, "TrueType font, for labels in any script."),
    declare.option("-line_width N", click.IntRange(1, 1000), "In pixels.  [default: to suit each box]"),
    declare.flag("-hide_labels", "Draw the boxes alone."),
)


def _style(font: str | None, line_width: int | None, hide_labels: bool) -> "Style":
    from ..vision.drawing import Style
    from ..vision.fonts import load_font

    load_font(font)  # a bad one fails before any work is done
    return Style(font, line_width, not hide_labels)


style_options = declare.gathered("style", _style, _style_flags)


@dataclass(frozen=True)
class Outputs:
    out: str | None
    outdir: str | None
    crops: str | None
    save_labels: bool
    overwrite: bool
    resume: bool
    font: str | None
    line_width: int | None
    hide_labels: bool

    @property
    def records(self) -> str | None:
        return self.out if self.out == "-" or (self.out or "").lower().endswith(records.SUFFIXES) else None

    @property
    def drawn(self) -> str | None:
        if self.out is None or self.records:
            return None
        return self.out if is_picture_name(self.out) or is_video_name(self.out) else f"{self.out}.jpg"


output_options = declare.gathered(
    "outputs",
    Outputs,
    declare.option(
        "-out FILE",
        declare.PATH,
        "Results as .json, .jsonl, .csv, or - for standard output; or the drawn copy's name.",
    ),
    declare.option("-outdir DIR", declare.PATH, "Save a drawn copy of each picture here."),
    declare.option("-crops DIR", declare.PATH, "Save each object here, in a folder for its class."),
    declare.flag("-save_labels", "Write a label file for each picture that has none."),
    declare.flag("-overwrite", "Replace label files, and files of the same name in -outdir and -crops."),
    declare.flag("-resume", "Skip the pictures that -out already records, and add to it."),
    _style_flags,
)


class BatchJob(PictureRun):
    """Made before the model is loaded, so that a wrong line fails at once; `run` does the work."""

    def __init__(self, arguments: Sequence[str], outputs: Outputs, reconnect: float) -> None:
        from ..tasks import saving

        super().__init__(arguments, reconnect, may_prompt=outputs.out != "-")
        self._outputs = outputs
        self._check_flags()
        self._style = _style(outputs.font, outputs.line_width, outputs.hide_labels)
        # Even a folder of one counts as several. A Path is the same with either of Windows' slashes.
        several = self.paths is not None and [*map(Path, self.paths)] != [*map(Path, arguments[:1])]
        unasked = None if several or outputs.outdir or self.has_video else "predictions.jpg"
        self._drawn = outputs.drawn or unasked
        if self._drawn and (outputs.drawn or not self.piped):
            refuse_to_replace(self._drawn)

        # While paths are still to come, any file might turn out to be one of them.
        replacing: saving.Replacing = "anything" if outputs.overwrite else "ours" if self.paths else "nothing"
        self._outdir = saving.Folder(outputs.outdir, replacing) if outputs.outdir else None
        self._crops = saving.Folder(outputs.crops, replacing) if outputs.crops else None
        self._labels = saving.Labels(outputs.overwrite) if outputs.save_labels else None
        self._videos = saving.DrawnVideos(self._video_name, self._style)
        self._background = saving.Background(self.fail)

    def _check_flags(self) -> None:
        from ..vision.recording import check_video_name

        outputs = self._outputs
        if outputs.drawn and (outputs.outdir or len(self.paths or ()) > 1):
            raise click.UsageError(
                f"-out {outputs.out} names one drawn picture; use -outdir DIR for pictures, "
                "and end -out in .json, .jsonl or .csv for results"
            )
        if outputs.drawn and self.has_video != is_video_name(outputs.drawn):
            raise click.UsageError(
                f"-out {outputs.out}: a video is drawn to a video, and a picture to a picture"
            )
        if outputs.drawn and self.has_video:
            check_video_name(outputs.drawn)
        if outputs.resume and outputs.records in (None, "-"):
            raise click.UsageError("-resume continues from records; add -out FILE.json, .jsonl or .csv")
        if self.has_video and (outputs.resume or outputs.save_labels):
            raise click.UsageError("-resume and -save_labels are for pictures, and not for videos")

    def run(
        self,
        workers: Workers[Any],
        describe: Callable[[Any], str],
        extra_columns: Sequence[str] = (),
        tracker: "Tracker | None" = None,
    ) -> None:
        """Write each picture's files, and then its record and `describe(result)`."""
        from ..tasks.detections import frame_of

        name, found = self._outputs.records, None
        columns = [*extra_columns, *["time"] * self.has_video, *["track_id"] * bool(tracker)]
        file = records.FrameWriter(output_named(name), columns) if name else None
        done = self._resumed(file) if file and self._outputs.resume else []

        def report(found: "Detections") -> None:
            if file:
                with uninterrupted():
                    file.write(frame_of(found))
            if name != "-":
                echo(describe(found))

        # Piped paths count as several, and get no predictions.jpg, unless there turns out to be one.
        draws_each = bool(self._outputs.drawn) or not self.piped
        with self:
            for part in filter(None, (file, self._labels, self._videos, self._background)):
                self.closing(part)
            results = self.results(workers, done)
            for found in map(tracker, results) if tracker else results:
                with uninterrupted():
                    self._attempt(self._save, found)
                    if draws_each:
                        self._attempt(self._save_named, found)
                self._background.then(functools.partial(report, found))
                if not self.ready():  # whoever sent the path is waiting for the answer
                    self._background.wait()
            if self.count == 1 and found is not None and not draws_each:
                self._attempt(self._save_named, found)

    def _resumed(self, file: records.FrameWriter) -> list[str]:
        """The pictures that are done. Their files' names stay taken."""
        if done := file.resume():
            log.info("resuming after the %d pictures in %s", len(done), self._outputs.records)
        for path in done:
            if self._outdir:
                self._outdir.for_drawing(path)
            if self._crops:
                self._crops.for_crops(Path(path).stem, ())
        return done

    def _save(self, found: "Detections") -> None:
        from ..tasks.saving import save_crops, save_drawn, video_file_name

        path, drawn = found.path or "picture", None
        if found.time is not None and (self._outdir or self._outputs.drawn):
            self._videos.add(found)
        elif self._outdir:
            self._background.submit(save_drawn, found, drawn := self._outdir.for_drawing(path), self._style)
        if self._crops and len(found):
            stem = Path(path).stem
            if found.time is not None:
                stem = f"{Path(video_file_name(path)).stem}_{found.frame_id:08d}"
            self._background.submit(save_crops, found, self._crops.for_crops(stem, found.names))
        if self._labels:
            self._labels.save(found, drawn)

    def _save_named(self, found: "Detections") -> None:
        if self._drawn and found.time is None:
            found.save(self._drawn, *self._style)

    def _video_name(self, source: str) -> Path:
        return self._outdir.for_video(source) if self._outdir else Path(str(self._outputs.drawn))

    def _attempt(self, save: Callable[["Detections"], None], found: "Detections") -> None:
        try:
            save(found)
        except DarknetError as error:
            self.fail(error)
