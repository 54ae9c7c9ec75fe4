"""The head of YOLOv1."""

from dataclasses import dataclass

import numpy as np

from ..graph import Node, concat
from ..ops import Tensor
from ..ops.softmax import softmax
from .base import BoxHead, Candidates, zero_up_to
from .tables import image_centres


@dataclass(frozen=True, kw_only=True)
class DetectionHead(BoxHead):
    """Three flat blocks: [cell][classes], [cell][box] objectness and [cell][box][x, y, width, height]."""

    type = "detection"
    type_id = 5
    undoes_letterbox = False

    side: int  # of the square grid, in cells
    boxes: int  # in each cell
    coords: int  # for each box
    softmax: bool  # over the classes
    sqrt: bool  # the network predicts the square roots of widths and heights

    def activate(self, x: Tensor) -> Tensor:
        y = x.flatten()
        if self.softmax:
            classes, _, _ = self._split_blocks(y)
            classes[:] = softmax(classes)
        return y

    def decode(self, output: Tensor, thresh: float, hier: float = 0.5) -> Candidates:
        classes, objectness, geometry = self._split_blocks(output.ravel())
        scores = zero_up_to(objectness[:, :, None] * classes[:, None], thresh)
        found = np.nonzero(scores.any(axis=2))
        rows, columns = np.divmod(found[0], self.side)
        boxes = geometry.reshape(len(geometry), self.boxes, -1)[found][:, :4].copy()
        boxes[:, :2] = (boxes[:, :2] + np.stack([columns, rows], axis=1)) / self.side
        if self.sqrt:
            boxes[:, 2:] **= 2
        return Candidates(boxes, objectness[found], scores[found])

    def decode_graph(self, output: Node) -> tuple[Node, Node]:
        cells = self.side**2
        objectness_start, geometry_start = self._block_starts
        objectness = output[objectness_start:geometry_start].reshape(cells, -1, 1)
        scores = objectness * output[:objectness_start].reshape(cells, 1, -1)
        geometry = output[geometry_start:].reshape(-1, self.coords)
        centres = image_centres(geometry[:, :2], self.side, self.side)
        sizes = geometry[:, 2:4]
        if self.sqrt:
            sizes = sizes * sizes
        return concat([centres, sizes], 1), scores.reshape(-1, self.classes)

    @property
    def _block_starts(self) -> tuple[int, int]:
        """Where the second and the third block begin."""
        cells = self.side**2
        return cells * self.classes, cells * (self.classes + self.boxes)

    def _split_blocks(self, flat: Tensor) -> list[Tensor]:
        """Return views of the three blocks, each with a row for each cell."""
        return [block.reshape(self.side**2, -1) for block in np.split(flat, self._block_starts)]
