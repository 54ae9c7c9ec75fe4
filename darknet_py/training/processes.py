"""Under torchrun, the processes that share each batch. Otherwise there is just one process."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from importlib import import_module
from typing import NamedTuple, TypeVar

import torch
from torch import distributed

from ..backends.torch.devices import find_device

_T = TypeVar("_T")

_TIMEOUT = timedelta(hours=2)  # The other processes wait while rank 0 measures mAP.


class ProcessGroup(NamedTuple):
    """This process's device and its place in the group."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the process of rank 0 writes files, or needs to see the backup folder."""
        return self.rank == 0

    def broadcast(self, value: _T) -> _T:
        """Return, in every process, the value that rank 0 passed."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values, src=0)
        return values[0]

    def all_reduce_sum(self, value: float) -> float:
        if self.world_size == 1:
            return value
        total = torch.tensor(value, device=self.device)
        distributed.all_reduce(total)
        return total.item()


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[ProcessGroup]:
    """Under torchrun, open torch's process group unless the program has opened it already.

    The group stays open until the process exits. A second group would hang as it started, because
    torchrun's store still holds the addresses of the first.
    """
    if device_name is None and not torch.cuda.is_available():
        device_name = "cpu"  # Training on MPS is untried, and its faults can be silent.
    if "LOCAL_RANK" not in os.environ:
        yield ProcessGroup(device=find_device(device_name))
        return
    if device_name in (None, "cuda") and torch.cuda.is_available():
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = find_device(device_name)
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        if not distributed.is_initialized():
            # torch imports this module later, and its default arguments would then hold the group. The
            # group's threads would outlive `destroy_process_group`, and could abort the process as it exits.
            import_module("torch.distributed.nn")
            has_nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has no NCCL.
            distributed.init_process_group("nccl" if has_nccl else "gloo", timeout=_TIMEOUT)
            atexit.register(_close_process_group)
        yield ProcessGroup(
            device=device, rank=distributed.get_rank(), world_size=distributed.get_world_size()
        )


def _close_process_group() -> None:
    if distributed.is_initialized():  # The program may have closed the group itself.
        distributed.destroy_process_group()
