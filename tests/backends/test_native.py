"""The native backend against the reference, on each instruction set of this machine."""

import numpy as np
import pytest
from support.native_cases import COPY, FAMILIES, YOLO, conv, large_for_the_cache
from support.native_harness import compare, compare_all, model_of
from support.networks import assert_close, uniform
from support.random_graphs import random_graph

from darknet_py import kernels
from darknet_py.backends.planning import start_native
from darknet_py.backends.reference import ReferenceBackend
from darknet_py.kernels.steps import KERNEL_ACTIVATIONS

pytestmark = pytest.mark.skipif(not kernels.available(), reason=kernels.WHY_MISSING)


@pytest.fixture(
    params=kernels.host_isas("f32") if kernels.available() else [None], ids=lambda isa: isa and isa.name
)
def isa(request, monkeypatch):
    monkeypatch.setenv("DARKNET_ISA", request.param.name)
    return request.param


@pytest.mark.parametrize("family", FAMILIES)
def test_native_matches_reference(family, isa):
    compare_all(family(isa), isa)


def test_random_graphs_match_reference(isa):
    compare_all((random_graph(1000 * isa.number + seed, isa) for seed in range(200)), isa)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_layers_of_many_tasks_match_reference(isa, threads):
    for case in large_for_the_cache(isa):
        compare(case._replace(shape=(3, 46, 58), l2_bytes=256 << 10), isa, threads)


@pytest.mark.parametrize("name", KERNEL_ACTIVATIONS)
def test_activations_are_accurate_at_every_magnitude(isa, name):
    magnitudes = np.concatenate([np.linspace(0, 100, 4001), np.geomspace(1e-20, 1e30, 499)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    exact = x.astype(np.float64)
    logistic = np.exp(-np.logaddexp(0, -exact))
    expected = {
        "linear": exact,
        "relu": exact.clip(0),
        "relu6": exact.clip(0, 6),
        "relie": np.maximum(exact, 0.01 * exact),
        "leaky": np.maximum(exact, 0.1 * exact),
        "logistic": logistic,
        "swish": exact * logistic,
        "mish": exact * np.tanh(np.logaddexp(0, exact)),
    }[name]
    model = model_of((9, 10, 100), [f"activation activation={name}"])
    (found,) = start_native(model, [0], kernels.host_target(1)).forward(x.reshape(1, *model.input_shape))
    np.testing.assert_allclose(found.ravel(), expected, rtol=2e-6, atol=1e-7)


@pytest.mark.parametrize("head", [YOLO, "region classes=3 num=2 softmax=1"])
def test_a_threshold_keeps_the_same_boxes_for_each_image_of_a_batch(isa, head):
    model = model_of((3, 6, 8), [conv(16, 1), head, "route layers=0", conv(16, 1, "stride=2"), head])
    backends = start_native(model, [1, 4], kernels.host_target()), ReferenceBackend(model, [1, 4])
    batch = uniform(0)(3, *model.input_shape, low=-3, high=3)
    found, expected = (backend.candidates(batch, 0.55, 0.5) for backend in backends)
    for one, other in zip(found, expected, strict=True):
        assert 0 < other.scores.any(axis=1).sum() < 2 * (48 + 12)
        for field, expected_field in zip(one, other, strict=True):
            assert_close(field, expected_field)


def test_an_input_of_nan_leaves_no_trace_in_the_next_pass(isa):
    model = model_of(
        (3, 9, 9), [COPY, conv(5), conv(5, 3, "groups=5"), conv(19), "route layers=1,3", conv(3)]
    )
    backend, x = start_native(model, [5], kernels.host_target(2)), uniform(0)(1, 3, 9, 9)
    (before,) = backend.forward(x)
    assert np.isnan(backend.forward(x * np.nan)[0]).all()
    np.testing.assert_array_equal(backend.forward(x)[0], before)
