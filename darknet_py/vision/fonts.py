"""Fonts for labels: OpenCV's own for ASCII, or any TrueType font through Pillow."""

import io
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from ..errors import DarknetError, import_extra
from ..formats.files import PathLike, checked_path, protect_inputs, wrap_os_errors
from .pictures import Picture

_NO_GLYPH = "\uffff"  # This is not a character, so every font draws its "missing" box for it


class Font(Protocol):
    def has_glyphs(self, text: str) -> bool: ...

    def render(self, text: str, height: int) -> Picture:
        """How much ink each pixel of a label gets: [height, width], with a margin all round."""


def load_font(path: PathLike | None) -> Font:
    protect_inputs(path)
    return _BuiltIn() if path is None else _true_type(str(checked_path(path)))


class _BuiltIn:
    def has_glyphs(self, text: str) -> bool:
        return text.isascii() and text.isprintable()

    def render(self, text: str, height: int) -> Picture:
        face = cv2.FONT_HERSHEY_SIMPLEX
        thickness = max(round(height / 18), 1)
        margin = max(height // 5, 1)
        scale = 0.62 * height / cv2.getTextSize("H", face, 1.0, 1)[0][1]
        width = cv2.getTextSize(text, face, scale, thickness)[0][0]
        ink = np.zeros((height, width + 2 * margin), np.uint8)
        cv2.putText(ink, text, (margin, round(0.72 * height)), face, scale, 255, thickness, cv2.LINE_AA)
        return ink


class _TrueType:
    def __init__(self, path: str) -> None:
        self._pillow = import_extra("PIL.ImageFont", "font")
        self._lock = threading.Lock()  # A FreeType face serves one thread at a time.
        self._face_of_size = lru_cache(maxsize=8)(self._load)
        with wrap_os_errors(path):
            self._data = Path(path).read_bytes()
        try:
            self._missing = self._glyph(_NO_GLYPH)
        except OSError as error:
            raise DarknetError(
                f"{path} is not a font that can be scaled ({error}); give a .ttf or .otf"
            ) from None

    def _load(self, size: int) -> Any:
        return self._pillow.truetype(io.BytesIO(self._data), size)

    def _glyph(self, character: str) -> bytes:
        with self._lock:
            return bytes(self._face_of_size(16).getmask(character))

    def has_glyphs(self, text: str) -> bool:
        return all(
            self._glyph(character) != self._missing for character in set(text) if not character.isspace()
        )

    def render(self, text: str, height: int) -> Picture:
        from PIL import Image, ImageDraw

        margin = max(height // 5, 1)
        with self._lock:
            face = self._face_of_size(max(round(0.76 * height), 1))
            ink = Image.new("L", (round(face.getlength(text)) + 2 * margin, height))
            ImageDraw.Draw(ink).text((margin, height / 2), text, 255, face, anchor="lm")
        return np.asarray(ink)


_true_type = lru_cache(maxsize=4)(_TrueType)
