"""Saving a whole model, or its first layers, as Darknet's .weights file."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ..formats.files import PathLike, atomic_write, protect_inputs, protecting_inputs, refuse_to_replace
from ..formats.weights import Header, write_weights
from ..importers.first_layers import bind_first_layers
from ..importers.loading import describe_model
from ..layers.model import Model
from ..layers.stored_form import weights_file_arrays

log = logging.getLogger(__name__)


def save_weights(path: Path, model: Model, companions: Mapping[Path, bytes]) -> None:
    """Write the weights and their companion files. No file takes its place until all have been written."""
    header = model.header or new_header(model)
    with ExitStack() as pending:
        for companion, data in companions.items():
            pending.enter_context(atomic_write(companion)).write_bytes(data)
        write_weights(path, header, weights_file_arrays(model, header))


@protecting_inputs()
def save_partial(
    cfg: PathLike,
    weights: PathLike | None,
    out: PathLike,
    count: int,
    *,
    force: bool = False,
    dialect: str = "auto",
) -> None:
    """Write the weights of the first `count` layers, as a start for training."""
    model, source = describe_model(cfg, weights, dialect=dialect)
    assert source is not None
    protect_inputs(model.cfg_path, model.weights_path)
    refuse_to_replace(out)
    first_layers = bind_first_layers(model, source, count, force)
    log.info("Saving weights to %s", out)
    header = new_header(model)
    write_weights(out, header, weights_file_arrays(first_layers, header))


def new_header(model: Model) -> Header:
    """Return the header that the model's dialect gives to weights that have seen no pictures."""
    revision = model.dialect.pick(pjreddie=0, alexeyab=5)
    return Header(major=0, minor=2, revision=revision, seen=0, size=20)
