"""Detections as AlexeyAB's JSON, JSON Lines or CSV, written so that the file is whole after each frame."""

import contextlib
import csv
import io
import json
from collections.abc import Sequence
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


class RecordFile:
    """Takes frames one at a time, in the format that the path's suffix names, or else as JSON.

    Each write carries the JSON list's closing bracket, which the next overwrites. So even a process
    that is killed leaves a file that parses. `extra_columns` are the keys of `Found.extras` for CSV.
    """

    def __init__(self, path: PathLike, extra_columns: Sequence[str] = ()) -> None:
        self._path, self._extra_columns = path, extra_columns
        self._suffix = Path(path).suffix.lower()
        header = _csv([[*_COLUMNS, *extra_columns]])
        opening, self._closing = {".jsonl": ("", b""), ".csv": (header, b"")}.get(
            self._suffix, ("[\n", b"\n]")
        )
        self._separator = ""
        self._length = 0  # of what is there to stay, in bytes
        with wrap_os_errors(path, "write"):
            self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._rewinds = self._file.seekable()  # a pipe gets its closing bracket only at the end
        self._append(opening)

    def write(self, frame: Frame) -> None:
        if self._suffix == ".csv":
            self._append(_csv_rows(frame, self._extra_columns))
        elif self._suffix == ".jsonl":
            self._append(frame_json(frame) + "\n")
        else:
            self._append(self._separator + frame_json(frame, one_line=False))
            self._separator = ", \n"

    def close(self) -> None:
        with wrap_os_errors(self._path, "write"), self._file:
            if not self._rewinds:
                self._write(self._closing)

    def _append(self, text: str) -> None:
        # A file name that is not UTF-8 holds lone surrogates, and their escapes are JSON's too.
        data = text.encode("utf-8", "backslashreplace")
        with wrap_os_errors(self._path, "write"):
            if not self._rewinds:
                self._write(data)
                return
            try:
                self._finish_with(data)
            except OSError:  # such as a full disk: go back to the last whole frame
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
