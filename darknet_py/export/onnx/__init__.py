"""A feed-forward network as an ONNX model."""

import logging
from collections.abc import Sequence

from ... import __version__
from ...errors import DarknetError, import_extra
from ...formats.files import PathLike, atomic_write
from ...graph import attribute
from ...graph.precision import with_rounded_results
from ...layers.heads import Head, stacked
from ...layers.model import Model
from ...layers.recurrent import History, Recurrent
from ...layers.softmax import Softmax
from .metadata import metadata
from .writer import Writer

log = logging.getLogger(__name__)

MAX_BYTES = 2**31 - (16 << 20)  # a protocol buffer holds 2 GiB, and the graph needs some of that


def write_onnx(
    path: PathLike,
    model: Model,
    names: Sequence[str] = (),
    *,
    decode: bool = False,
    dynamic: bool = False,
    raw: bool = False,
) -> None:
    """In place of the heads' outputs, `decode` gives boxes and scores, and `raw` their inputs."""
    onnx = import_extra("onnx", "onnx")
    _check_exportable(model, decode)
    outputs = _before_heads(model) if raw else model.default_outputs
    graph, output_names = model.graph(outputs), [f"{model.layers[index].type}_{index}" for index in outputs]
    if decode:
        decoded = [head.decode_graph(output) for head, output in zip(model.heads, graph.outputs, strict=True)]
        for head, tables in zip(model.heads, decoded, strict=True):
            attribute(head, *tables)
        graph, output_names = graph.giving([*map(stacked, zip(*decoded, strict=True))]), ["boxes", "scores"]
    if not model.preactivation_ranges and any(layer.is_int8 for layer in model.inner_convolutions):
        log.warning(
            "%s has none of the ranges that ONNX Runtime's integer kernels need, so it will be slow there; "
            "if an earlier version wrote it, quantize the float model again",
            model.weights_path,
        )
    graph = with_rounded_results(graph, model.preactivation_ranges)
    exported = Writer(onnx, "batch" if dynamic else 1).model(graph, output_names)
    exported.producer_name, exported.producer_version = "darknet_py", __version__
    onnx.helper.set_model_props(exported, metadata(model, names))
    with atomic_write(path) as temporary:
        temporary.write_bytes(exported.SerializeToString())


def _before_heads(model: Model) -> list[int]:
    """A classifier's head is its softmax."""
    last = [model.layers[index] for index in model.default_outputs]
    if not all(isinstance(layer, Head | Softmax) and layer.index > 0 for layer in last):
        raise DarknetError(f"{model.cfg_path} ends in no detection head or softmax; leave out -raw")
    return list(dict.fromkeys(layer.sources[0] for layer in last))


def _check_exportable(model: Model, decode: bool) -> None:
    for layer in model.needed_for(model.default_outputs):
        if isinstance(layer, Recurrent | History):
            raise layer.section.fault(
                None,
                f"layer {layer.index} [{layer.type}] carries state from one pass to the next, "
                "and only feed-forward networks can be exported to ONNX",
            )
    if decode and not model.heads:
        raise DarknetError(
            f"{model.cfg_path} has no [yolo], [region] or [detection] layer; leave out -decode"
        )
    if 4 * model.parameter_count > MAX_BYTES:
        raise DarknetError(f"{model.cfg_path} has more parameters than the 2 GiB that an ONNX file holds")
