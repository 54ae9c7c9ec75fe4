"""Why a weights file is not the size that its cfg needs.

The file has no structure to go by, so each explanation is a change to the cfg that would make the
sizes agree to the byte.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ..formats.published import PUBLISHED
from ..formats.weights import VALUE_BYTES, Header, WeightsFile
from ..layers.base import INPUT, Layer
from ..layers.connected import Connected
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..layers.region import Detection, Region
from ..layers.softmax import Softmax
from ..layers.storage import extents
from ..layers.yolo import Yolo

_DOWNLOAD_AGAIN = "download the weights again, from a link to the raw file"
_OTHER_FILES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]": f"a web page; {_DOWNLOAD_AGAIN}",
    rb"GGUF": "a GGUF file; end its name in .gguf",
    rb"PK\x03\x04|\x80\x02\x8a\x0a": "a zip or PyTorch file; unpack it, or find Darknet weights",
    rb"\x1f\x8b\x08": "compressed with gzip; unpack it",
    rb"\x89HDF": "an HDF5 (Keras) file; find Darknet weights",
    rb"\xff\xd8\xff|\x89PNG": "a picture; give the weights before it",
    rb"(?s)[^\0]*\[net(work)?\]": "a cfg; give the weights after the cfg",
    rb"[^\0-\x08\x0e-\x1f]+\Z": f"text, perhaps a server's error message; {_DOWNLOAD_AGAIN}",
}


class Cause(NamedTuple):
    text: str  # with its remedy
    # If this is the cause, so many of the first layers in the file agree with the cfg. None means unknown.
    sound_layers: int | None = 0


def explain_size_mismatch(model: Model, file: WeightsFile, header: Header) -> str:
    """Write a message with both sizes, the place where the file ends, and the likely cause."""
    needed = header.size + model.stored_bytes
    sizes = f"{file.path} has {file.size} bytes, but {model.cfg_path} needs {needed}"
    if other := what_else(file):
        return f"{sizes}\nIt is {other}."
    if file.size > needed:
        place = f"{file.size - needed} are left over, which -force would ignore"
    elif file.size <= header.size:
        place = "too few for weights"
    else:
        layer = next(extent.layer for extent in extents(model, header.size) if extent.end >= file.size)
        side = "after" if _layer_ends(model, header)[layer.index] == file.size else "inside"
        place = f"it ends {side} layer {layer.index} [{layer.type}]"
    return f"{sizes}: {place}\n{likely_cause(model, file, header).text}."


def what_else(file: WeightsFile) -> str | None:
    """What the file is, with the remedy, if its first bytes show that it holds no Darknet weights."""
    return next((kind for start, kind in _OTHER_FILES.items() if re.match(start, file.start)), None)


def likely_cause(model: Model, file: WeightsFile, header: Header) -> Cause:
    surplus, odd_bytes = divmod(file.size - header.size - model.stored_bytes, VALUE_BYTES)
    if not odd_bytes and not what_else(file):
        exact = [
            *_published_for_another_cfg(file),
            *_backbone(model, file, header),
            *_other_classes(model, surplus),
            *_other_channels(model, surplus),
            *_fewer_layers(model, surplus),
        ]
        if exact:
            texts = [exact[0].text, *(cause.text.replace("It", "Or it", 1) for cause in exact[1:])]
            sound = [cause.sound_layers for cause in exact if cause.sound_layers is not None]
            return Cause(". ".join(texts), min(sound, default=0))
    published = PUBLISHED.get(Path(file.path).stem)
    if published and file.size < published.size == header.size + model.stored_bytes:
        return Cause(f"The download was cut short; run: darknet pull {Path(file.path).stem} -overwrite")
    if surplus >= 0:
        return Cause("It probably belongs to another cfg; use the one that it was trained with")
    if odd_bytes or file.size <= header.size:
        return Cause("Its download or copy was cut short; download it again")
    return Cause("Its download was cut short, or it belongs to another cfg or input size")


def _published_for_another_cfg(file: WeightsFile) -> Iterator[Cause]:
    for name, published in PUBLISHED.items():
        if published.size == file.size:
            yield Cause(
                f"It has the size of the published {name}.weights, which goes with cfg/{name}.cfg", None
            )


def _backbone(model: Model, file: WeightsFile, header: Header) -> Iterator[Cause]:
    ends = _layer_ends(model, header)
    if file.size > header.size and file.size in ends:
        last = ends.index(file.size)
        yield Cause(
            f"It is a backbone-only file that ends after layer {last}, for starting training; "
            "use the trained weights",
            last + ends.count(file.size),
        )


def _other_classes(model: Model, surplus: int) -> Iterator[Cause]:
    """Each class takes a fixed number of filters in the layers that feed the outputs."""
    feeders = []
    values_per_class = 0
    classes = 0
    for output in (model.layers[index] for index in model.default_outputs):
        feeder = _last_with_parameters(model, output)
        if not isinstance(feeder, Convolutional | Connected):
            return
        filters = feeder.output_shape[0]
        if isinstance(output, Yolo | Region):
            filters_per_class = len(output.anchors)
            classes = output.classes
        elif isinstance(output, Detection):
            filters_per_class = output.record.side**2
            classes = output.classes
        elif isinstance(output, Softmax) and output.inputs == filters:
            filters_per_class = 1
            classes = filters
        else:
            return
        feeders.append((feeder, filters_per_class))
        values_per_class += filters_per_class * _stored(feeder) // filters
    if not values_per_class or surplus % values_per_class or classes + surplus // values_per_class < 1:
        return
    more = surplus // values_per_class
    edits = [f"classes={classes + more} in each [{head.type}]" for head in model.heads[:1]]
    for feeder, filters_per_class in feeders:
        key = "filters" if isinstance(feeder, Convolutional) else "output"
        width = feeder.output_shape[0] + more * filters_per_class
        edits.append(f"{key}={width} in layer {feeder.index}")
    trained_for = "1 class" if classes + more == 1 else f"{classes + more} classes"
    yield Cause(
        f"It was probably trained for {trained_for}, not {classes}; set {', '.join(edits)}",
        min(feeder.index for feeder, _ in feeders),
    )


def _other_channels(model: Model, surplus: int) -> Iterator[Cause]:
    first = next((layer for layer in model.layers if layer.specs), None)
    if isinstance(first, Convolutional) and first.groups == 1:
        more, rest = divmod(surplus, first.filters * first.size**2)
        channels = model.input_shape[0] + more
        if not rest and channels in (1, 3, 4):
            yield Cause(f"It was probably trained on other pictures; set channels={channels} in [net]")


def _fewer_layers(model: Model, surplus: int) -> Iterator[Cause]:
    """The last convolution may once have followed an earlier layer directly."""
    last = _last_with_parameters(model, model.layers[-1])
    if not isinstance(last, Convolutional) or last.groups != 1:
        return
    left_out = 0
    for layer in model.layers[: last.index][::-1]:
        left_out += _stored(layer)
        more_channels = layer.input_shape[0] - last.input_shape[0]
        if layer.specs and more_channels * last.filters * last.size**2 - left_out == surplus:
            end = last.index - 1
            which = f"layer {end}" if layer.index == end else f"layers {layer.index} to {end}"
            yield Cause(
                f"It fits this network without {which}; use the cfg that it was trained with", layer.index
            )


def _last_with_parameters(model: Model, layer: Layer) -> Layer | None:
    """The layer itself, or the nearest that leads to it alone."""
    while not layer.specs:
        if len(layer.sources) != 1 or layer.sources[0] == INPUT:
            return None
        layer = model.layers[layer.sources[0]]
    return layer


def _stored(layer: Layer) -> int:
    return sum(spec.stored for spec in layer.specs)


def _layer_ends(model: Model, header: Header) -> list[int]:
    sizes = (VALUE_BYTES * _stored(layer) for layer in model.layers)
    return list(accumulate(sizes, initial=header.size))[1:]
