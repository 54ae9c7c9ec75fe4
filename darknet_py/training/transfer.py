"""Carrying what a weights file has learned into a network with other classes, or for other pictures."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DarknetError
from ..formats.cfg import Edits, Section, edited, parse_cfg
from ..formats.weights import WeightsFile
from ..importers import Archive
from ..importers.size_mismatch import explain_size_mismatch, likely_cause
from ..layers.base import Layer, Parameter, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model, build_model
from ..layers.storage import file_reader
from ..layers.yolo import Yolo
from ..ops import Tensor

log = logging.getLogger(__name__)

Reader = Callable[[Layer], Parameters]
ClassMap = Sequence[int | None]  # for each class, its number in the stored model, if that has it

# Nearly every box holds nothing. Starting there spares the layers before a head a flood of deltas.
_FIRST_OBJECTNESS = -4.5
_FIRST_NEW_CLASS = -3.0  # beside trained classes, whose objects it must not claim
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # of red, green and blue


class Stored(NamedTuple):
    """A network as its weights file has it."""

    model: Model
    layers: set[int]  # those whose parameters the file holds
    read: Reader

    @property
    def classes(self) -> int | None:
        """None unless it has all of its heads, and they agree."""
        counts = {head.classes for head in yolo_heads(self.model)}
        has_heads = all(head.sources[0] in self.layers for head in yolo_heads(self.model))
        return counts.pop() if has_heads and len(counts) == 1 else None

    def without_heads(self) -> "Stored":
        return self._replace(layers=self.layers - {head.sources[0] for head in yolo_heads(self.model)})


def yolo_heads(model: Model) -> list[Yolo]:
    return [head for head in model.heads if isinstance(head, Yolo) and head.type == "yolo"]


def rebuilt(model: Model, cfg_text: str) -> Model:
    """The network of another cfg, in this model's dialect and at its size."""
    _, height, width = model.input_shape
    built = build_model(parse_cfg(cfg_text, str(model.cfg_path)), model.dialect, (width, height))
    built.cfg_text, built.cfg_path = cfg_text, model.cfg_path
    return built


def class_edits(model: Model, classes: int) -> Iterator[tuple[Section, Edits]]:
    for head in yolo_heads(model):
        if not isinstance(feeder := model.layers[head.sources[0]], Convolutional):
            raise head.section.fault(
                None, "the layer before [yolo] must be a convolution, whose filters can be set"
            )
        yield head.section, {"classes": classes}
        yield feeder.section, {"filters": len(head.mask) * (5 + classes)}


def stored_model(model: Model, source: Archive | WeightsFile | None) -> Stored:
    """The file may hold only the first layers, or be for colour where the cfg is for grey, or the reverse."""
    if source is None:
        return Stored(model, set(), lambda layer: {})
    if isinstance(source, Archive):
        return Stored(model, _with_parameters(model.layers), source.reader(model))
    for variant in _with_any_channels(model):
        header, count = source.header(variant.stored_bytes), len(variant.layers)
        if not _fits(variant, source):
            if not (count := likely_cause(variant, source, header).sound_layers or 0):
                continue
            log.info("%s fits the first %d layers; the others start afresh", source.path, count)
        if variant is not model:
            kind = "grey" if variant.input_shape[0] == 1 else "colour"
            log.info("%s is for %s pictures, so its first layer is converted", source.path, kind)
        return Stored(variant, _with_parameters(variant.layers[:count]), file_reader(variant, source, header))
    mismatch = explain_size_mismatch(model, source, source.header(model.stored_bytes))
    raise DarknetError(mismatch.replace(", which -force would ignore", ""))


def with_stored_classes(model: Model, source: Archive | WeightsFile | None) -> Model:
    """The cfg as it was before its classes were edited, if the file's size shows that they have been."""
    if not isinstance(source, WeightsFile):
        return model
    for variant in _with_any_channels(model):
        if _fits(variant, source) or _ends_after_a_layer(variant, source):
            return model
    for variant in _with_any_channels(model):
        one, two = (_with_classes(variant, classes).stored_bytes for classes in (1, 2))
        surplus = source.size - source.header(variant.stored_bytes).size - one
        if two > one and surplus >= 0 and surplus % (two - one) == 0:
            return _with_classes(model, 1 + surplus // (two - one))
    return model


def _fits(model: Model, file: WeightsFile) -> bool:
    return file.size == file.header(model.stored_bytes).size + model.stored_bytes


def _ends_after_a_layer(model: Model, file: WeightsFile) -> bool:
    size = file.size - file.header(model.stored_bytes).size
    return any(model.first(count).stored_bytes == size for count in range(1, len(model.layers)))


def _with_classes(model: Model, classes: int) -> Model:
    return rebuilt(model, edited(model.cfg_text, class_edits(model, classes)))


def _with_any_channels(model: Model) -> Iterator[Model]:
    yield model
    first = next((layer for layer in model.layers if layer.specs), None)
    if isinstance(first, Convolutional) and first.groups == 1:
        channels = 3 if model.input_shape[0] == 1 else 1
        try:
            other = rebuilt(model, edited(model.cfg_text, [(model.sections[0], {"channels": channels})]))
        except DarknetError:  # a later layer depends on the input's channels too
            return
        yield other


def _with_parameters(layers: Sequence[Layer]) -> set[int]:
    return {layer.index for layer in layers if any(spec.stored for spec in layer.specs)}


def transplant(stored: Stored, model: Model, seed: int, classes: ClassMap | None = None) -> set[int]:
    """Give the model what it can use of the stored parameters, and return the layers that have any of them.

    `classes` are for a model whose classes are not the stored one's.
    """
    heads = {head.sources[0]: head for head in yolo_heads(model)}
    fresh, sources = fresh_reader(model, seed), stored.model.layers

    def is_kept(index: int) -> bool:
        if index in heads and classes is not None:
            return True
        if index in heads and sources[index].output_shape != model.shape_of(index):
            return False
        return sources[index].specs == model.layers[index].specs or index == min(stored.layers)

    kept = set(filter(is_kept, stored.layers))

    def read(layer: Layer) -> Parameters:
        if layer.index not in kept:
            return fresh(layer)
        parameters = stored.read(sources[layer.index])
        if layer.index in heads and classes is not None:
            parameters = _with_rows_of(classes, parameters, fresh(layer), heads[layer.index])
        if isinstance(layer, Convolutional) and parameters["weights"].shape != layer.weights_shape:
            parameters["weights"] = _for_other_channels(parameters["weights"])
        return parameters

    model.bind(read)
    return kept


def _with_rows_of(classes: ClassMap, stored: Parameters, fresh: Parameters, head: Yolo) -> Parameters:
    """Each anchor has a filter for x, y, width, height and objectness, and then one for each class."""
    first_class = head.objectness_entry + 1
    known = [(first_class + new, first_class + old) for new, old in enumerate(classes) if old is not None]
    new_rows, old_rows = zip(*((row, row) for row in range(first_class)), *known, strict=True)
    parameters = {}
    for name, array in stored.items():
        by_anchor = array.reshape(len(head.mask), -1, *array.shape[1:])
        rows = np.zeros((len(head.mask), head.entries, *array.shape[1:]), np.float32)
        if name == "biases":
            rows[:] = _FIRST_NEW_CLASS
        elif name != "weights":
            rows[:] = fresh[name].reshape(rows.shape)
        rows[:, new_rows] = by_anchor[:, old_rows]
        parameters[name] = rows.reshape(-1, *array.shape[1:])
    return parameters


def _for_other_channels(weights: Tensor) -> Tensor:
    """Filters that answer a grey picture as the stored ones answer its colour copy, or the reverse."""
    if weights.shape[1] == 3:
        return weights.sum(axis=1, keepdims=True)
    return weights * _LUMA[:, None, None]


def fresh_reader(model: Model, seed: int) -> Reader:
    """Parameters as the C program starts them, but each head at first predicts its anchors, all empty.

    Random weights there would add noise to every box, which a short run has no time to unlearn.
    """
    heads = {head.sources[0]: head for head in yolo_heads(model)}

    def read(layer: Layer) -> Parameters:
        rng = np.random.default_rng([seed, layer.index])
        parameters = {spec.name: _fresh(spec, layer, rng) for spec in layer.specs}
        if (head := heads.get(layer.index)) and isinstance(layer, Convolutional):
            parameters["weights"].fill(0)
            parameters["biases"][head.objectness_entry :: head.entries] = _FIRST_OBJECTNESS
        return parameters

    return read


def _fresh(spec: Parameter, layer: Layer, rng: np.random.Generator) -> Tensor:
    if spec.name == "weights" and layer.type != "shortcut":
        reach = math.sqrt(2 / math.prod(spec.shape[1:]))
        return rng.uniform(-reach, reach, spec.shape).astype(np.float32)
    return np.full(spec.shape, spec.name not in ("biases", "rolling_mean"), np.float32)
