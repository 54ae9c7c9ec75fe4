"""Choosing a device, and PyTorch's process-wide settings while we use it."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ...errors import DarknetError

log = logging.getLogger(__name__)

_settings_lock = threading.RLock()


def find_device(name: object) -> torch.device:
    """The named device or, for None, the best that there is. It is never swapped for another."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name is None:
        name = "cuda" if gpus else "mps" if torch.backends.mps.is_available() else "cpu"
    if not (match := re.fullmatch(r"cpu|mps|cuda(?::(\d{1,9}))?", str(name).lower())):
        raise DarknetError(f"unknown device '{name}'; choose from cuda, cuda:N, mps, cpu")
    if match[0] == "mps" and not torch.backends.mps.is_available():
        raise DarknetError("there is no device mps, which needs a Mac with Metal; use another, such as cpu")
    if not match[0].startswith("cuda"):
        log.info("device: %s", match[0])
        return torch.device(match[0])
    if not gpus:
        remedy = "check the driver with nvidia-smi" if torch.version.cuda else "install a CUDA build of torch"
        raise DarknetError(f"there is no device {name}: torch {torch.__version__} finds no GPU; {remedy}")
    if (index := int(match[1]) if match[1] else torch.cuda.current_device()) >= gpus:
        raise DarknetError(f"there is no device {name}; the last is cuda:{gpus - 1}")
    log.info("device: cuda:%d (%s)", index, torch.cuda.get_device_name(index))
    return torch.device("cuda", index)


@contextmanager
def reporting_exhaustion(device: torch.device, task: str, smaller: str = "-batch") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # only CUDA's allocator has a class of its own for this
        if re.search("INT_MAX|32.?bit.?index", str(error), re.IGNORECASE):
            raise DarknetError(
                f"tensors are too large {task} on {device}; use a smaller {smaller}"
            ) from error
        if not re.search("out of memory|can't allocate memory|ALLOC_FAILED", str(error)):
            raise
        raise DarknetError(
            f"device {device} has too little free memory {task}; use a smaller {smaller} or -size, or -half"
        ) from error


@contextmanager
def our_settings(device: torch.device, threads: int | None) -> Iterator[None]:
    """Full float32 and tuned convolutions, whatever the rest of the program has chosen for itself."""
    backends = torch.backends
    with _settings_lock, torch.autocast(device.type, enabled=False), ExitStack() as undo:

        def change(owner: object, name: str, value: object) -> None:
            if (found := getattr(owner, name)) != value:
                setattr(owner, name, value)
                undo.callback(setattr, owner, name, found)

        # A precision that was inherited reads like one that was set, and putting it back would pin it.
        # From the top down, one that still differs from those above it must be its own.
        change(backends, "fp32_precision", "ieee")
        if device.type == "cuda":
            for owner in (backends.cudnn, backends.cudnn.conv, backends.cuda.matmul):
                change(owner, "fp32_precision", "ieee")
            change(backends.cudnn, "benchmark", True)
        elif device.type == "cpu":
            if backends.mkldnn.fp32_precision != "ieee":  # assigning to this would set the top one
                undo.enter_context(backends.mkldnn.flags(None, None, None, fp32_precision="ieee"))
            for owner in (backends.mkldnn.conv, backends.mkldnn.matmul):
                change(owner, "fp32_precision", "ieee")
        if threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield
