"""SOLOv2's decoding: from the grids and the mask features to scored masks, at the features' size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..layers.solo import Solo
from ..ops import Tensor
from ..ops.gemm import Gemm, blas, multiply
from ..timing import span
from ..vision.masks import greedy_nms, matrix_nms, overlaps

_LOGITS_AT_ONCE = 1 << 25  # 128 MiB: about 500 cells at 1333x800, which a trained model seldom picks


class Picked(NamedTuple):
    """A row for each pair of a cell and a class that may become an instance."""

    kernels: Tensor  # [cells, channels], with each picked cell once
    cell: NDArray[np.intp]  # its row of `kernels`
    class_id: NDArray[np.intp]
    score: Tensor
    min_area: NDArray[np.intp]


class Decoded(NamedTuple):
    """A row for each instance, best first."""

    probabilities: Tensor  # [instances, height, width]
    class_id: NDArray[np.intp]
    score: Tensor


@dataclass(frozen=True)
class Decoder:
    head: Solo
    thresh: float  # for the final score
    greedy_limit: float | None = None  # the IoU at which greedy NMS removes a mask; None for Matrix NMS
    gemm: Gemm = blas

    def __call__(self, outputs: Sequence[Tensor]) -> Decoded:
        """`outputs` are one picture's, for each of the head's sources."""
        features, categories, kernels = self.head.parts(outputs)
        with np.errstate(all="ignore"):
            with span("point_nms"):
                picked = self.pick(categories, kernels)
            return self.instances(picked, features)

    def pick(self, categories: Sequence[Tensor], kernels: Sequence[Tensor]) -> Picked:
        """The cells whose score is high enough, and no less than those above them and to their left.

        Scores only fall from here on, and only better masks make them fall. So whatever is already
        under the final threshold can go now, and the result is the same.
        """
        floor = max(self.head.score_thresh, self.thresh)
        levels, picked = [], 0
        for logits, level_kernels, min_area in zip(categories, kernels, self.head.min_areas, strict=True):
            scores = _sigmoid(logits)
            class_id, y, x = np.unravel_index(np.flatnonzero(scores > floor), scores.shape)
            up, left, score = np.maximum(y - 1, 0), np.maximum(x - 1, 0), scores[class_id, y, x]
            peak = score >= scores[class_id, [up, y, up], [x, left, left]].max(axis=0)
            cells, cell = np.unique((y * scores.shape[2] + x)[peak], return_inverse=True)
            chosen = level_kernels.reshape(len(level_kernels), -1)[:, cells].T
            levels.append((chosen, picked + cell, class_id[peak], score[peak], np.full(len(cell), min_area)))
            picked += len(cells)
        return Picked(*map(np.concatenate, zip(*levels, strict=True)))

    def instances(self, picked: Picked, features: Tensor) -> Decoded:
        head, flat = self.head, features.reshape(len(features), -1)
        with span("dynamic_convolution"):
            packed, areas, certainty = self._measure(picked.kernels, flat)
        with span("mask_nms"):
            scores = picked.score * certainty[picked.cell]
            rows = np.flatnonzero((areas[picked.cell] > picked.min_area) & (scores > self.thresh))
            rows = rows[_best(scores[rows], head.nms_pre)]
            scores = self._suppressed(packed[picked.cell[rows]], picked.class_id[rows], scores[rows])
            kept = np.flatnonzero((scores >= head.filter_thresh) & (scores > self.thresh))
            kept = kept[_best(scores[kept], head.max_instances)]
            rows = rows[kept]
        with span(
            "dynamic_convolution"
        ):  # again for the few that are left, which is cheaper than keeping all
            logits = multiply(self.gemm, picked.kernels[picked.cell[rows]], flat) if len(rows) else flat[:0]
            probabilities = _sigmoid(logits).reshape(-1, *features.shape[1:])
        return Decoded(probabilities, picked.class_id[rows], scores[kept])

    def _measure(
        self, kernels: Tensor, features: Tensor
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp], Tensor]:
        """Each kernel's mask as packed bits, its area, and the mean probability inside it."""
        pixels, thresh = features.shape[1], np.float32(self.head.mask_thresh)
        cut = np.log(thresh / (1 - thresh))  # as a logit
        packed = np.empty((len(kernels), math.ceil(pixels / 8)), np.uint8)
        areas, totals = np.empty(len(kernels), np.intp), np.empty(len(kernels), np.float32)
        step = max(_LOGITS_AT_ONCE // pixels, 1)
        for start in range(0, len(kernels), step):
            for row, logits in enumerate(multiply(self.gemm, kernels[start : start + step], features), start):
                inside = _sigmoid(logits[mask := logits > cut])
                packed[row], areas[row], totals[row] = np.packbits(mask), len(inside), inside.sum()
        return packed, areas, (totals / areas).astype(np.float32)

    def _suppressed(self, packed: NDArray[np.uint8], class_ids: NDArray[np.intp], scores: Tensor) -> Tensor:
        iou = overlaps(packed, class_ids, self.gemm)
        if self.greedy_limit is None:
            return scores * matrix_nms(iou, self.head.nms_kernel, self.head.sigma)
        return scores * greedy_nms(iou, self.greedy_limit)


def _sigmoid(logits: Tensor) -> Tensor:
    return 1 / (1 + np.exp(-logits))


def _best(scores: Tensor, count: int) -> NDArray[np.intp]:
    return np.argsort(-scores, kind="stable")[:count]
