"""What a model costs. No weights are read."""

from typing import Any

from ..formats.files import wrap_os_errors
from ..importers import is_archive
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
    """The size of its .gguf or .pth file, which the cfg does not decide."""
    if model.weights_path is None or not is_archive(model.weights_path):
        return None
    with wrap_os_errors(model.weights_path):
        return model.weights_path.stat().st_size


def operations(model: Model) -> int:
    """As the C programs count them."""
    count = 0
    for layer in model.layers:
        if isinstance(layer, Convolutional):
            count += layer.flops * (1 if model.dialect.ops_counts_groups else layer.groups)
        elif layer.type in ("connected", "rnn", "gru", "lstm"):
            count += layer.flops
    return count
