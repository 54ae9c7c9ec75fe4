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
    """Return the named device or, for None, the best one. A device that is missing is an error."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name is None:
        name = _best_device_name(gpus)
    match = re.fullmatch(r"cpu|mps|cuda(?::(\d{1,9}))?", str(name).lower())
    if not match:
        raise DarknetError(f"unknown device '{name}'; choose from cuda, cuda:N, mps, cpu")
    if match[0] == "mps" and not torch.backends.mps.is_available():
        raise DarknetError("there is no device mps, which needs a Mac with Metal; use another, such as cpu")
    if not match[0].startswith("cuda"):
        log.info("device: %s", match[0])
        return torch.device(match[0])
    if not gpus:
        remedy = "check the driver with nvidia-smi" if torch.version.cuda else "install a CUDA build of torch"
        raise DarknetError(f"there is no device {name}: torch {torch.__version__} finds no GPU; {remedy}")
    index = int(match[1]) if match[1] else torch.cuda.current_device()
    if index >= gpus:
        raise DarknetError(f"there is no device {name}; the last is cuda:{gpus - 1}")
    log.info("device: cuda:%d (%s)", index, torch.cuda.get_device_name(index))
    return torch.device("cuda", index)


def _best_device_name(gpus: int) -> str:
    if gpus:
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@contextmanager
def report_out_of_memory(device: torch.device, task: str, smaller: str = "-batch") -> Iterator[None]:
    """Report a lack of memory in the block as a DarknetError. `smaller` names the setting to lower."""
    try:
        yield
    except RuntimeError as error:  # Only CUDA's allocator raises a more specific class.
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
def float32_settings(device: torch.device, threads: int | None) -> Iterator[None]:
    """Use full float32 and tuned convolutions in the block, and then restore the program's own settings."""
    backends = torch.backends
    with _settings_lock, torch.autocast(device.type, enabled=False), ExitStack() as undo:

        def change(owner: object, name: str, value: object) -> None:
            previous = getattr(owner, name)
            if previous != value:
                setattr(owner, name, value)
                undo.callback(setattr, owner, name, previous)

        # torch's precision settings form a tree, and a child that was never set reads as its parent does.
        # Restoring such a child would stop it from following its parent. So the parents change first, and
        # a child changes only if it still differs, which shows that it has a value of its own.
        change(backends, "fp32_precision", "ieee")
        if device.type == "cuda":
            for owner in (backends.cudnn, backends.cudnn.conv, backends.cuda.matmul):
                change(owner, "fp32_precision", "ieee")
            change(backends.cudnn, "benchmark", True)
        elif device.type == "cpu":
            if backends.mkldnn.fp32_precision != "ieee":  # An assignment here would set the root.
                undo.enter_context(backends.mkldnn.flags(None, None, None, fp32_precision="ieee"))
            for owner in (backends.mkldnn.conv, backends.mkldnn.matmul):
                change(owner, "fp32_precision", "ieee")
        if threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield
