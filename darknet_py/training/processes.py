"""Under torchrun, the processes that share each batch. Otherwise there is just one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple, TypeVar

import torch
from torch import distributed

from ..backends.torch.devices import find_device

_T = TypeVar("_T")

_PATIENCE = timedelta(hours=2)  # the others wait while the first measures mAP


class Team(NamedTuple):
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the first process writes files, or needs to see the backup folder."""
        return self.rank == 0

    def leaders(self, value: _T) -> _T:
        """The value that the first process has."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def total(self, value: float) -> float:
        if self.size > 1:
            distributed.all_reduce(shared := torch.tensor(value, device=self.device))
            return shared.item()
        return value


@contextmanager
def joined(device_name: str | None) -> Iterator[Team]:
    if device_name is None and not torch.cuda.is_available():
        device_name = "cpu"  # training on MPS is untried, and its faults can be silent
    if "LOCAL_RANK" not in os.environ:
        yield Team(find_device(device_name))
        return
    if device_name in (None, "cuda") and torch.cuda.is_available():
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    if (device := find_device(device_name)).type == "cuda":
        torch.cuda.set_device(device)
    has_nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has none
    distributed.init_process_group("nccl" if has_nccl else "gloo", timeout=_PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
