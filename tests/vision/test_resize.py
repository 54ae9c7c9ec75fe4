import ctypes

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from darknet_py import kernels
from darknet_py.vision.boxes import undo_letterbox
from darknet_py.vision.resize import fit_picture


class Image(ctypes.Structure):
    _fields_ = [*((name, ctypes.c_int) for name in "whc"), ("data", ctypes.POINTER(ctypes.c_float))]


@pytest.fixture(autouse=True, params=["c", "numpy"])
def implementation(request, monkeypatch):
    monkeypatch.setattr(kernels, "available", lambda: request.param == "c")


@pytest.fixture(scope="module")
def in_c(libdarknet):
    """Call one of C Darknet's image functions on float planes."""

    def call(name, planes, *numbers):
        function = getattr(libdarknet, name)
        function.argtypes, function.restype = [Image, *[ctypes.c_int] * len(numbers)], Image
        data = planes.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        result = function(Image(*planes.shape[::-1], data), *numbers)
        return np.ctypeslib.as_array(result.data, (result.c, result.h, result.w)).copy()

    return call


def noise(width, height, channels=3):
    return np.random.default_rng(width).integers(0, 256, (height, width, channels), np.uint8)


def planes_of(picture):
    order = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[picture.shape[2]]
    return np.ascontiguousarray(picture[:, :, order].transpose(2, 0, 1) / np.float32(255))


sources = st.tuples(st.integers(20, 300), st.integers(20, 300), st.sampled_from([1, 3, 4]))
targets = st.tuples(st.integers(32, 130), st.integers(32, 130))


@settings(max_examples=60)
@given(sources, targets, st.sampled_from(["stretch", "letterbox", "square"]))
@example((768, 576, 3), (416, 416), "stretch")
@example((768, 576, 3), (608, 608), "letterbox")
@example((1920, 1080, 3), (320, 320), "stretch")
def test_fits_as_c_darknet_does(in_c, source, target, fit):
    picture = noise(*source)
    name = {"stretch": "resize_image", "letterbox": "letterbox_image", "square": "center_crop_image"}[fit]
    expected = in_c(name, planes_of(picture), *target)
    np.testing.assert_allclose(fit_picture(picture, *target, fit), expected, atol=2e-4)


@settings(max_examples=30)
@given(sources, st.integers(32, 130))
def test_cover_is_resize_min_then_a_centre_crop(in_c, source, side):
    picture = noise(*source)
    scaled = in_c("resize_min", planes_of(picture), side)
    _, height, width = scaled.shape
    expected = in_c("crop_image", scaled, (width - side) // 2, (height - side) // 2, side, side)
    np.testing.assert_allclose(fit_picture(picture, side, side, "cover"), expected, atol=2e-4)


def test_the_last_row_darkens_where_it_does_in_c(in_c):
    darkened = 0
    for height in range(400, 700):
        white = np.full((height, 2, 1), 255, np.uint8)
        expected = in_c("resize_image", planes_of(white), 2, 416)
        darkened += expected.min() < 0.5
        np.testing.assert_allclose(fit_picture(white, 2, 416, "stretch"), expected, atol=2e-4)
    assert darkened


def test_corners_are_aligned_and_channels_become_rgb():
    picture = np.array([[[0, 51, 255], [255, 51, 0]]] * 2, np.uint8)
    red, green, blue = fit_picture(picture, 5, 2, "stretch")[:, 0]
    np.testing.assert_allclose([red, green, blue], [[1, 0.75, 0.5, 0.25, 0], [0.2] * 5, red[::-1]], atol=1e-6)


def test_letterbox_pads_with_grey_and_boxes_come_back():
    planes = fit_picture(np.full((5, 9, 3), 255, np.uint8), 18, 18, "letterbox")
    np.testing.assert_allclose(planes[0, :, 7], [0.5] * 4 + [1] * 10 + [0.5] * 4, atol=1e-6)
    whole_picture = np.array([[0.5, 0.5, 1, 10 / 18]], np.float32)
    np.testing.assert_allclose(undo_letterbox(whole_picture, (9, 5), (18, 18)), [[0.5, 0.5, 1, 1]], atol=1e-6)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "cover", "square"])
@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 1), (2, 3)])
def test_extreme_shapes_fit(size, fit):
    planes = fit_picture(noise(*size), 32, 24, fit)
    assert planes.shape == (3, 24, 32)
    assert 0 <= planes.min() <= planes.max() <= 1 + 1e-6
