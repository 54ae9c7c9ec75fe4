import numpy as np
import pytest

from darknet_py.low_precision import Quantization, from_bfloat16, quantize_filters, to_bfloat16


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("low", "high", "scale", "zero_point"),
    [(0, 255, 1, 0), (-10, 500, 2, 5), (100, 510, 2, 0), (-127.5, -3, 0.5, 255)],
)
def test_a_range_is_widened_to_hold_zero(low, high, scale, zero_point):
    assert Quantization.covering(low, high) == (scale, zero_point)


def test_a_tensor_of_zeros_has_a_usable_range():
    quantization = Quantization.covering(0, 0)
    assert quantization.dequantize(quantization.quantize(floats(0))) == 0


def test_ties_go_to_even_steps_and_the_ends_saturate():
    found = Quantization(2, 5).quantize(floats(-1e30, -10, -1, 1, 3, 5, 500, 502, np.inf))
    assert found.tolist() == [0, 0, 5, 5, 7, 7, 255, 255, 255]


def test_each_filter_has_a_scale_of_its_own():
    weights, scales = quantize_filters(floats([254, -3, 100], [0.5, -1.27, 0], [0, 0, 0]))
    assert weights.tolist() == [[127, -2, 50], [50, -127, 0], [0, 0, 0]]
    assert scales[:2] == pytest.approx([2, 0.01])


def test_bfloat16_keeps_eight_bits_and_rounds_ties_to_even():
    found = from_bfloat16(to_bfloat16(floats(256, 257, 257.01, 259, -3.140625, np.inf)))
    assert found.tolist() == [256, 256, 258, 260, -3.140625, np.inf]
