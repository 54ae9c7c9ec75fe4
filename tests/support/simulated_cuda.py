"""CUDA graphs on the CPU, so that capture and replay are tested where there is no GPU.

As on a device, a graph repeats the recorded calls on the recorded buffers, and runs no Python of ours.
"""

import gc
from contextlib import nullcontext
from time import perf_counter
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves

from darknet_py.backends.torch import backend, runners
from darknet_py.backends.torch.devices import float32_settings


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not gc.isenabled(), "the collector could destroy another graph during this capture"
        assert not torch.is_inference_mode_enabled(), "later captures outside that mode would fail"
        buffers = tree_leaves(results := function(*args, **kwargs or {}))
        assert all(map(torch.is_tensor, buffers)), f"{function} reads a value, which a capture cannot"

        def again():
            for buffer, result in zip(buffers, tree_leaves(function(*args, **kwargs or {})), strict=True):
                if result.data_ptr() != buffer.data_ptr():
                    buffer.copy_(result)

        self.calls.append(again)
        return results

    def replay(self):
        with float32_settings(torch.device("cpu"), None):  # a real graph keeps the kernels that it captured
            for call in self.calls:
                call()


class Event:
    def __init__(self, **_):
        self.time = None

    def record(self):
        _get_current_dispatch_mode().calls.append(self._stamp)

    def _stamp(self):
        self.time = perf_counter()

    def elapsed_time(self, later):
        return 1000 * (later.time - self.time)


def replay_on_the_cpu(monkeypatch):
    stand_ins = {"CUDAGraph": Graph, "Event": Event, "graph": lambda graph, **_: graph}
    for name, stand_in in {**stand_ins, "device": nullcontext, "stream": nullcontext}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    monkeypatch.setattr(runners, "_capture_stream", mock.Mock())
    monkeypatch.setattr(backend, "Eager", lambda program, device, _: runners.Replayed(program, device))
