"""Writing the outputs of `detector demo`: a drawn video, a picture of each frame, and records."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TextIO

from ...formats.files import PathLike, make_folder, protecting_inputs
from ...formats.records import FrameRecord, FrameWriter
from ...vision.pictures import Picture, save_picture
from ...vision.recording import Recording
from ...vision.video import Video
from .background import BackgroundJobs, Uninterrupted


class FrameOutputs:
    """The files for the frames of one video. Whatever is None is left out.

    drawn_video   the name of the drawn video
    records       a .json, .jsonl or .csv file, or a stream for JSON
    frame_prefix  each drawn frame is saved as PREFIX_00000001.jpg and so on
    """

    def __init__(
        self,
        video: Video,
        *,
        drawn_video: PathLike | None = None,
        records: PathLike | TextIO | None = None,
        extra_columns: Sequence[str] = (),
        frame_prefix: str | None = None,
        uninterrupted: Uninterrupted = nullcontext,
    ) -> None:
        self._frame_prefix = frame_prefix
        self._uninterrupted = uninterrupted
        with ExitStack() as stack:
            stack.enter_context(protecting_inputs(video.path))
            self._recording = Recording(drawn_video, video.fps) if drawn_video else None
            self._records = FrameWriter(records, extra_columns) if records else None
            self._background = BackgroundJobs(threads=1)  # One thread keeps the frames in order.
            # These close in reverse order, so the last frames still reach the video.
            for part in (self._recording, self._records, self._background):
                if part is not None:
                    stack.callback(part.close)
            self._open_parts = stack.pop_all()

    @property
    def needs_drawing(self) -> bool:
        return bool(self._recording or self._frame_prefix)

    @property
    def writes_anything(self) -> bool:
        return self.needs_drawing or self._records is not None

    def write(self, record: FrameRecord, drawn: Picture | None) -> None:
        with self._uninterrupted():
            if self._records:
                self._records.write(record)
            if self._recording:
                self._background.submit(self._recording.add, drawn, record.time)
            if self._frame_prefix:
                self._background.submit(_save_frame, f"{self._frame_prefix}_{record.frame_id:08d}.jpg", drawn)

    def close(self) -> None:
        self._open_parts.close()


def _save_frame(path: str, picture: Picture) -> None:
    make_folder(Path(path).parent)
    save_picture(path, picture)
