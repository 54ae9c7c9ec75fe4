"""SOLOv2's decoding: from the grids and the mask features to scored masks, at the features' size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..heads.solo import SoloHead
from ..ops import Tensor
from ..ops.gemm import Gemm, blas, multiply
from ..timing import span
from ..vision.masks import greedy_nms, matrix_nms, overlaps

_LOGITS_AT_ONCE = 1 << 25  # 128 MiB: about 500 cells at 1333x800, which a trained model seldom picks


class PickedCells(NamedTuple):
    """A row for each pair of a cell and a class that may become an instance."""

    kernels: Tensor  # [cells, channels], with each picked cell once
    cell: NDArray[np.intp]  # its row of `kernels`
    class_id: NDArray[np.intp]
    score: Tensor
    min_area: NDArray[np.intp]


class DecodedMasks(NamedTuple):
    """A row for each instance, best first."""

    probabilities: Tensor  # [instances, height, width]
    class_id: NDArray[np.intp]
    score: Tensor


@dataclass(frozen=True)
class Decoder:
    """Makes masks from the outputs of the layers that feed a SOLOv2 head."""

    head: SoloHead
    thresh: float  # for the final score
    greedy_limit: float | None = None  # the IoU at which greedy NMS removes a mask; None for Matrix NMS
    gemm: Gemm = blas

    def __call__(self, outputs: Sequence[Tensor]) -> DecodedMasks:
        """`outputs` are one picture's, for each of the head's sources."""
        features, categories, kernels = self.head.split_outputs(outputs)
        with np.errstate(all="ignore"):
            with span("point_nms"):
                picked = self.pick(categories, kernels)
            return self.instances(picked, features)

    def pick(self, categories: Sequence[Tensor], kernels: Sequence[Tensor]) -> PickedCells:
        """Pick the cells whose score is high enough, and no less than the scores above and to the left.

        Later steps only lower a score, and only a better mask can lower it. So a cell that is already
        under the final threshold can be dropped now, and the result is the same.
        """
        floor = max(self.head.score_thresh, self.thresh)
        by_level = []
        earlier_cells = 0
        for level, logits, level_kernels in zip(self.head.levels, categories, kernels, strict=True):
            scores = _sigmoid(logits)
            class_id, y, x = np.unravel_index(np.flatnonzero(scores > floor), scores.shape)
            score = scores[class_id, y, x]
            up, left = np.maximum(y - 1, 0), np.maximum(x - 1, 0)
            peak = score >= scores[class_id, [up, y, up], [x, left, left]].max(axis=0)
            cells, cell = np.unique((y * scores.shape[2] + x)[peak], return_inverse=True)
            by_level.append(
                PickedCells(
                    kernels=level_kernels.reshape(len(level_kernels), -1)[:, cells].T,
                    cell=earlier_cells + cell,
                    class_id=class_id[peak],
                    score=score[peak],
                    min_area=np.full(len(cell), level.min_area),
                )
            )
            earlier_cells += len(cells)
        return PickedCells(*map(np.concatenate, zip(*by_level, strict=True)))

    def instances(self, picked: PickedCells, features: Tensor) -> DecodedMasks:
        head = self.head
        flat = features.reshape(len(features), -1)
        with span("dynamic_convolution"):
            packed, areas, maskness = self._measure(picked.kernels, flat)
        with span("mask_nms"):
            scores = picked.score * maskness[picked.cell]
            rows = np.flatnonzero((areas[picked.cell] > picked.min_area) & (scores > self.thresh))
            rows = rows[_best(scores[rows], head.nms_pre)]
            scores = self._suppress(packed[picked.cell[rows]], picked.class_id[rows], scores[rows])
            kept = np.flatnonzero((scores >= head.filter_thresh) & (scores > self.thresh))
            kept = kept[_best(scores[kept], head.max_instances)]
            rows = rows[kept]
        # Computing the few remaining masks again is cheaper than keeping them all.
        with span("dynamic_convolution"):
            logits = multiply(self.gemm, picked.kernels[picked.cell[rows]], flat) if len(rows) else flat[:0]
            probabilities = _sigmoid(logits).reshape(-1, *features.shape[1:])
        return DecodedMasks(probabilities, picked.class_id[rows], scores[kept])

    def _measure(
        self, kernels: Tensor, features: Tensor
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp], Tensor]:
        """Each kernel's mask as packed bits, its area, and its maskness: the mean probability inside it."""
        pixels = features.shape[1]
        thresh = np.float32(self.head.mask_thresh)
        logit_thresh = np.log(thresh / (1 - thresh))
        packed = np.empty((len(kernels), math.ceil(pixels / 8)), np.uint8)
        areas = np.empty(len(kernels), np.intp)
        totals = np.empty(len(kernels), np.float32)
        step = max(_LOGITS_AT_ONCE // pixels, 1)
        for start in range(0, len(kernels), step):
            for row, logits in enumerate(multiply(self.gemm, kernels[start : start + step], features), start):
                mask = logits > logit_thresh
                inside = _sigmoid(logits[mask])
                packed[row] = np.packbits(mask)
                areas[row] = len(inside)
                totals[row] = inside.sum()
        return packed, areas, (totals / areas).astype(np.float32)

    def _suppress(self, packed: NDArray[np.uint8], class_ids: NDArray[np.intp], scores: Tensor) -> Tensor:
        iou = overlaps(packed, class_ids, self.gemm)
        if self.greedy_limit is None:
            return scores * matrix_nms(iou, self.head.nms_kernel, self.head.sigma)
        return np.where(greedy_nms(iou, self.greedy_limit), scores, np.float32(0))


def _sigmoid(logits: Tensor) -> Tensor:
    return 1 / (1 + np.exp(-logits))


def _best(scores: Tensor, count: int) -> NDArray[np.intp]:
    """The indices of the highest scores, best first."""
    return np.argsort(-scores, kind="stable")[:count]
