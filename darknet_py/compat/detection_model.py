"""OpenCV 4's `dnn_DetectionModel` for Darknet files, which OpenCV 5 no longer reads."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import checked_fraction, checked_size, checked_switch
from ..formats.files import PathLike
from ..network import Network, find_candidates
from ..task import require_task
from ..vision.pictures import Picture, as_picture
from .net import Net, Scalar, checked_scalar, lowest_score_floor, readNet

Found = tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]]


class DetectionModel:
    """As in OpenCV, nothing is scaled or swapped until `setInputParams` says so."""

    def __init__(self, model: PathLike | Net, config: PathLike = "", **options: Any) -> None:
        self._net = model if isinstance(model, Net) else readNet(model, config, **options)
        require_task(self._net._network, "detect")
        self._across_classes = False
        self.setInputParams()

    def setInputParams(
        self,
        scale: Scalar = 1.0,
        size: Sequence[int] | None = None,
        mean: Scalar = 0.0,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """Darknet models want `scale=1 / 255, swapRB=True`. With no size, the cfg's is used."""
        self._size: tuple[int, int] | None = None
        self.setInputScale(scale).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)
        if size is not None and checked_scalar("size", size).any():
            self.setInputSize(size)

    def setInputSize(self, size: Sequence[int] | int, height: int = 0) -> "DetectionModel":
        sides = list(map(int, checked_scalar("size", size)))
        self._size = checked_size(sides if len(sides) > 1 else [*sides, height])
        return self

    def setInputScale(self, scale: Scalar) -> "DetectionModel":
        self._scale = checked_scalar("scale", scale)
        return self

    def setInputMean(self, mean: Scalar) -> "DetectionModel":
        self._mean = checked_scalar("mean", mean).tolist()
        return self

    def setInputSwapRB(self, swapRB: bool) -> "DetectionModel":
        self._swap = checked_switch("swapRB", swapRB)
        return self

    def setInputCrop(self, crop: bool) -> "DetectionModel":
        self._crop = checked_switch("crop", crop)
        return self

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def setPreferableBackend(self, backendId: int) -> "DetectionModel":
        return self

    def setPreferableTarget(self, targetId: int) -> "DetectionModel":
        return self

    def detect(
        self, frame: Picture, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> Found | tuple[tuple[()], tuple[()], tuple[()]]:
        """Class ids, confidences and (left, top, width, height) rectangles; or three empty tuples."""
        checked_fraction("confThreshold", confThreshold)
        checked_fraction("nmsThreshold", nmsThreshold)
        network = self._net._network_for(self._size, [])
        picture = as_picture(frame, network.input_shape[0])
        floor = lowest_score_floor(network)
        # OpenCV keeps a score that equals the threshold.
        thresh = max(floor, float(np.nextafter(np.float32(confThreshold), np.float32(0))))
        ((boxes, _, scores),) = find_candidates(network, self._blob(picture, network), thresh)

        scored = scores.any(axis=1)
        ids = scores[scored].argmax(axis=1).astype(np.int32)
        confidences = scores[scored].max(axis=1)
        rectangles = _rectangles(boxes[scored], picture.shape[1], picture.shape[0])
        kept = np.arange(len(ids))
        if nmsThreshold and len(ids):
            groups = [kept] if self._across_classes else [kept[ids == at] for at in np.unique(ids)]
            survivors = [
                cv2.dnn.NMSBoxes(rectangles[rows].tolist(), confidences[rows], confThreshold, nmsThreshold)
                for rows in groups
            ]
            kept = np.concatenate([rows[list(at)] for rows, at in zip(groups, survivors, strict=True)])
        return (ids[kept], confidences[kept], rectangles[kept]) if len(kept) else ((), (), ())

    def _blob(self, picture: Picture, network: Network) -> NDArray[np.float32]:
        channels, height, width = network.input_shape
        blob = cv2.dnn.blobFromImage(picture, 1.0, (width, height), self._mean, self._swap, self._crop)
        blob *= self._scale.reshape(-1, 1, 1)[:channels]
        return blob


def _rectangles(boxes: NDArray[np.float32], width: int, height: int) -> NDArray[np.int32]:
    """OpenCV's whole-number arithmetic: a box that starts outside the frame is moved in, not cut."""
    frame = np.array([width, height])
    pixels = np.nan_to_num(boxes * np.tile(frame, 2).astype(np.float32)).clip(-1e9, 1e9).astype(np.int64)
    corner = np.clip(pixels[:, :2] - pixels[:, 2:] // 2, 0, frame - 1)
    return np.hstack([corner, np.clip(pixels[:, 2:], 1, frame - corner)]).astype(np.int32)
