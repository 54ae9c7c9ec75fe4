"""Darknet's .weights file, of a whole model or of its first layers."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import DarknetError
from ..formats.files import PathLike, atomic_write, protect_inputs, protecting_inputs, refuse_to_replace
from ..formats.weights import Header, WeightsFile, write_weights
from ..importers.loading import describe_model
from ..importers.size_mismatch import explain_size_mismatch, likely_cause
from ..layers.base import Layer
from ..layers.model import Model
from ..layers.storage import extents, file_reader, to_stored

log = logging.getLogger(__name__)


def save_weights(path: Path, model: Model, beside: Mapping[Path, bytes]) -> None:
    """No file takes its place until all have been written."""
    with ExitStack() as pending:
        for companion, data in beside.items():
            pending.enter_context(atomic_write(companion)).write_bytes(data)
        _write(path, model.header or new_header(model), model.layers)


@protecting_inputs()
def save_partial(cfg: str, weights: str | None, out: str, count: int, force: bool, **options: Any) -> None:
    """The first `count` layers, as a start for training. `options` are those of `describe_model`."""
    model, source = describe_model(cfg, weights, **options)
    assert source is not None
    protect_inputs(model.cfg_path, model.weights_path)
    refuse_to_replace(out)
    if isinstance(source, WeightsFile):
        _check_fit(model, source, count, force)
        model.bind(file_reader(model, source, source.header(model.stored_bytes)))
    else:
        model.bind(source.reader(model))
    log.info("Saving weights to %s", out)
    _write(out, new_header(model), model.layers[:count])


def new_header(model: Model) -> Header:
    return Header(0, 2, model.dialect.pick(pjreddie=0, alexeyab=5), seen=0, size=20)


def _write(path: PathLike, header: Header, layers: Sequence[Layer]) -> None:
    read = ((layer, layer.read_parameters()) for layer in layers if layer.specs)
    stored = (to_stored(spec, arrays[spec.name], header) for layer, arrays in read for spec in layer.specs)
    write_weights(path, header, stored)


def _check_fit(model: Model, file: WeightsFile, count: int, force: bool) -> None:
    """A file of another size will do if what differs, such as the number of classes, comes later."""
    header = file.header(model.stored_bytes)
    if file.size == header.size + model.stored_bytes:
        return
    long_enough = all(
        found.end <= file.size for found in extents(model, header.size) if found.layer.index < count
    )
    if not (long_enough and (force or count <= (likely_cause(model, file, header).sound_layers or 0))):
        raise DarknetError(explain_size_mismatch(model, file, header))
    log.warning(
        "%s does not fit the whole of %s; only its first %d layers are read", file.path, model.cfg_path, count
    )
