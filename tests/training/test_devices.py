"""What training does differently on a GPU, as far as a CPU can show it."""

from contextlib import nullcontext
from unittest import mock

import pytest
from support.command_line import darknet
from support.training import write_job

torch = pytest.importorskip("torch")

from check_gpu import check_gradients  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from darknet_py.training import processes, trainable  # noqa: E402

pytestmark = pytest.mark.usefixtures("no_chart")

CPU = torch.device("cpu")
FRAGILE_ON_MPS = {"native_batch_norm_backward", "avg_pool2d_backward"}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class ChannelsLastReaders(TorchDispatchMode):
    """Collects the operations that are given a tensor in that layout."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        maps = [x for x in tree_leaves(args) if torch.is_tensor(x) and x.ndim == 4]
        if any(x.stride(1) < x.stride(3) for x in maps):
            self.names.add(function.overloadpacket.__name__)
        return function(*args, **kwargs or {})


class ScrambledBatchNorm(TorchDispatchMode):
    """Batch norm's backward reads a gradient whose channels are last as if they were first."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ == "native_batch_norm_backward" and not args[0].is_contiguous():
            args = args[0].permute(0, 2, 3, 1).reshape(args[0].shape), *args[1:]
        return function(*args, **kwargs or {})


def lay_out_as_on(monkeypatch, device):
    lay_out = trainable.layout_for(torch.device(device))
    monkeypatch.setattr(trainable, "layout_for", lambda _: lay_out)


@pytest.mark.parametrize(("device", "expected"), [("cuda", FRAGILE_ON_MPS), ("mps", set())])
def test_on_mps_no_fragile_gradient_is_taken_with_channels_last(monkeypatch, device, expected):
    lay_out_as_on(monkeypatch, device)
    first = (
        "[route]\nlayers=-1\ngroups=2\n[local_avgpool]\nsize=2\nstride=2\n[upsample]\n[route]\nlayers=-1,0"
    )
    with ChannelsLastReaders() as readers:
        assert darknet(*write_job(max_batches=1, first=first)).status == 0
    assert readers.names & FRAGILE_ON_MPS == expected


@pytest.mark.parametrize(("device", "passes"), [("cuda", False), ("mps", True)])
def test_the_gradient_check_catches_that_fault_unless_the_layout_avoids_it(monkeypatch, device, passes):
    lay_out_as_on(monkeypatch, device)
    with ScrambledBatchNorm():
        assert check_gradients("yolov4-tiny", CPU) == passes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def test_gradients_are_those_of_plain_pytorch(device):
    assert check_gradients("yolov4-tiny", torch.device(device))


@pytest.mark.parametrize(("asked", "expected"), [(None, "cpu"), ("mps", "mps")])
def test_a_mac_trains_on_mps_only_when_asked(monkeypatch, asked, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with processes.join_process_group(asked) as group:
        assert group.device.type == expected


@pytest.mark.parametrize(("has_nccl", "expected"), [(True, "nccl"), (False, "gloo")])
def test_gpus_share_a_batch_by_gloo_where_there_is_no_nccl(monkeypatch, has_nccl, expected):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(processes, "find_device", torch.device)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    distributed = mock.Mock(is_nccl_available=lambda: has_nccl, is_initialized=lambda: False)
    monkeypatch.setattr(processes, "distributed", distributed)
    with processes.join_process_group("cuda:0"):
        assert distributed.init_process_group.call_args.args == (expected,)
