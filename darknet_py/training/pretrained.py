"""Working out which network a weights file is for, when the cfg may have been edited since."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..errors import DarknetError
from ..formats.cfg import edit_cfg
from ..formats.weights import WeightsFile
from ..importers import Archive
from ..importers.size_mismatch import explain_size_mismatch, likely_cause
from ..layers.base import Layer, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model
from ..layers.storage import file_reader
from .heads import heads_by_input, with_cfg, with_classes, yolo_heads

log = logging.getLogger(__name__)


class Pretrained(NamedTuple):
    """A network as its weights file has it."""

    model: Model
    layers: set[int]  # the layers whose parameters the file holds
    read: Callable[[Layer], Parameters]

    @property
    def classes(self) -> int | None:
        """The number of classes, if the file holds every head and the heads agree."""
        counts = {head.classes for head in yolo_heads(self.model)}
        has_heads = self.layers.issuperset(heads_by_input(self.model))
        return counts.pop() if has_heads and len(counts) == 1 else None

    def without_heads(self) -> "Pretrained":
        return self._replace(layers=self.layers.difference(heads_by_input(self.model)))


def open_pretrained(model: Model, source: Archive | WeightsFile | None) -> Pretrained:
    """The file may hold only the first layers, or be for colour where the cfg is for grey, or the reverse."""
    if source is None:
        return Pretrained(model=model, layers=set(), read=lambda layer: {})
    if isinstance(source, Archive):
        return Pretrained(model=model, layers=_stored_layers(model.layers), read=source.reader(model))
    for variant in _grey_and_colour_variants(model):
        header = source.header(variant.stored_bytes)
        count = len(variant.layers)
        if not fits_exactly(variant, source):
            count = likely_cause(variant, source, header).sound_layers or 0
            if not count:
                continue
            log.info("%s fits the first %d layers; the others start afresh", source.path, count)
        if variant is not model:
            kind = "grey" if variant.input_shape[0] == 1 else "colour"
            log.info("%s is for %s pictures, so its first layer is converted", source.path, kind)
        layers = _stored_layers(variant.layers[:count])
        return Pretrained(model=variant, layers=layers, read=file_reader(variant, source, header))
    mismatch = explain_size_mismatch(model, source, source.header(model.stored_bytes))
    raise DarknetError(mismatch.replace(", which -force would ignore", ""))


def with_pretrained_classes(model: Model, source: Archive | WeightsFile | None) -> Model:
    """If the file's size shows that the cfg's classes have been edited, return the model from before that."""
    if not isinstance(source, WeightsFile):
        return model
    for variant in _grey_and_colour_variants(model):
        if fits_exactly(variant, source) or _ends_after_a_layer(variant, source):
            return model
    for variant in _grey_and_colour_variants(model):
        bytes_with_one_class = with_classes(variant, 1).stored_bytes
        bytes_per_class = with_classes(variant, 2).stored_bytes - bytes_with_one_class
        surplus = _parameter_bytes(variant, source) - bytes_with_one_class
        if bytes_per_class > 0 and surplus >= 0 and surplus % bytes_per_class == 0:
            return with_classes(model, 1 + surplus // bytes_per_class)
    return model


def fits_exactly(model: Model, file: WeightsFile) -> bool:
    return _parameter_bytes(model, file) == model.stored_bytes


def _parameter_bytes(model: Model, file: WeightsFile) -> int:
    return file.size - file.header(model.stored_bytes).size


def _ends_after_a_layer(model: Model, file: WeightsFile) -> bool:
    size = _parameter_bytes(model, file)
    return any(model.first(count).stored_bytes == size for count in range(1, len(model.layers)))


def _grey_and_colour_variants(model: Model) -> Iterator[Model]:
    """Yield the model itself and then, if there can be one, the model for the other kind of picture."""
    yield model
    first = next((layer for layer in model.layers if layer.specs), None)
    if isinstance(first, Convolutional) and first.groups == 1:
        channels = 3 if model.input_shape[0] == 1 else 1
        try:
            other = with_cfg(model, edit_cfg(model.cfg_text, [(model.sections[0], {"channels": channels})]))
        except DarknetError:  # A later layer depends on the input's channels too.
            return
        yield other


def _stored_layers(layers: Sequence[Layer]) -> set[int]:
    return {layer.index for layer in layers if any(spec.stored for spec in layer.specs)}
