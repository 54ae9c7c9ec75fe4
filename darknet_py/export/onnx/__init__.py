"""A feed-forward network as an ONNX model."""

from collections.abc import Sequence

from ... import __version__
from ...errors import import_extra
from ...formats.files import PathLike, atomic_write
from ...graph import Graph
from ...task import Task
from .metadata import metadata
from .writer import OnnxWriter

MAX_BYTES = 2**31 - (16 << 20)  # a protocol buffer holds 2 GiB, and the graph needs some of that


def write_onnx(
    path: PathLike,
    graph: Graph,
    task: Task,
    *,
    output_names: Sequence[str],
    class_names: Sequence[str] = (),
    dynamic: bool = False,
) -> None:
    """Write a graph whose batch norm has been folded. With `dynamic`, the model accepts any batch size."""
    onnx = import_extra("onnx", "onnx")
    exported = OnnxWriter(onnx, "batch" if dynamic else 1).build_model(graph, output_names)
    exported.producer_name = "darknet_py"
    exported.producer_version = __version__
    onnx.helper.set_model_props(exported, metadata(task, class_names))
    with atomic_write(path) as temporary:
        temporary.write_bytes(exported.SerializeToString())
