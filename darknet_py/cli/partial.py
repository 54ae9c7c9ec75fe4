from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats.files import refuse_to_replace
from .console import log
from .options import dialect_option, files_argument, split_model

if TYPE_CHECKING:
    from ..formats.weights import WeightsFile
    from ..layers.model import Model


@click.command(
    epilog="\b\nExample:\n  darknet partial cfg/yolov3-tiny.cfg yolov3-tiny.weights yolov3-tiny.conv.15 15"
)
@files_argument("CFG WEIGHTS OUT N")
@click.option("-force", is_flag=True, help="Accept any weights file that is long enough for those layers.")
@dialect_option
def command(files: tuple[str, ...], force: bool, **options: Any) -> None:
    """Write the weights of layers 0 to N-1 to OUT, as a start for training."""
    from ..formats.weights import Header, WeightsFile, write_weights
    from ..importers.loading import describe_model
    from ..layers.storage import file_reader, to_stored

    cfg, weights, rest = split_model(files)
    if len(rest) != 2 or not (rest[1].isdecimal() and len(rest[1]) < 10):
        raise click.UsageError("after the model, give the file to write and the number of layers to keep")
    out, count = rest[0], int(rest[1])
    model, source = describe_model(cfg, weights, **options)
    assert source is not None
    refuse_to_replace(out, model.cfg_path, model.weights_path)
    if isinstance(source, WeightsFile):
        _check_fit(model, source, count, force)
        read = file_reader(model, source, source.header(model.stored_bytes))
    else:
        read = source.reader(model)

    header = Header(0, 2, model.dialect.pick(pjreddie=0, alexeyab=5), seen=0, size=20)
    kept = ((layer, read(layer)) for layer in model.layers[:count] if layer.specs)
    log.info("Saving weights to %s", out)
    write_weights(
        out,
        header,
        (to_stored(spec, arrays[spec.name], header) for layer, arrays in kept for spec in layer.specs),
    )


def _check_fit(model: "Model", file: "WeightsFile", count: int, force: bool) -> None:
    """A file of another size will do if what differs, such as the number of classes, comes later."""
    from ..importers.size_mismatch import explain_size_mismatch, likely_cause
    from ..layers.storage import extents

    header = file.header(model.stored_bytes)
    if file.size == header.size + model.stored_bytes:
        return
    long_enough = all(
        found.end <= file.size for found in extents(model, header.size) if found.layer.index < count
    )
    if not (long_enough and (force or count <= likely_cause(model, file, header).sound_layers)):
        raise DarknetError(explain_size_mismatch(model, file, header))
    log.warning(
        "%s does not fit the whole of %s; only its first %d layers are read", file.path, model.cfg_path, count
    )
