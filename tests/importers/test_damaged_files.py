"""Damaged cfg and weights files give a result or a DarknetError, in bounded memory."""

import re
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.networks import cfg_text, uniform, weights_bytes, write

from darknet_py import DarknetError, load_network
from darknet_py.importers.loading import describe_model
from darknet_py.layers import model
from darknet_py.layers.registry import section_names
from darknet_py.network import backend_of, find_candidates

# Lowered, so that a network just inside the limits is still quick to run.
LIMIT = 1 << 20

NETWORKS = [
    [
        "conv filters=8 size=3 stride=1 pad=1 groups=1 dilation=1 batch_normalize=1 activation=leaky",
        "maxpool size=2 stride=2 padding=1",
        "conv filters=8 size=3 padding=1 groups=8 activation=mish",
        "shortcut from=-2 weights_type=per_channel",
        "upsample stride=2",
        "route layers=-1,0 groups=2 group_id=1",
        "conv filters=12 size=1 activation=linear",
        "yolo classes=1 num=3 mask=0,2 anchors=1,2,3,4,5,6 scale_x_y=1.1",
    ],
    [
        "deconv filters=4 size=2 stride=2 padding=0",
        "lrn size=3",
        "reorg stride=2",
        "conv filters=14 size=3 pad=1 stride=2 antialiasing=1 xnor=1",
        "avgpool",
        "scale_channels from=-2",
        "region classes=2 num=2 coords=4 softmax=1",
    ],
    [
        "crop crop_width=4 crop_height=4",
        "conv_lstm output=3 size=3 pad=1 peephole=1 bottleneck=1",
        "history history_size=2",
        "local filters=2 size=3 pad=1",
        "gru output=4",
        "connected output=24",
        "softmax groups=2",
        "detection side=2 num=1 classes=1 coords=4",
    ],
]
CFGS = [cfg_text((3, 8, 8), *layers) for layers in NETWORKS]
OTHER_KEYS = """stride_x stride_y share_index numload dontload flipped coordconv reverse extra flatten spatial
    maxpool_depth out_channels temperature tree atoms hidden inputs background new_coords scale_wh alpha"""
KEYS = sorted({*re.findall(r"(\w+)=", "".join(CFGS)), *OTHER_KEYS.split()})

values = st.integers(-3, 17) | st.sampled_from(
    [64, 255, 1023, 65536, 2**31 - 1, -(2**31), 10**30, "1e38", "-1e38", "nan", "0.5", "", ",", "0,0,0", "x"]
)
new_lines = st.one_of(
    st.builds("{}={}".format, st.sampled_from(KEYS), values),
    st.sampled_from([f"[{name}]" for name in section_names()]),
    st.text("[]=,#;-.1e net\t\r\0\xa0²٣网", max_size=8),
)


@st.composite
def damaged_lines(draw):
    lines = draw(st.sampled_from(CFGS)).splitlines()
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(lines) - 1))
        changed = f"{lines[at].partition('=')[0]}={draw(values)}" if "=" in lines[at] else draw(new_lines)
        lines[at : at + 1] = draw(st.sampled_from([[changed], [], [lines[at], draw(new_lines)]]))
    return "\n".join(lines)


@st.composite
def damaged_bytes(draw, data, patches):
    for _ in range(draw(st.integers(1, 3))):
        at, patch = draw(st.integers(0, 24) | st.integers(0, len(data))), draw(patches)
        data = data[:at] + patch + data[at + draw(st.sampled_from([len(patch)] * 5 + [0, 7, len(data)])) :]
    return data


@pytest.fixture(params=["auto", "reference"])
def attempt(request, tmp_path, monkeypatch):
    """Load and run a pair of files, and count how each attempt ends."""
    endings = []

    def load_and_run(cfg, weights=None):
        files = write(tmp_path, cfg, weights or b"")
        tracemalloc.start()
        try:
            network = load_network(*files[: 1 if weights is None else 2], seed=0, backend=request.param)
            x = uniform(0)(1, *network.input_shape)
            shapes = [output.shape[1:] for output in network.forward(x)]
            assert shapes == [network.layers[index].output_shape for index in network.outputs]
            if backend_of(network).heads:
                find_candidates(network, x, 0.25)
            endings.append("result")
        except DarknetError:
            endings.append("refusal")
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 64 * LIMIT

    monkeypatch.setattr(model, "MAX_TENSOR_BYTES", LIMIT)
    monkeypatch.setattr(model, "MAX_MEMORY_BYTES", LIMIT)
    yield load_and_run
    assert set(endings) == {"result", "refusal"}


@settings(max_examples=250)
@given(damaged_lines())
def test_damaged_lines_of_a_cfg(attempt, cfg):
    attempt(cfg)


@settings(max_examples=100)
@given(st.sampled_from(CFGS).flatmap(lambda cfg: damaged_bytes(cfg.encode(), st.binary(max_size=2))))
def test_damaged_bytes_of_a_cfg(attempt, cfg):
    attempt(cfg)


@settings(max_examples=100)
@given(st.sampled_from(CFGS), st.data())
def test_damaged_weights(attempt, tmp_path, cfg, data):
    count = describe_model(write(tmp_path, cfg, b"")[0])[0].stored_bytes // 4
    patches = st.binary(max_size=8) | st.floats(width=32).map(lambda value: struct.pack("<f", value))
    attempt(cfg, data.draw(damaged_bytes(weights_bytes(np.full(count, 0.3)), patches)))
