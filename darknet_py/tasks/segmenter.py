"""From a picture to its instances: fit, forward pass, decoding, and masks at the picture's size."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..errors import DarknetError, Size, checked_call, checked_choice, checked_fraction, checked_size
from ..formats.files import PathLike
from ..heads.solo import SoloHead
from ..importers.names import Names, class_names, reported_classes
from ..network import Network, as_network, backend_of, model_of, resized_network
from ..ops import Tensor
from ..ops.gemm import Gemm
from ..task import require_task
from ..timing import span
from ..vision.boxes import from_corners
from ..vision.masks import Enlarger
from ..vision.pictures import Picture, Source, as_picture, path_of
from ..vision.resize import normalize_picture, scaled_to_fit
from .instances import Instances
from .pipeline import PictureTask, Prepared
from .solo import DecodedMasks, Decoder

MASK_NMS = ("matrix", "greedy")

# Each size of input needs a network of its own, and a folder of photos has a dozen sizes.
_MOST_NETWORKS = 16
_MOST_BYTES_IN_NETWORKS = 2 << 30


class Segmenter(PictureTask[Instances]):
    """Finds objects and their masks with a SOLOv2 model: a .pth or .gguf file, or a cfg and weights.

    names     a .names or .data file, or a list; by default the checkpoint's
    thresh    the final score to exceed; 0.3 by default
    mask_nms  "matrix" lowers the scores of overlapping masks; "greedy" removes them
    nms       for "greedy", the overlap above which the weaker mask of a class goes; 0 keeps both
    size      the (width, height) that pictures are scaled to fit, turned to suit each; by default the model's
    classes   the names or numbers of the only classes to report

    Other keywords are those of `load_network`.
    """

    @checked_call
    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names | None = None,
        *,
        thresh: float | None = None,
        mask_nms: str = "matrix",
        nms: float | None = None,
        size: Size | None = None,
        classes: Iterable[str | int] | None = None,
        **network_options: Any,
    ) -> None:
        checked_choice("mask_nms", mask_nms, MASK_NMS)
        if nms is not None and mask_nms != "greedy":
            raise DarknetError("nms is the overlap for greedy suppression; set mask_nms to greedy as well")
        # These are checked before the network, which takes seconds to load.
        thresh = None if thresh is None else checked_fraction("thresh", thresh)
        nms = None if nms is None else checked_fraction("nms", nms)
        size = checked_size(size)

        self.network = as_network(cfg, weights, network_options)
        task = require_task(self.network, "segment")
        if task.outputs != _head_of(self.network).sources:
            raise DarknetError("a segmenter needs the network's default outputs")
        self.thresh = task.thresh if thresh is None else thresh
        self.mask_nms = mask_nms
        self.nms = task.suppression.overlap if nms is None else nms
        _, height, width = task.input_shape
        self.size = size or task.fitting.box or (width, height)
        self._most_networks = _networks_to_keep(self.network, task.fitting.padded_size(self.size))
        self._networks = {(width, height): self.network}  # the least recently used first
        self.class_names = class_names(self.network, task.classes, names)
        self._reported = np.array(reported_classes(self.class_names, classes))

    @property
    def _gemm(self) -> Gemm:
        return backend_of(self.network).gemm

    def _scaled_size(self, picture: Picture) -> Size:
        """As in mmdetection, the picture's longer side goes along the box's longer side."""
        if self.network.task.fitting.method == "stretch":
            return self.size
        short, long = sorted(self.size)
        height, width = picture.shape[:2]
        return scaled_to_fit(picture, (short, long) if height > width else (long, short))

    def _prepare(self, source: Source) -> Prepared:
        picture = as_picture(source)
        fitting = self.network.task.fitting
        scaled = self._scaled_size(picture)
        x = normalize_picture(picture, fitting, scaled, fitting.padded_size(scaled))
        return Prepared(picture, path_of(source), x)

    def _network_for(self, size: Size) -> Network:
        """One network cannot serve all sizes with more padding, because the grids span the padded input."""
        others = self._networks.copy()  # replaced whole, so that threads need no lock
        network = others.pop(size, None) or resized_network(self.network, size)
        self._networks = dict([*others.items(), (size, network)][-self._most_networks :])
        return network

    def _infer(self, batch: Sequence[Prepared]) -> list[Instances]:
        return list(map(self._segment, batch))

    def _segment(self, item: Prepared) -> Instances:
        _, height, width = item.input.shape
        network = self._network_for((width, height))
        started = perf_counter()
        outputs = [output[0] for output in network.forward(item.input[None])]
        seconds = perf_counter() - started
        greedy_limit = None
        if self.mask_nms == "greedy":
            greedy_limit = self.nms or 1.0  # no overlap is above 1, so nms=0 keeps every mask
        decoded = Decoder(_head_of(network), self.thresh, greedy_limit, self._gemm)(outputs)
        with span("enlarge_masks"):
            return self._instances(item, decoded, seconds)

    def _instances(self, item: Prepared, decoded: DecodedMasks, seconds: float) -> Instances:
        _, map_height, map_width = decoded.probabilities.shape
        _, input_height, input_width = item.input.shape
        size = item.picture.shape[1], item.picture.shape[0]
        enlarger = Enlarger(
            maps=(map_width, map_height),
            padded=(input_width, input_height),
            scaled=self._scaled_size(item.picture),
            picture=size,
            gemm=self._gemm,
        )
        mask_thresh = _head_of(self.network).mask_thresh
        masks = {}
        for row in np.flatnonzero(self._reported[decoded.class_id]).tolist():
            if mask := enlarger.mask(decoded.probabilities[row], mask_thresh):
                masks[row] = mask
        bounds = np.array([mask.bounds for mask in masks.values()], np.float32).reshape(-1, 4)
        return Instances(
            xywhn=from_corners((bounds / (size * 2)).astype(np.float32)),
            confidence=decoded.score[list(masks)],
            class_id=decoded.class_id[list(masks)],
            class_names=self.class_names,
            size=size,
            path=item.path,
            image=item.picture,
            seconds=seconds,
            _cropped=np.array(list(masks.values()), object),
        )


def network_and_input(segmenter: Segmenter, source: Source) -> tuple[Network, Tensor]:
    """The network that a picture goes through, which depends on its shape, and that network's input."""
    x = segmenter._prepare(source).input
    return segmenter._network_for((x.shape[2], x.shape[1])), x


def _head_of(network: Network) -> SoloHead:
    head = network.task.mask_head
    assert head is not None
    return head


def _networks_to_keep(network: Network, size: Size) -> int:
    """How many networks for inputs of about this size fit in memory. A size past the limits is refused."""
    model = model_of(network).resized(size)
    bytes_each = 2 * model.stored_bytes + model.peak_activation_bytes()  # roughly, with packed weights
    return min(max(_MOST_BYTES_IN_NETWORKS // bytes_each, 2), _MOST_NETWORKS)
