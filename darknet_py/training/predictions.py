"""A [yolo] head's output for a batch, seen as a table with one row for each predicted box."""

import math

import numpy as np
from numpy.typing import NDArray

from ..layers.yolo import Yolo
from ..ops import Tensor
from ..vision.boxes import Boxes, iou

Indices = NDArray[np.intp]

# The columns of a row: x, y, width and height, then objectness, then a score for each class.
BOX = slice(0, 4)
OBJECTNESS = 4
FIRST_CLASS = 5
CLASSES = slice(FIRST_CLASS, None)


class Predictions:
    """The rows are ordered by picture, then by anchor, then by cell."""

    def __init__(self, head: Yolo, output: Tensor) -> None:
        """`output` is [pictures, channels, rows, columns]."""
        pictures, _, rows, columns = output.shape
        self.grid = pictures, len(head.anchors), rows, columns
        self.grid_size = np.array([columns, rows], np.float32)
        self.new_coords = head.new_coords
        self.planes = output.reshape(-1, head.entries, rows * columns)  # [pictures * anchors, entries, cells]
        self.objectness = self.planes[:, OBJECTNESS].ravel()

        _, anchor, row, column = np.indices(self.grid).reshape(4, -1)
        self.cell_corners = np.stack([column, row], axis=1, dtype=np.float32)
        self.anchors = head.anchors[anchor]
        offsets, sizes = np.hsplit(self.planes[:, BOX].swapaxes(1, 2).reshape(-1, 4), 2)
        anchor_scales = 4 * np.square(sizes) if head.new_coords else np.exp(sizes)
        self.boxes = np.hstack([(self.cell_corners + offsets) / self.grid_size, anchor_scales * self.anchors])

    def match(self, picture_of_truth: Indices, truths: Boxes) -> tuple[Tensor, Indices]:
        """Return each row's greatest IoU with a true box in its picture, and the index of that box."""
        best_iou = np.zeros(len(self.boxes), np.float32)
        best_truth = np.zeros(len(self.boxes), np.intp)
        rows_per_picture = math.prod(self.grid[1:])
        for picture in np.unique(picture_of_truth):
            rows = slice(picture * rows_per_picture, (picture + 1) * rows_per_picture)
            in_picture = np.flatnonzero(picture_of_truth == picture)
            ious = iou(truths[in_picture], self.boxes[rows])
            best_iou[rows] = ious.max(axis=0)
            best_truth[rows] = in_picture[ious.argmax(axis=0)]
        return best_iou, best_truth


class Foreground:
    """The few predictions that lie near a true box, with a delta for each of their entries."""

    def __init__(self, predictions: Predictions, rows: Indices) -> None:
        self._predictions = predictions
        self._rows = rows
        self._plane, self._cell = np.divmod(rows, predictions.planes.shape[2])
        self.output = predictions.planes[self._plane, :, self._cell]  # [rows, entries]
        self.boxes = predictions.boxes[rows]
        self.delta = np.zeros_like(self.output)

    def encode(self, rows: Indices, boxes: Boxes) -> Tensor:
        """Return the outputs with which these rows of the foreground would predict these boxes."""
        predictions = self._predictions
        prediction_rows = self._rows[rows]
        offsets = boxes[:, :2] * predictions.grid_size - predictions.cell_corners[prediction_rows]
        anchor_scales = boxes[:, 2:] / predictions.anchors[prediction_rows]
        sizes = np.sqrt(anchor_scales / 4) if predictions.new_coords else np.log(anchor_scales)
        return np.hstack([offsets, sizes])

    def all_deltas(self, background: Tensor, scale: float) -> Tensor:
        """Return the deltas of every prediction, as planes. `background` has the other rows' objectness."""
        planes = np.zeros(self._predictions.planes.shape, np.float32)
        planes[:, OBJECTNESS] = scale * background.reshape(len(planes), -1)
        planes[self._plane, :, self._cell] = scale * self.delta
        return planes
