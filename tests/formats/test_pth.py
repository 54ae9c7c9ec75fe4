import argparse
import collections
import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checkpoints import SHAPES, Raw, call, named, save, tensor

from darknet_py import DarknetError
from darknet_py.formats.pickles import Placeholder, read_pickle
from darknet_py.formats.pth import read_checkpoint

both_layouts = pytest.mark.parametrize("legacy", [False, True])
SIX = np.arange(6, dtype=np.float32)


@both_layouts
@pytest.mark.parametrize("protocol", [2, 4])
def test_reads_what_torch_saves(tmp_path, legacy, protocol):
    torch = pytest.importorskip("torch")
    base = torch.arange(120.0).reshape(2, 3, 4, 5) / 7
    state = collections.OrderedDict(
        whole=base,
        view=base[1, :, ::2].transpose(0, 2),
        channels_last=base.contiguous(memory_format=torch.channels_last),
        expanded=base[0, 0, 0].expand(3, 5),
        parameter=torch.nn.Parameter(base + 1),
        scalar=torch.tensor(7),
        empty=torch.zeros(0, 3),
        **{str(kind): base.to(kind) for kind in (torch.half, torch.bfloat16, torch.double, torch.bool)},
    )
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    saved = {
        "optimizer": optimizer.state_dict(),
        "state_dict": {f"module.{name}": value for name, value in state.items()},
        "meta": {"CLASSES": ("猫", "b"), "args": argparse.Namespace(a={1}), "history": np.arange(3.0)},
    }
    path = tmp_path / "a.pth"
    torch.save(saved, path, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)

    checkpoint = read_checkpoint(path)
    assert list(checkpoint.tensors) == list(state)
    for name, expected in state.items():
        assert checkpoint.tensors[name].shape == expected.shape
        assert checkpoint.tensors[name].tolist() == expected.tolist()
    assert checkpoint.meta["CLASSES"] == ("猫", "b")
    assert checkpoint.meta["args"] == Placeholder("argparse.Namespace")
    assert isinstance(checkpoint.meta["history"], Placeholder)


def test_training_state_needs_none_of_its_packages():
    assert b"mmengine.logging.history_buffer" in SHAPES.read_bytes()
    assert read_checkpoint(SHAPES).tensors["backbone.conv1.weight"].shape == (8, 3, 7, 7)


@both_layouts
def test_nothing_in_the_file_is_called(tmp_path, legacy):
    mark = tmp_path / "made"
    meta = {"call": (payload := call("os", "mkdir", str(mark))), "import": named("no_such_module", "name")}
    checkpoint = read_checkpoint(save(tmp_path / "a.pth", {"meta": meta, "w": SIX}, legacy=legacy))
    assert checkpoint.meta == {"call": Placeholder("os.mkdir"), "import": Placeholder("no_such_module.name")}
    assert not mark.exists()
    pickle.loads(payload + pickle.STOP)  # whereas pickle would have
    assert mark.exists()


def test_a_deeply_nested_key_is_not_hashed(tmp_path):
    key = Raw(pickle.EMPTY_TUPLE + pickle.TUPLE1 * 200_000)
    assert list(read_checkpoint(save(tmp_path / "a.pth", {key: 1, "w": SIX})).tensors) == ["w"]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_is_as_pickle_reads_it(protocol):
    shared = [1.5, None]
    value = {
        "a": (True, False, (), (1,), (1, 2), -7, 1 << 70, 70000),
        "b": shared,
        "c": shared,
        "é": "x" * 300,
    }
    assert read_pickle(io.BytesIO(pickle.dumps(value, protocol)), {}, print) == value


@both_layouts
@pytest.mark.parametrize(
    ("count", "offset", "shape", "strides", "message"),
    [
        (6, 1, (6,), (1,), "outside its storage"),
        (6, 0, (2, 3), (4, 1), "outside its storage"),
        (6, 5, (3,), (-1,), "description is damaged"),
        (6, -1, (3,), (1,), "description is damaged"),
        (6, 0, (2, 3), (1,), "description is damaged"),
        (6, 0, (1 << 40,), (0,), "limit of 4 GiB"),
        (7, 0, (7,), (1,), "wrong size|cut short"),
        (5, 0, (5,), (1,), "wrong size"),
    ],
)
def test_views_are_checked(tmp_path, legacy, count, offset, shape, strides, message):
    path = save(tmp_path / "a.pth", {"w": tensor("0", "Float", count, offset, shape, strides)}, [SIX], legacy)
    with pytest.raises(DarknetError, match=message):
        read_checkpoint(path)


def test_files_that_are_not_state_dicts(tmp_path):
    path = tmp_path / "a.pth"
    with pytest.raises(DarknetError, match="cannot read"):
        read_checkpoint(path)
    for content in (b"", b"<!DOCTYPE html>", pickle.dumps({})):
        path.write_bytes(content)
        with pytest.raises(DarknetError, match="not a PyTorch checkpoint"):
            read_checkpoint(path)
    with pytest.raises(DarknetError, match="not the model itself"):
        read_checkpoint(save(path, call("models", "Solo")))


@both_layouts
def test_a_file_cut_anywhere_is_refused(tmp_path, legacy):
    whole = save(path := tmp_path / "a.pth", {"w": SIX}, legacy=legacy).read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(DarknetError):
            read_checkpoint(path)


@both_layouts
@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@settings(max_examples=300)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_is_a_darknet_error_or_harmless(tmp_path, legacy, changes):
    path = save(tmp_path / "a.pth", {"meta": {"a": [1]}, "state_dict": {"w": SIX}}, legacy=legacy)
    data = bytearray(path.read_bytes())
    for place, byte in changes:
        data[int(place * len(data))] = byte
    path.write_bytes(data)
    try:
        tensors = read_checkpoint(path).tensors
    except DarknetError as error:
        assert str(path) in str(error)
    else:  # only the zip layout has checksums
        assert legacy or tensors["w"].tolist() == SIX.tolist()
