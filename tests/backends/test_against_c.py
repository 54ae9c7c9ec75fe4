"""What the recorded values leave out, against Debian's build of pjreddie's library."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int, c_void_p

import numpy as np
import pytest
from support.libdarknet import Detection
from support.networks import assert_close, cfg_text, run, uniform, weights_bytes, write
from support.random_networks import write_random_network

from darknet_py import load_network
from darknet_py.network import find_candidates


@pytest.fixture(scope="module")
def library(libdarknet):
    library = libdarknet
    library.load_network.argtypes, library.load_network.restype = [c_char_p, c_char_p, c_int], c_void_p
    library.network_predict.argtypes, library.network_predict.restype = [c_void_p] * 2, POINTER(c_float)
    library.get_network_boxes.argtypes = [c_void_p, c_int, c_int, c_float, c_float, c_void_p, c_int, c_void_p]
    library.get_network_boxes.restype = POINTER(Detection)
    return library


class BothPrograms:
    """One input through one network. `theirs` is a view of the C program's last output."""

    def __init__(self, library, cfg, weights, x, backend="reference"):
        self.library, self.x = library, x
        self.network = load_network(cfg, weights, dialect="pjreddie", backend=backend)
        self.ours = run(self.network, x)
        self.handle = library.load_network(bytes(cfg), bytes(weights), 0)
        output = library.network_predict(self.handle, x.ctypes.data)
        self.theirs = np.ctypeslib.as_array(output, self.ours.shape)

    def assert_same_boxes(self, thresh, hier=0.5):
        count = c_int()
        listed = self.library.get_network_boxes(self.handle, 1, 1, thresh, hier, None, 1, ctypes.byref(count))
        classes = self.network.layers[-1].classes
        theirs = np.array([[*each.box, *each.scores[:classes]] for each in listed[: count.value]])
        (found,) = find_candidates(self.network, self.x[None], thresh, hier)
        ours, theirs = (
            rows[rows[:, 4:].any(axis=1)] for rows in (np.hstack([found.boxes, found.scores]), theirs)
        )
        assert len(theirs) > 2
        assert_close(ours, theirs)


@pytest.mark.parametrize("seed", range(40))
def test_random_networks(library, tmp_path, seed):
    cfg, weights, shape = write_random_network(tmp_path, seed, "pjreddie")
    both = BothPrograms(library, cfg, weights, uniform(seed)(*shape))
    assert_close(both.ours, both.theirs, 1e-4)


@pytest.mark.parametrize(
    ("layer", "count"),
    [
        ("activation activation=stair", 0),
        ("reorg stride=2 reverse=1", 0),
        ("reorg extra=3", 0),
        ("conv filters=2 size=3 pad=1 groups=2 xnor=1 activation=leaky", 38),
    ],
)
def test_single_layers(library, tmp_path, layer, count):
    draw = uniform(0)
    files = write(tmp_path, cfg_text((4, 5, 6), layer), weights_bytes(draw(count)))
    both = BothPrograms(library, *files, 5 * draw(4, 5, 6))
    assert_close(both.ours, both.theirs)


@pytest.mark.parametrize("flipped", [0, 1])
def test_numload_reads_the_first_filters(library, tmp_path, flipped):
    draw, layer = uniform(0), f"conv filters=5 size=3 batch_normalize=1 numload=2 flipped={flipped}"
    files = write(tmp_path, cfg_text((3, 5, 6), layer), weights_bytes(draw(4, 2, low=0.1), draw(2, 27)))
    both = BothPrograms(library, *files, draw(3, 5, 6))
    assert_close(both.ours[:2], both.theirs[:2])


def test_dontload_reads_nothing(library, tmp_path):
    draw, layers = uniform(0), ["activation", "conv filters=7 dontload=1", "route layers=0", "conv filters=2"]
    files = write(tmp_path, cfg_text((3, 2, 2), *layers), weights_bytes(draw(8)))
    both = BothPrograms(library, *files, draw(3, 2, 2))
    assert_close(both.ours, both.theirs)


def test_a_recurrent_layer_reads_its_scales_despite_dontloadscales(library, tmp_path):
    draw, layer = uniform(0), "rnn output=2 batch_normalize=1 dontloadscales=1"
    files = write(tmp_path, cfg_text((2,), layer), weights_bytes(draw(3, 12, low=0.2)))
    both = BothPrograms(library, *files, draw(2))
    assert_close(both.ours, both.theirs)


@pytest.mark.parametrize(("version", "wide"), [((0, 1, 0), False), ((1, 0, 0), True), ((0, 1001, 0), False)])
def test_headers(library, tmp_path, version, wide):
    draw = uniform(0)
    weights = weights_bytes(draw(15), version=version, seen=77, wide=wide)
    both = BothPrograms(library, *write(tmp_path, cfg_text((4,), "connected output=3"), weights), draw(4))
    assert_close(both.ours, both.theirs)


@pytest.mark.parametrize(
    ("shape", "head"),
    [
        ((16, 4, 4), "yolo classes=3 num=3 mask=2,0 anchors=1,2,3,4,5,6"),
        ((16, 4, 4), "region classes=3 num=2 anchors=1,2,3,4 softmax=1"),
        ((16, 4, 4), "region classes=3 num=2 anchors=1,2,3,4"),
        ((16, 4, 4), "region classes=3 num=2 anchors=1,2,3,4 softmax=1 background=1"),
        ((13, 3, 3), "detection side=3 num=2 classes=3 coords=4 sqrt=1 softmax=1"),
    ],
)
def test_boxes(library, tmp_path, backend, shape, head):
    files = write(tmp_path, cfg_text(shape, head), weights_bytes())
    both = BothPrograms(library, *files, 2 * uniform(0)(*shape), backend)
    assert_close(both.ours, both.theirs)
    both.assert_same_boxes(0.3)


@pytest.mark.parametrize("hier", [0, 0.1, 0.3, 0.5, 0.9])
def test_descending_a_tree(library, tmp_path, hier):
    parents = [-1, -1, 0, 0, 1, 1, 1, 3, 3, 8, 8]
    (tree := tmp_path / "net.tree").write_text(
        "".join(f"n{n} {parent}\n" for n, parent in enumerate(parents))
    )
    files = write(
        tmp_path, cfg_text((16, 8, 8), f"region classes=11 anchors=1,1 tree={tree}"), weights_bytes()
    )
    both = BothPrograms(library, *files, 3 * uniform(0)(16, 8, 8))
    both.theirs[:] = both.ours  # on a CPU its softmax over a tree gives NaN, but its descent is sound
    both.assert_same_boxes(0.3, hier)
