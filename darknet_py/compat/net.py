"""OpenCV 4's `dnn.Net` for Darknet files, which OpenCV 5 no longer reads."""

import dataclasses
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from ..dialects import ALEXEYAB
from ..errors import DarknetError, Size, suggestion
from ..formats.files import PathLike, locate, write_bytes
from ..heads.base import zero_up_to
from ..heads.region import RegionHead
from ..layers.base import Layer
from ..layers.heads import Head
from ..layers.region import Region
from ..layers.yolo import Yolo
from ..network import Network, load_network, model_of
from ..ops import Tensor
from ..vision import nms

Scalar: TypeAlias = float | Sequence[float]  # one number, or one for each channel
Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[np.uint8]  # a file's contents

# OpenCV's batch norm has an epsilon that neither C program uses.
_OPENCV = ALEXEYAB._replace(variance_epsilon=1e-6, shortcut_crops=True)

# How OpenCV's layer names begin, where that is not the section's name.
_PREFIXES = {
    "convolutional": "conv",
    "connected": "fullyConnected",
    "maxpool": "pool",
    "dropout": "identity",
    "cost": "identity",
}


class Net:
    """What `readNet` gives. Scripts decode the rows of `forward`, or hand it to `DetectionModel`."""

    def __init__(
        self, cfg: PathLike | Buffer, weights: PathLike | Buffer | None, options: dict[str, Any]
    ) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._files = [self._on_disk(cfg, "buffer.cfg")]
        if weights is not None:
            self._files.append(self._on_disk(weights, "buffer.weights"))
        self._options = {"dialect": _OPENCV, **options}
        self._network = load_network(*self._files, **self._options)
        names = [_names_of(layer) for layer in self._network.layers]
        self._names = tuple(name for of_layer in names for name in of_layer)
        self._indices = {of_layer[-1]: index for index, of_layer in enumerate(names)}
        self._blob: Tensor | None = None
        self._ticks = 0

    def empty(self) -> bool:
        """A net is never empty, because reading a bad model raises an error."""
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        return self._names

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """The places of the output layers in `getLayerNames`, counting from 1."""
        return np.array([self._names.index(name) + 1 for name in self.getUnconnectedOutLayersNames()], "i4")

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        ends = [head.index for head in self._network.task.heads] or [len(self._network.layers) - 1]
        return tuple(name for name, index in self._indices.items() if index in ends)

    def setInput(
        self, blob: NDArray[Any], name: str = "", scalefactor: float = 1.0, mean: Scalar = 0.0
    ) -> None:
        """[pictures, channels, height, width], of any size that the layers can take."""
        if not (isinstance(blob, np.ndarray) and blob.ndim == 4 and blob.size and blob.dtype.kind in "uif"):
            raise DarknetError("setInput takes a 4-dimensional array, such as cv2.dnn.blobFromImage gives")
        # As in any cv::Scalar, one number is for the first channel only.
        means = np.pad(checked_scalar("mean", mean), (0, blob.shape[1]))[: blob.shape[1], None, None]
        self._blob = np.subtract(blob, means, dtype=np.float32)
        self._blob *= checked_scalar("scalefactor", scalefactor)[0]

    def forward(self, outputName: str | Iterable[str] | None = None) -> Tensor | tuple[Tensor, ...]:
        """One layer's output, by default the last's; or for several names, a tuple."""
        if outputName is None or isinstance(outputName, str) or not isinstance(outputName, Iterable):
            return self._outputs([self._names[-1] if outputName in (None, "") else str(outputName)])[0]
        return self._outputs(list(outputName))

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last `forward` in `cv2.getTickCount`'s ticks. Layers run fused, so the last has them all."""
        by_layer = np.zeros(len(self._names))
        by_layer[-1] = self._ticks
        return self._ticks, by_layer

    def setPreferableBackend(self, backendId: int) -> None:
        """Accepted and ignored; pass `device=` when loading."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Accepted and ignored; pass `device=` when loading."""

    def _outputs(self, names: Sequence[str]) -> tuple[Tensor, ...]:
        if self._blob is None:
            raise DarknetError("call setInput before forward")
        indices = [self._index_of(name) for name in names]
        network = self._network_for((self._blob.shape[3], self._blob.shape[2]), indices)
        started = cv2.getTickCount()
        outputs = dict(zip(network.outputs, network.forward(self._blob), strict=True))
        layers = network.layers
        shaped = tuple(_as_opencv_gives(layers, at, outputs[at]) for at in indices)
        self._ticks = cv2.getTickCount() - started
        return shaped

    def _index_of(self, name: str) -> int:
        if not isinstance(name, str) or name not in self._names:
            outputs = self.getUnconnectedOutLayersNames()
            raise DarknetError(f"there is no layer {name!r}; {suggestion(str(name), outputs)}")
        if name not in self._indices:
            whole = next(each for each in self._names[self._names.index(name) :] if each in self._indices)
            raise DarknetError(f"{name} is fused into {whole}, and has no output of its own")
        return self._indices[name]

    def _network_for(self, size: Size | None, outputs: Sequence[int]) -> Network:
        """OpenCV takes any size, and gives any layer, at any time. Here a change plans the network again."""
        current = self._network.input_shape[:0:-1]  # width, height
        if (size or current) != current or not set(outputs) <= set(self._network.outputs):
            wanted = sorted({*outputs, *model_of(self._network).default_outputs})
            changes: dict[str, Any] = {"size": size or current, "outputs": wanted}
            self._network = load_network(*self._files, **self._options | changes)
        return self._network

    def _on_disk(self, source: PathLike | Buffer, name: str) -> Path:
        """Weights are read again for each new size, so a buffer's file lasts as long as the net."""
        if not isinstance(source, bytes | bytearray | memoryview | np.ndarray):
            return locate(source).absolute()
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="darknet-")
        path = Path(self._folder.name, name)
        write_bytes(path, bytes(source))
        return path


def readNetFromDarknet(
    cfgFile: PathLike | Buffer | None = None,
    darknetModel: PathLike | Buffer | None = None,
    *,
    bufferCfg: Buffer | None = None,
    bufferModel: Buffer | None = None,
    **options: Any,
) -> Net:
    """From files, or from their contents. `options` go to `darknet_py.load_network`."""
    cfg = _first_given(cfgFile, bufferCfg)
    weights = _first_given(darknetModel, bufferModel)
    if cfg is None:
        raise DarknetError("missing the cfg, as a path or as a buffer")
    return Net(cfg, weights, options)


def readNet(
    model: PathLike | None = None,
    config: PathLike | Buffer = "",
    framework: str | Buffer = "",
    *,
    bufferModel: Buffer | None = None,
    bufferConfig: Buffer | None = None,
    **options: Any,
) -> Net:
    """The weights and the cfg, in either order; or "darknet", and then the contents of both."""
    if not isinstance(framework, str):
        return readNetFromDarknet(framework, config, **options)
    if model is None or bufferConfig is not None:
        return readNetFromDarknet(bufferConfig, bufferModel, **options)
    if _first_given(config) is None or os.fspath(locate(model)).lower().endswith(".cfg"):
        return readNetFromDarknet(model, config, **options)
    return readNetFromDarknet(config, model, **options)


def checked_scalar(name: str, value: Scalar) -> Tensor:
    with suppress(TypeError, ValueError):
        numbers = np.array(value, np.float32, ndmin=1)
        if numbers.ndim == 1 and 1 <= len(numbers) <= 4 and np.isfinite(numbers).all():
            return numbers
    raise DarknetError(f"{name} must be a number, or one for each channel, not {value!r:.60}")


def lowest_score_floor(network: Network) -> float:
    return min(_score_floor(layer) for layer in network.layers if isinstance(layer, Head))


def _score_floor(head: Head) -> float:
    """Whatever the caller's threshold, OpenCV zeroes the class scores up to this."""
    return head.section.number("thresh", 0.001 if isinstance(head, Region) else 0.2)


def _first_given(*sources: PathLike | Buffer | None) -> PathLike | Buffer | None:
    """OpenCV takes an empty string, like None, for an argument that is left out."""
    for source in sources:
        if source is not None and not (isinstance(source, str) and not source):
            return source
    return None


def _names_of(layer: Layer) -> list[str]:
    """OpenCV makes several layers of one section. It numbers an activation as the section after."""
    at = layer.index
    kind = _PREFIXES.get(layer.type, layer.type)
    if isinstance(layer, Head):
        return [f"permute_{at}", "detection_out" if isinstance(layer, Region) else f"{kind}_{at}"]
    names = [f"{kind}_{at}"]
    if kind == "route":
        names = _route_names(layer)
    if getattr(layer, "batch_normalize", False):
        names.append(f"bn_{at}")
    if (activation := getattr(layer, "activation", "linear")) != "linear":
        names.append(f"{activation}_{at + 1}")
    return names


def _route_names(route: Layer) -> list[str]:
    at = route.index
    is_sliced = route.section.integer("groups", 1) > 1
    if len(route.sources) == 1:
        return [f"slice_{at}" if is_sliced else f"identity_{at}"]
    slices = [f"slice_{at + n}" for n in range(len(route.sources))] if is_sliced else []
    return [*slices, f"concat_{at}"]


def _as_opencv_gives(layers: Sequence[Layer], index: int, batch: Tensor) -> Tensor:
    head = layers[index]
    if isinstance(head, Yolo | Region):
        tables = [_rows(head, output) for output in batch]
        return tables[0] if len(tables) == 1 else np.stack(tables)
    while index and layers[index].type in ("softmax", "cost", "dropout"):  # these keep their input's shape
        index -= 1
    return batch.reshape(len(batch), *layers[index].output_shape)


def _rows(head: Yolo | Region, output: Tensor) -> Tensor:
    """[rows * columns * anchors, 5 + classes]: a box as fractions, its objectness, and its scores."""
    record = head.record
    if isinstance(record, RegionHead):  # OpenCV keeps the rows of low objectness, without their scores
        record = dataclasses.replace(record, least_objectness=0.0)
    with np.errstate(all="ignore"):
        boxes, objectness, scores = record.decode(np.nan_to_num(output, copy=False), -np.inf)
    zero_up_to(scores, _score_floor(head))
    if isinstance(head, Region) and head.record.least_objectness:
        scores[objectness < head.record.least_objectness] = 0
    limit = 0.4 if isinstance(head, Region) else head.section.number("nms_threshold", 0)
    if limit:
        nms.suppress(boxes, scores, limit)
    return np.column_stack([boxes, objectness, scores])
