"""Choosing ranges, rounding weights, and choosing the layers to keep in float32."""

import numpy as np
import pytest
from support.native_cases import conv
from support.native_harness import model_of

from darknet_py.heads.base import Candidates
from darknet_py.low_precision import Quantization
from darknet_py.ops.gemm import blas
from darknet_py.ops.im2col import convolve
from darknet_py.quantization.calibration import best_range, histogram_of
from darknet_py.quantization.rounding import InputMoments, round_weights
from darknet_py.quantization.sensitivity import layers_to_keep_in_float, loss, preactivations_to_keep_in_float


def bounds(quantization):
    return tuple(quantization.dequantize(np.array([0, 255], np.uint8)))


def squared_error(quantization, x):
    return np.square(quantization.dequantize(quantization.quantize(x)) - x).mean()


def test_evenly_spread_values_keep_their_whole_range():
    low, high = bounds(best_range(histogram_of(np.linspace(-2, 6, 10_000, dtype=np.float32))))
    assert (low, high) == pytest.approx((-2, 6), abs=0.05)


def test_a_long_tail_is_cut_where_that_lessens_the_error():
    x = np.random.default_rng(0).laplace(size=4_000_000).astype(np.float32)
    whole = Quantization.covering(x.min(), x.max())
    assert squared_error(best_range(histogram_of(x)), x) < 0.8 * squared_error(whole, x)


def test_zeros_alone_get_a_range():
    assert best_range(histogram_of(np.zeros(9, np.float32))).zero_point == 0


def test_before_an_activation_the_range_leaves_out_what_that_flattens():
    x = np.random.default_rng(0).normal(0, 10, 100_000).astype(np.float32)
    assert bounds(best_range(histogram_of(x), "relu6")) == pytest.approx((x.min() / 8, 6), abs=0.4)
    assert bounds(best_range(histogram_of(x), "leaky"))[1] > 35


def test_moments_over_several_pictures_are_numpys_and_a_constant_channel_has_no_variance():
    (layer,) = model_of((3, 9, 9), [conv(4, 1)]).layers
    generator, moments = np.random.default_rng(0), InputMoments(layer)
    pictures = generator.normal(np.arange(5).reshape(5, 1, 1, 1), 1, (5, 3, 9, 9)).astype(np.float32)
    pictures[:, 1] = 1234.567
    for picture in pictures:
        moments.observe(picture)
    pixels = pictures.swapaxes(0, 1).reshape(3, -1).astype(np.float64)
    np.testing.assert_allclose(moments.means[0], pixels.mean(axis=1))
    np.testing.assert_allclose(moments.covariances[0], np.cov(pixels, bias=True), atol=1e-12)


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 1), (3, 2), (3, 24)])
def test_rounded_weights_err_less_than_the_nearest_on_inputs_they_have_not_seen(size, groups):
    generator = np.random.default_rng(size + groups)
    (layer,) = model_of((24, 20, 20), [conv(48, size, f"groups={groups}")]).layers
    mixing, weights = generator.normal(size=(24, 3)), layer.parameters["weights"]

    def picture():
        """Three smooth patterns, which every channel mixes in its own way, and a little noise."""
        patterns = generator.normal(size=(3, 7, 7)).repeat(3, 1).repeat(3, 2)[:, 1:, 1:]
        return (np.tensordot(mixing, patterns, 1) + generator.normal(2, 0.1, (24, 20, 20))).astype(np.float32)

    moments = InputMoments(layer)
    for _ in range(20):
        moments.observe(picture())
    integers, scales, drift = round_weights(weights, moments)
    unseen = [picture() for _ in range(20)]
    ours, nearest = (
        np.array([convolve(x, (q.T * scales).T - weights, layer.window, blas)[:, 1:-1, 1:-1] for x in unseen])
        for q in (integers, np.rint(weights.T / scales).T)
    )
    assert ours.var(axis=(0, 2, 3)).mean() < 0.7 * nearest.var(axis=(0, 2, 3)).mean()
    assert np.abs(ours.mean(axis=(0, 2, 3)) - drift).mean() < 0.2 * np.abs(drift).mean()


def test_loss_counts_scores_and_the_boxes_that_have_them():
    def found(boxes, scores):
        return [Candidates(np.float32(boxes), np.ones(2), np.float32(scores))]

    true = found([[0.5, 0.5, 0.2, 0.4], [0.1, 0.1, 0.1, 0.1]], [[0.8, 0.6], [0, 0]])
    ours = found([[0.52, 0.5, 0.2, 0.32], [0.9, 0.9, 0.9, 0.9]], [[0.8, 0.5], [0.2, 0]])
    assert loss(ours, true) == pytest.approx(0.1**2 + 0.2**2 + 0.8**2 * (0.1**2 + 0.2**2), rel=1e-4)


def test_the_layers_kept_in_float_are_those_that_lose_much_and_cost_little():
    layers = conv(64, 1), conv(64, 1), conv(64, 5), conv(64, 5), "avgpool", "connected output=2000"
    model = model_of((64, 16, 16), layers)
    sound, cheap, slow, bulk, _, large = model.layers
    assert layers_to_keep_in_float(
        model, {cheap: 1e-3, sound: 1e-7, slow: 2e-3, bulk: 1e-4, large: 2e-3}
    ) == {cheap}
    assert layers_to_keep_in_float(model, {cheap: 1e-4, slow: 1e-5, bulk: 1e-5, large: 1e-5}) == set()


def test_a_layer_that_would_spoil_the_model_stays_in_float_at_any_cost_unless_it_is_the_last():
    model = model_of((64, 16, 16), [conv(64, 1), conv(64, 5)])
    small, large = model.layers
    assert layers_to_keep_in_float(model, {small: 1e-5, large: 0.1}) == {large}
    assert layers_to_keep_in_float(model, {small: 0.2, large: 0.1}) == {small}


def test_the_first_layers_preactivation_stays_in_float_though_it_is_most_of_the_work():
    layers = first, second, third = model_of((3, 16, 16), [conv(16, 5), conv(16, 1), conv(16, 1)]).layers
    assert preactivations_to_keep_in_float({first: 2e-3, second: 2e-3, third: 0.1}, layers) == {first, third}
    assert preactivations_to_keep_in_float({first: 1e-4, second: 1e-4, third: 1e-4}, layers) == set()


@pytest.mark.parametrize("channels", [3, 8, 2050])  # the last are too many for error feedback
def test_no_two_weights_whose_products_are_added_first_can_overflow_16_bits(channels):
    (layer,) = model_of((channels, 4, 4), [conv(256, 3 if channels < 9 else 1)]).layers
    generator, moments = np.random.default_rng(channels), InputMoments(layer)
    moments.observe(np.float32(generator.normal(size=(4, 4)) + generator.normal(0, 0.1, (channels, 4, 4))))
    weights = generator.uniform(0.98, 1, layer.weights_shape).astype(np.float32)
    integers = round_weights(weights, moments)[0].astype(int)
    flat = integers.transpose(0, 2, 3, 1).ravel()  # as the kernels read them
    assert 0.98 * 2**15 < 255 * (flat[0::2] + flat[1::2]).max() < 2**15
