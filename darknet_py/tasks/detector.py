"""From a picture to its detections: fit, forward pass, boxes and non-maximum suppression."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..formats.files import PathLike
from ..network import Network, find_candidates, load_network, model_of
from ..timing import span
from ..vision.boxes import Boxes, undo_letterbox
from ..vision.nms import suppress
from ..vision.pictures import Source, as_picture, path_of
from ..vision.resize import fit_picture
from .detections import Detections
from .names import Names, class_ids, class_names
from .pipeline import PictureTask, Prepared, stacked_inputs

DEFAULT_NMS = 0.45

# A box's size is an exponential, which wild weights overflow. Below this it is finite in pixels too.
_LARGEST_BOX = 1e28


class Listing(NamedTuple):
    """Darknet's list of detections for one picture, as do_nms_sort leaves it."""

    boxes: Boxes  # [boxes, 4], relative to the picture
    scores: NDArray[np.float32]  # [boxes, classes], zero where below the threshold or suppressed
    size: tuple[int, int]  # the picture's width and height
    seconds: float  # in the network


class Detector(PictureTask[Detections]):
    """Finds objects with a YOLO model.

    names       a .names or .data file, or a list; by default they are looked for beside the cfg
    thresh      the confidence to exceed; by default the dialect's
    nms         the overlap above which the weaker of two boxes of a class goes; 0 keeps both
    letter_box  pad pictures to the network's shape, or stretch them; by default as the dialect and cfg say
    hier        how sure a softmax tree must be to name a finer class
    classes     the names or numbers of the only classes to report

    Other keywords are those of `load_network`.
    """

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names | None = None,
        *,
        thresh: float | None = None,
        nms: float | None = None,
        letter_box: bool | None = None,
        hier: float = 0.5,
        classes: Iterable[str | int] | None = None,
        **network_options: Any,
    ) -> None:
        if isinstance(cfg, Network) and (weights is not None or network_options):
            raise TypeError("a network that is already loaded takes no weights or network options")
        self.network = cfg if isinstance(cfg, Network) else load_network(cfg, weights, **network_options)
        model = model_of(self.network)
        if not model.heads:
            raise DarknetError(
                f"{model.cfg_path} has no [yolo], [region] or [detection] layer, so it is not a detector; "
                "try `darknet classify` or `darknet segment`"
            )
        self.thresh = _fraction("thresh", model.dialect.thresh if thresh is None else thresh)
        self.nms = _fraction("nms", DEFAULT_NMS if nms is None else nms)
        self.hier = _fraction("hier", hier)
        self.letter_box = model.letter_box if letter_box is None else letter_box
        self.class_names = class_names(model, max(head.classes for head in model.heads), names)
        self._reported = np.array([not name.startswith("dont_show") for name in self.class_names])
        if classes is not None:
            wanted = class_ids([classes] if isinstance(classes, str) else classes, self.class_names)
            self._reported = np.isin(np.arange(len(self.class_names)), wanted)

    def _prepare(self, source: Source) -> Prepared:
        channels, height, width = self.network.input_shape
        picture = as_picture(source, channels)
        fitted = fit_picture(picture, width, height, "letterbox" if self.letter_box else "stretch")
        path = path_of(source)
        return Prepared(as_picture(source) if channels == 1 and path is None else picture, path, fitted)

    def _listings(self, batch: Sequence[Prepared]) -> list[Listing]:
        head = model_of(self.network).heads[-1]
        _, input_height, input_width = self.network.input_shape
        started = perf_counter()
        found = find_candidates(self.network, stacked_inputs(batch), self.thresh, self.hier)
        seconds = (perf_counter() - started) / len(batch)

        listings = []
        for item, (boxes, _, scores) in zip(batch, found, strict=True):
            size = item.picture.shape[1], item.picture.shape[0]
            with span("get_network_boxes"):
                if not np.abs(boxes).max(initial=0) < _LARGEST_BOX:
                    finite = np.abs(boxes).max(axis=1) < _LARGEST_BOX
                    boxes, scores = boxes[finite], scores[finite]
                if self.letter_box and head.undoes_letterbox:
                    boxes = undo_letterbox(boxes, size, (input_width, input_height))
            if self.nms:
                with span("do_nms_sort"):
                    order = suppress(boxes, scores, self.nms, head.nms_exponent)
                    boxes, scores = boxes[order], scores[order]
            listings.append(Listing(boxes, scores, size, seconds))
        return listings

    def _infer(self, batch: Sequence[Prepared]) -> list[Detections]:
        return [self._detections(*pair) for pair in zip(batch, self._listings(batch), strict=True)]

    def _detections(self, item: Prepared, listing: Listing) -> Detections:
        rows, classes = np.logical_and(listing.scores, self._reported).nonzero()
        reread = item.picture.shape[2] == 1  # a file decoded for a grey network is still drawn in colour
        return Detections(
            xywhn=listing.boxes[rows],
            confidence=listing.scores[rows, classes],
            class_id=classes,
            class_names=self.class_names,
            size=listing.size,
            path=item.path,
            image=None if reread else item.picture,
            seconds=listing.seconds,
        )


def _fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise DarknetError(f"{name} must be from 0 to 1, not {value}")
    return float(value)
