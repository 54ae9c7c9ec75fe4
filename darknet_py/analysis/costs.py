"""What a model costs. No weights are read."""

from collections.abc import Iterable
from typing import Any

from ..formats.files import wrap_os_errors
from ..importers import is_archive
from ..layers.base import Layer
from ..layers.convolutional import Convolutional
from ..layers.model import Model


def totals(model: Model) -> dict[str, Any]:
    return {
        "bflops": sum(layer.flops for layer in model.layers) / 1e9,
        "parameters": model.parameter_count,
        "weights_bytes": model.stored_bytes + (model.header.size if model.header else 20),
        "file_bytes": _archive_bytes(model),
        "workspace_bytes": max(layer.workspace_bytes for layer in model.layers),
        "peak_activation_bytes": model.peak_activation_bytes(),
    }


def _archive_bytes(model: Model) -> int | None:
    """Return the size of the model's .gguf or .pth file, or None if it has no such file."""
    if model.weights_path is None or not is_archive(model.weights_path):
        return None
    with wrap_os_errors(model.weights_path):
        return model.weights_path.stat().st_size


def count_operations(layers: Iterable[Layer]) -> int:
    """Count floating-point operations as the C programs do. They leave out most kinds of layer."""
    count = 0
    for layer in layers:
        if isinstance(layer, Convolutional) and not layer.dialect.ops_counts_groups:
            count += layer.flops * layer.groups  # as if every filter read every channel
        elif layer.type in ("convolutional", "connected", "rnn", "gru", "lstm"):
            count += layer.flops
    return count
