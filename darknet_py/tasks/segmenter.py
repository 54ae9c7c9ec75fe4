"""From a picture to its instances: fit, forward pass, decoding, and masks at the picture's size."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..errors import DarknetError, Size, checked_call, checked_choice, checked_fraction, checked_size
from ..formats.files import PathLike
from ..importers.names import Names, class_names, reported_classes
from ..importers.purpose import purpose_of
from ..layers.solo import Solo
from ..network import Network, as_network, backend_of, model_of, resized_network
from ..ops import Tensor
from ..timing import span
from ..vision.boxes import from_corners
from ..vision.masks import Enlarger
from ..vision.pictures import Picture, Source, as_picture, path_of
from ..vision.resize import normalized, scaled_to_fit
from .instances import Instances
from .pipeline import PictureTask, Prepared
from .solo import Decoded, Decoder

DEFAULT_THRESH = 0.3
DEFAULT_GREEDY_NMS = 0.3
MASK_NMS = ("matrix", "greedy")

# Each size of input needs a network of its own, and a folder of photos has a dozen sizes.
_MOST_NETWORKS, _MOST_BYTES_IN_NETWORKS = 16, 2 << 30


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
        self.thresh = checked_fraction("thresh", DEFAULT_THRESH if thresh is None else thresh)
        self.mask_nms, self.nms = (
            mask_nms,
            checked_fraction("nms", DEFAULT_GREEDY_NMS if nms is None else nms),
        )
        size = checked_size(size)

        self.network = as_network(cfg, weights, network_options)
        model = model_of(self.network)
        head = self._head
        if self.network.outputs != list(head.sources):
            raise DarknetError("a segmenter needs the network's default outputs")
        _, height, width = model.input_shape
        # `box` is the network's size before padding, so it lapses if that size has been changed.
        box = head.box if head.box and self._padded(head.box) == (width, height) else (width, height)
        self.size = size or box
        largest = model.resized(self._padded(self.size))  # which refuses a size that is past the limits
        self.class_names = class_names(model, head.classes, names)
        self._reported = np.array(reported_classes(self.class_names, classes))
        each = 2 * model.stored_bytes + largest.peak_activation_bytes()  # roughly, with packed weights
        self._most_networks = min(max(_MOST_BYTES_IN_NETWORKS // each, 2), _MOST_NETWORKS)
        self._networks = {(width, height): self.network}  # the least recently used first

    @property
    def _head(self) -> Solo:
        return _head_of(self.network)

    def _scaled(self, picture: Picture) -> Size:
        """As in mmdetection, the picture's longer side goes along the box's longer side."""
        if not self._head.keep_ratio:
            return self.size
        short, long = sorted(self.size)
        return scaled_to_fit(picture, (short, long) if picture.shape[0] > picture.shape[1] else (long, short))

    def _padded(self, scaled: Size) -> Size:
        width, height = (side + -side % self._head.pad_to for side in scaled)
        return width, height

    def _prepare(self, source: Source) -> Prepared:
        picture = as_picture(source)
        scaled = self._scaled(picture)
        fitted = normalized(picture, self._head, scaled, self._padded(scaled))
        return Prepared(picture, path_of(source), fitted)

    def _network_for(self, size: Size) -> Network:
        """Padding further, to one size for all, would be wrong: the grids span the padded input."""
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
        greedy_limit = (self.nms or 1.0) if self.mask_nms == "greedy" else None
        decoded = Decoder(_head_of(network), self.thresh, greedy_limit, backend_of(network).gemm)(outputs)
        with span("enlarge_masks"):
            return self._instances(item, decoded, seconds)

    def _instances(self, item: Prepared, decoded: Decoded, seconds: float) -> Instances:
        maps, padded = (array.shape[:0:-1] for array in (decoded.probabilities, item.input))
        size = item.picture.shape[1], item.picture.shape[0]
        enlarger = Enlarger(maps, padded, self._scaled(item.picture), size, backend_of(self.network).gemm)
        masks = {
            row: mask
            for row in np.flatnonzero(self._reported[decoded.class_id]).tolist()
            if (mask := enlarger.mask(decoded.probabilities[row], self._head.mask_thresh))
        }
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
    """The network that a picture goes through, which depends on its shape, and what that is given."""
    x = segmenter._prepare(source).input
    return segmenter._network_for((x.shape[2], x.shape[1])), x


def _head_of(network: Network) -> Solo:
    head = purpose_of(model_of(network), "segment").solo
    assert head is not None
    return head
