"""The model that a run starts from: what a weights file holds of it, and fresh values for the rest."""

import logging
import math
from collections.abc import Callable

import numpy as np

from ..dialects import ALEXEYAB, PJREDDIE
from ..errors import DarknetError, Size
from ..formats.weights import WeightsFile
from ..importers import Archive
from ..importers.loading import describe_model
from ..importers.size_mismatch import explain_size_mismatch, likely_cause
from ..layers.base import Layer, Parameter, Parameters
from ..layers.convolutional import Convolutional
from ..layers.model import Model, build_model
from ..layers.storage import file_reader
from ..layers.vocabulary import clues
from ..layers.yolo import Yolo
from ..ops import Tensor

log = logging.getLogger(__name__)

Reader = Callable[[Layer], Parameters]

# Nearly every box holds nothing. Starting there spares the layers before a head a flood of deltas.
_FIRST_OBJECTNESS = -4.5


def open_start(
    cfg: str, weights: str | None, seed: int, dialect: str = "auto", size: Size | None = None
) -> tuple[Model, set[int]]:
    """The model, and the layers whose parameters come from the file."""
    model, source = describe_model(cfg, weights, dialect=dialect, size=size)
    if model.int8_layers:
        raise DarknetError(f"{model.weights_path} is int8; train the weights that it was quantized from")
    if model.dialect_inferred and set(clues(model.sections)) != {PJREDDIE}:
        built = build_model(model.sections, ALEXEYAB, size)  # whose weights we write, whoever wrote these
        model.layers, model.dialect, model.letter_box = built.layers, built.dialect, built.letter_box
    check_trainable(model)
    count, read = _stored_layers(model, source)
    loaded = {layer.index for layer in model.layers[:count] if any(spec.stored for spec in layer.specs)}
    fresh = fresh_reader(model, seed)
    model.bind(lambda layer: read(layer) if layer.index in loaded else fresh(layer))
    return model, loaded


def yolo_heads(model: Model) -> list[Yolo]:
    return [head for head in model.heads if isinstance(head, Yolo) and head.type == "yolo"]


def check_trainable(model: Model) -> None:
    net, heads = model.sections[0], yolo_heads(model)
    for head in model.heads:
        if head not in heads:
            raise head.section.fault(None, f"only [yolo] heads can be trained, not [{head.type}]")
    if not heads:
        raise net.fault(None, "this network has no [yolo] head, and only detectors with those can be trained")
    if len(model.input_shape) != 3 or model.input_shape[0] not in (1, 3):
        raise net.fault("channels", "training takes pictures of 1 or 3 channels")
    for layer in model.layers:
        if isinstance(layer, Convolutional) and layer.binary:
            raise layer.section.fault(
                None, f"layer {layer.index} has binary weights, which cannot be trained"
            )
    for state in model.graph(model.default_outputs).states:
        if origin := state.after.layer:
            raise origin.section.fault(None, f"layer {origin.index} is recurrent, and cannot be trained")


def _stored_layers(model: Model, source: Archive | WeightsFile | None) -> tuple[int, Reader]:
    """How many of the first layers the file holds as the cfg has them, and a reader of those."""
    if source is None:
        return 0, lambda layer: {}
    if isinstance(source, Archive):
        return len(model.layers), source.reader(model)
    header, count = source.header(model.stored_bytes), len(model.layers)
    if source.size != header.size + model.stored_bytes:
        if not (count := likely_cause(model, source, header).sound_layers or 0):
            raise DarknetError(explain_size_mismatch(model, source, header))
        log.info("%s fits the first %d layers; the others start afresh", source.path, count)
    return count, file_reader(model, source, header)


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
