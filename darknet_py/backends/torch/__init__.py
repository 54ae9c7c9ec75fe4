"""The whole network on a GPU, or another of PyTorch's devices. Importing this does not import torch."""

from collections.abc import Sequence

from ...errors import DarknetError, import_extra
from ...layers.model import Model
from .. import Backend


def has_cuda() -> bool:
    try:
        return import_extra("torch", "gpu").cuda.is_available()
    except DarknetError:
        return False


def start(
    model: Model, outputs: Sequence[int], threads: int | None, device: str | None, half: bool
) -> Backend:
    import_extra("torch", "gpu")
    from .backend import TorchBackend
    from .devices import find_device

    return TorchBackend(model, outputs, threads, find_device(device), half)
