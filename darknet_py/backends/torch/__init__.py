"""The whole network on a GPU, or another of PyTorch's devices. Importing this does not import torch."""

from ...errors import DarknetError, import_extra


def has_cuda() -> bool:
    try:
        return import_extra("torch", "gpu").cuda.is_available()
    except DarknetError:
        return False
