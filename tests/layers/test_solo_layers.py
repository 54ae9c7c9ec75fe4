"""The sections that SOLOv2 adds to the cfg language, one at a time."""

import cv2
import numpy as np
import pytest

from darknet_py import DarknetError, load_network
from darknet_py.network import model_of


@pytest.fixture
def run(tmp_path):
    def run(body, shape=(6, 5, 7), **options):
        channels, height, width = shape
        (cfg := tmp_path / "a.cfg").write_text(f"[net]\n{channels=}\n{height=}\n{width=}\n{body}")
        network = load_network(cfg, seed=0, **options)
        x = np.random.default_rng(0).normal(3, 2, shape).astype(np.float32)
        return network, x, network.forward(x[None])[0][0]

    return run


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm(run, backend, groups):
    network, x, y = run(f"[groupnorm]\n{groups=}\nepsilon=0.5\nactivation=relu", backend=backend)
    scales, biases = (network.layers[0].parameters[name] for name in ("scales", "biases"))
    for channel in range(6):
        group = np.split(x.astype(float), groups)[channel * groups // 6]
        expected = (x[channel] - group.mean()) / np.sqrt(group.var() + 0.5) * scales[channel] + biases[
            channel
        ]
        np.testing.assert_allclose(y[channel], np.maximum(expected, 0), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("[resize]\nwidth=20\nheight=3", (20, 3)),
        ("[resize]\nwidth=1\nheight=1", (1, 1)),
        ("[resize]\nscale=2", (14, 10)),
        ("[resize]\nscale=0.5", (3, 2)),
        ("[resize]\nscale=1\n[upsample]\nstride=3\n[route]\nlayers=0\n[resize]\nlike=-2", (21, 15)),
    ],
)
def test_resize_is_opencvs(run, backend, body, size):
    _, x, y = run(body, backend=backend)
    np.testing.assert_allclose(y, [cv2.resize(plane, size) for plane in x], atol=1e-5)


def test_coordinates(run, backend):
    _, x, y = run("[coordinates]", (1, 2, 3), backend=backend)
    assert y.tolist() == [x[0].tolist(), [[-1, 0, 1]] * 2, [[-1] * 3, [1] * 3]]
    assert run("[coordinates]", (1, 1, 1), backend=backend)[2][1:].ravel().tolist() == [-1, -1]


SOLO = (
    "[conv]\nfilters=4\n[conv]\nfilters=2\n[conv]\nfilters=4\n[solo]\n{}\nfeatures=0\ncategories=1\nkernels=2"
)


def test_solo_gathers_its_sources(run):
    network, x, y = run(SOLO.format(""), (3, 4, 4), outputs=[-1])
    parts = load_network(model_of(network).cfg_path, seed=0).forward(x[None])
    assert [part.shape[1] for part in parts] == [4, 2, 4]
    np.testing.assert_array_equal(y, np.concatenate([part.ravel() for part in parts]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[groupnorm]\ngroups=2", "groups=2 must divide the 3 channels"),
        ("[groupnorm]\ngroups=1\nepsilon=0", "above 0"),
        ("[coordinates]\n[groupnorm]\ngroups=1\nshare_index=0", r"must be a \[groupnorm\]"),
        ("[resize]", "just one of"),
        ("[resize]\nwidth=3", "just one of"),
        ("[resize]\nscale=-1", "above 0"),
        ("[resize]\nscale=0.01", "leaves no pixels"),
        ("[resize]\nscale=1e30", "past the limit"),
        (SOLO.replace("kernels=2", "kernels=1").format(""), "layer 1 in kernels is 4x4x2, not 4x4x4"),
        (SOLO.format("min_areas=1,2"), "as many categories"),
        (SOLO.format("box=5"), "a width and a height"),
        (SOLO.format("std=1,0,1"), "std above 0"),
        (SOLO.format("mask_thresh=2"), "from 0 to 1"),
        (SOLO.format("nms_pre=5000"), "at most 4096"),
    ],
)
def test_faults(run, body, message):
    with pytest.raises(DarknetError, match=message):
        run(body, (3, 4, 4))
