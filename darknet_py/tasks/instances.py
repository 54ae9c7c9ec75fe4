"""What a segmenter found in one picture."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..vision.drawing import Style, class_colour
from ..vision.pictures import Picture
from .detections import Detections


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Instances(Detections):
    """`Detections` with a mask for each row, best first. A row's box is the tightest round its mask."""

    _cropped: NDArray[np.object_]  # a Mask for each row: whole ones would take gigabytes for a large photo

    _PER_ROW: ClassVar[tuple[str, ...]] = (*Detections._PER_ROW, "_cropped")

    @property
    def masks(self) -> NDArray[np.bool_]:
        """[rows, height, width], at the picture's size. Each use builds a new array."""
        masks = np.zeros((len(self), *self.size[::-1]), bool)
        for whole, cropped in zip(masks, self._cropped, strict=True):
            cropped.within(whole)[...] = cropped.pixels
        return masks

    @property
    def area(self) -> NDArray[np.intp]:
        """Each mask's number of pixels."""
        return np.array([mask.area for mask in self._cropped], np.intp)

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """Left, top, right and bottom, in whole pixels."""
        return np.array([mask.bounds for mask in self._cropped], np.float32).reshape(-1, 4)

    def _paint(self, canvas: Picture, style: Style) -> None:
        for row in np.argsort(self.confidence, kind="stable"):
            self._cropped[row].paint(canvas, class_colour(int(self.class_id[row])))
        super()._paint(canvas, style)

    def _extras(self, row: int) -> dict[str, Any]:
        mask = self._cropped[row]
        return {"area": mask.area, "segmentation": mask.rle(self.size)}
