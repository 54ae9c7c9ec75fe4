"""Files that are whole after each record, and detections as AlexeyAB's JSON, JSON Lines or CSV."""

import contextlib
import csv
import io
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .files import PathLike, wrap_os_errors

SUFFIXES = (".json", ".jsonl", ".csv")

_COLUMNS = (
    *("frame_id", "filename", "class_id", "name", "confidence"),
    *("center_x", "center_y", "width", "height", "left", "top", "right", "bottom"),
)


class Found(NamedTuple):
    class_id: int
    name: str
    confidence: float
    box: Sequence[float]  # centre x, centre y, width and height, as fractions of the picture
    extras: dict[str, Any]


class Frame(NamedTuple):
    frame_id: int
    filename: str | None
    size: tuple[int, int]  # width, height
    objects: list[Found]


_json = json.JSONEncoder(ensure_ascii=False, separators=(", ", ":")).encode


def frame_json(frame: Frame, one_line: bool = True) -> str:
    """Unless `one_line`, the layout is AlexeyAB's to the byte."""
    name = "" if frame.filename is None else f' "filename":{_json(frame.filename)}, \n'
    objects = ", \n".join(map(_object_json, frame.objects))
    text = f'{{\n "frame_id":{frame.frame_id}, \n{name} "objects": [ \n{objects}\n ] \n}}'
    return "".join(line.lstrip(" ") for line in text.split("\n")) if one_line else text


def _object_json(found: Found) -> str:
    x, y, width, height = found.box
    box = f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{width:f}, "height":{height:f}}}'
    extras = "".join(f", {_json(key)}:{_json(value)}" for key, value in found.extras.items())
    return (
        f'  {{"class_id":{found.class_id}, "name":{_json(found.name)}, "relative_coordinates":{box}, '
        f'"confidence":{found.confidence:f}{extras}}}'
    )


def _csv_rows(frame: Frame, extra_columns: Sequence[str]) -> str:
    across, down = frame.size
    rows = []
    for class_id, name, confidence, (x, y, width, height), extras in frame.objects:
        left, top = (x - width / 2) * across, (y - height / 2) * down
        edges = left, top, left + width * across, top + height * down
        rows.append(
            [
                *(frame.frame_id, _inert(frame.filename or ""), class_id, _inert(name)),
                *(f"{number:f}" for number in (confidence, x, y, width, height)),
                *(f"{edge:.2f}" for edge in edges),
                *(extras[column] for column in extra_columns),
            ]
        )
    return _csv(rows)


def _csv(rows: Sequence[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


class Framing(NamedTuple):
    """The text round a file's records, and between them."""

    opening: str = ""
    separator: str = ""
    closing: str = ""
    # What becomes of the lone surrogates in a file name that is not UTF-8. These escapes are JSON's too.
    errors: str = "backslashreplace"


class RecordWriter:
    """Each write carries the closing text, which the next overwrites. So even a process that is killed
    leaves a file that parses. A write after `close` opens the file again, so thousands can take turns.
    """

    def __init__(self, path: PathLike, framing: Framing) -> None:
        self._path, self._framing, self._closing = path, framing, framing.closing.encode()
        self._separator = ""
        self._length = 0  # of what is there to stay, in bytes
        with wrap_os_errors(path, "write"):
            self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._rewinds = self._file.seekable()  # a pipe gets its closing text only at the end
        self._append(framing.opening)

    def append(self, *records: str) -> None:
        self._append(self._separator + self._framing.separator.join(records))
        self._separator = self._framing.separator

    def close(self) -> None:
        with wrap_os_errors(self._path, "write"), self._file:
            if not self._rewinds:
                self._write(self._closing)

    def _append(self, text: str) -> None:
        data = text.encode("utf-8", self._framing.errors)
        with wrap_os_errors(self._path, "write"):
            if self._file.closed:
                self._file = open(self._path, "r+b", buffering=0)  # noqa: SIM115
            if not self._rewinds:
                self._write(data)
                return
            try:
                self._finish_with(data)
            except OSError:  # such as a full disk: go back to the last whole record
                with contextlib.suppress(OSError):
                    self._finish_with(b"")
                    self._file.truncate()
                raise
            self._length += len(data)

    def _finish_with(self, data: bytes) -> None:
        self._file.seek(self._length)
        self._write(data + self._closing)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


class FrameWriter(RecordWriter):
    """Writes the format that the suffix names, or else JSON. `extra_columns` are keys of `Found.extras`."""

    def __init__(self, path: PathLike, extra_columns: Sequence[str] = ()) -> None:
        formats: dict[str, tuple[Framing, Callable[[Frame], str]]] = {
            ".json": (Framing("[\n", ", \n", "\n]"), partial(frame_json, one_line=False)),
            ".jsonl": (Framing(), lambda frame: frame_json(frame) + "\n"),
            ".csv": (
                Framing(_csv([[*_COLUMNS, *extra_columns]])),
                partial(_csv_rows, extra_columns=extra_columns),
            ),
        }
        framing, self._text_of = formats.get(Path(path).suffix.lower(), formats[".json"])
        super().__init__(path, framing)

    def write(self, frame: Frame) -> None:
        self.append(self._text_of(frame))
