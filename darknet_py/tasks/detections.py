"""What a detector found in one picture."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import DarknetError
from ..formats.files import PathLike, refuse_to_replace
from ..formats.records import Found, Frame, frame_json
from ..timing import span
from ..vision.boxes import Boxes, corners, pixel_bounds
from ..vision.drawing import draw_boxes
from ..vision.pictures import Picture, as_picture, encode, save_picture

Self = TypeVar("Self", bound="Detections")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections:
    """Parallel arrays with a row for each box and class, in Darknet's order.

    An index, slice, mask or list of rows selects another `Detections`: `found[found.confidence > 0.8]`.
    """

    xywhn: Boxes  # [rows, 4]: centre x, centre y, width and height, as fractions of the picture
    confidence: NDArray[np.float32]
    class_id: NDArray[np.intp]
    class_names: Sequence[str]  # the model's, by class number
    size: tuple[int, int]  # the picture's width and height
    path: str | None = None
    image: Picture | None = None  # if None, it is read from `path` when needed
    seconds: float = 0.0  # in the network

    _PER_ROW: ClassVar[tuple[str, ...]] = ("xywhn", "confidence", "class_id")

    @property
    def xywh(self) -> Boxes:
        """Centre x, centre y, width and height, in pixels."""
        return self.xywhn * np.array(self.size * 2, np.float32)

    @property
    def xyxy(self) -> Boxes:
        """Left, top, right and bottom, in pixels. A box may reach beyond the picture."""
        return corners(self.xywh)

    @property
    def names(self) -> list[str]:
        """Each row's class name."""
        return [self.class_names[class_id] for class_id in self.class_id.tolist()]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self: Self, index: slice | ArrayLike) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])  # type: ignore[index]
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in self._PER_ROW})

    def __iter__(self: Self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        rows = [f"{name} {score:.0%}" for name, score in zip(self.names[:8], self.confidence, strict=False)]
        more = [f"and {len(self) - 8} more"] * (len(self) > 8)
        return f"<{type(self).__name__}: {', '.join(rows + more) or 'none'}>"

    def draw(self, font: PathLike | None = None) -> Picture:
        """A BGR copy of the picture with boxes and labels. `font` is a TrueType file, for any script."""
        with span("draw_detections"):
            canvas = self._picture().copy()
            self._paint(canvas, font)
        return canvas

    def save(self, path: PathLike, font: PathLike | None = None) -> None:
        """Write what `draw` gives, in the format that the name's suffix asks for."""
        refuse_to_replace(path, self.path)
        save_picture(path, self.draw(font))

    def crops(self) -> list[Picture]:
        """The part of the picture inside each row's box."""
        picture = self._picture()
        bounds = pixel_bounds(self.xyxy, *self.size).tolist()
        return [picture[top:bottom, left:right].copy() for left, top, right, bottom in bounds]

    def to_json(self, frame_id: int = 1) -> str:
        """One frame of AlexeyAB's JSON, as `-out X.jsonl` writes it."""
        return frame_json(self._frame(frame_id))

    def _repr_jpeg_(self) -> bytes:
        """What a notebook shows."""
        return encode(self.draw(), ".jpg")

    def _picture(self) -> Picture:
        source = self.path if self.image is None else self.image
        if source is None:
            raise DarknetError("these detections have neither a picture nor a path to one")
        return as_picture(source)

    def _paint(self, canvas: Picture, font: PathLike | None) -> None:
        draw_boxes(canvas, self.xyxy, self.class_id, self.confidence, self.class_names, font)

    def _extras(self, row: int) -> dict[str, Any]:
        """What a subclass adds to a row's JSON object. The numbers among them also go into CSV."""
        return {}

    def _frame(self, frame_id: int) -> Frame:
        columns = zip(self.class_id.tolist(), self.confidence.tolist(), self.xywhn.tolist(), strict=True)
        objects = [
            Found(class_id, self.class_names[class_id], confidence, box, self._extras(row))
            for row, (class_id, confidence, box) in enumerate(columns)
        ]
        return Frame(frame_id, self.path, self.size, objects)

    def _by_box(self) -> list[list[int]]:
        """The rows of each box: its best class, and then the others."""
        boxes, scores = self.xywhn.tolist(), self.confidence.tolist()
        groups = [list(rows) for _, rows in itertools.groupby(range(len(self)), boxes.__getitem__)]
        for rows in groups:
            rows.insert(0, rows.pop(rows.index(max(rows, key=scores.__getitem__))))
        return groups
