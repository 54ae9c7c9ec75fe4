"""Opening only the first layers of a model, from a weights file that may not fit the later ones."""

import logging

from ..errors import DarknetError
from ..formats.weights import WeightsFile
from ..layers.model import Model
from ..layers.storage import extents, file_reader
from . import Archive
from .size_mismatch import explain_size_mismatch, likely_cause

log = logging.getLogger(__name__)


def bind_first_layers(model: Model, source: Archive | WeightsFile, count: int, force: bool) -> Model:
    """Return the model's first `count` layers, which read their parameters from `source`.

    With `force`, any weights file will do that is long enough for those layers.
    """
    if isinstance(source, WeightsFile):
        _check_size(model, source, count, force)
        model.bind(file_reader(model, source, source.header(model.stored_bytes)))
    else:
        model.bind(source.reader(model))
    return model.first(count)


def _check_size(model: Model, file: WeightsFile, count: int, force: bool) -> None:
    """A file of another size is accepted if the difference, such as the number of classes, comes later."""
    header = file.header(model.stored_bytes)
    if file.size == header.size + model.stored_bytes:
        return
    needed = [extent for extent in extents(model, header.size) if extent.layer.index < count]
    is_long_enough = all(extent.end <= file.size for extent in needed)
    if not (is_long_enough and (force or count <= (likely_cause(model, file, header).sound_layers or 0))):
        raise DarknetError(explain_size_mismatch(model, file, header))
    log.warning(
        "%s does not fit the whole of %s; only its first %d layers are read", file.path, model.cfg_path, count
    )
