import itertools
import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from darknet_py.ops.gemm import blas
from darknet_py.vision import masks
from darknet_py.vision.masks import Enlarger, Mask, greedy_nms, matrix_nms, overlaps


def whole(mask, size):
    picture = np.zeros(size[::-1], bool)
    if mask:
        mask.within(picture)[...] = mask.pixels
    return picture


def test_rle_by_hand():
    # Down the columns of a 3x2 picture: 0 0, 1 1, 1 0
    assert Mask(1, 0, np.array([[True, True], [True, False]])).rle((3, 2)) == {
        "size": [2, 3],
        "counts": "231",
    }
    assert Mask(0, 0, np.ones((5, 8), bool)).rle((8, 5))["counts"] == "0X1"  # 40 is 8 + 32


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)),
    st.lists(st.sampled_from([0, 0, 1, 40, 700]), min_size=4, max_size=4),
)
def test_rle_is_pycocotools(pixels, margins):
    coco = pytest.importorskip("pycocotools.mask")
    left, top, right, bottom = margins
    picture = np.pad(pixels, ((top, bottom), (left, right)))
    expected = coco.encode(np.asfortranarray(picture, np.uint8))
    expected["counts"] = expected["counts"].decode()
    assert Mask(left, top, pixels).rle(picture.shape[::-1]) == expected


@pytest.mark.parametrize("at_once", [1 << 22, 64])
def test_overlaps(monkeypatch, at_once):
    monkeypatch.setattr(masks, "_UNPACKED_VALUES", at_once)
    random = np.random.default_rng(0)
    pixels, classes = random.random((9, 101)) < 0.4, random.integers(0, 3, 9)
    pixels[:, 16:48] = False
    iou = overlaps(np.packbits(pixels, axis=1), classes, blas)
    for i, j in itertools.product(range(9), repeat=2):
        expected = (pixels[i] & pixels[j]).sum() / (pixels[i] | pixels[j]).sum()
        assert iou[i, j] == pytest.approx(expected if i < j and classes[i] == classes[j] else 0)


CHAIN = np.array([[0, 0.8, 0.1], [0, 0, 0.6], [0, 0, 0]], np.float32)  # the third overlaps only a duplicate


def test_matrix_nms_spares_what_only_a_duplicate_overlaps():
    assert matrix_nms(CHAIN, "gaussian", 2) == pytest.approx([1, math.exp(-1.28), math.exp(-0.02)])
    assert matrix_nms(CHAIN, "linear", 2) == pytest.approx([1, 0.2, 0.9])


def test_linear_matrix_nms_of_identical_masks():
    assert matrix_nms(np.triu(np.ones((3, 3), np.float32), 1), "linear", 2).tolist() == [1, 0, 0]


def test_greedy_nms():
    assert greedy_nms(CHAIN, 0.5).tolist() == [True, False, True]
    assert greedy_nms(CHAIN, 0.9).tolist() == [True, True, True]
    assert greedy_nms(CHAIN, 0.05).tolist() == [True, False, False]


@pytest.mark.parametrize("size", [(61, 45), (300, 221), (13, 10), (1, 1), (500, 3)])
def test_enlarging_a_box_equals_resizing_the_whole_map_twice(size):
    random = np.random.default_rng(0)
    enlarger = Enlarger((16, 16), (64, 64), (61, 45), size, blas)
    for share in (0, 0.01, 0.01, 0.01, 0.05, 0.5, 1):
        chosen = random.random((16, 16)) < share
        probabilities = (0.45 * random.random((16, 16)) + 0.55 * chosen).astype(np.float32)
        expected = cv2.resize(cv2.resize(probabilities, (64, 64))[:45, :61], size)
        mask = enlarger.mask(probabilities, 0.5)
        assert (np.abs(expected - 0.5)[whole(mask, size) != (expected > 0.5)] < 1e-5).all()
        if mask:
            assert cv2.boundingRect(mask.pixels.view(np.uint8)) == (0, 0, *mask.pixels.shape[::-1])


def test_paint_is_translucent_inside_and_solid_at_the_edge():
    canvas = np.full((20, 30, 3), 100, np.uint8)
    pixels = np.tri(10, dtype=bool)
    (mask := Mask(5, 4, pixels)).paint(canvas, (200, 0, 100))
    assert canvas[11, 7].tolist() == [145, 55, 100]
    assert canvas[13, 5].tolist() == [200, 0, 100]
    assert ((canvas != 100).any(axis=2) == whole(mask, (30, 20))).all()
