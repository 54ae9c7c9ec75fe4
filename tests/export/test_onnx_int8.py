"""An int8 model's ONNX file, in ONNX Runtime and OpenVINO, beside the float model."""

import platform
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support.command_line import darknet
from support.int8_models import (
    dialect_of,
    quantized,
    relative_error,
    write_pruned_network,
    write_with_constant_channel,
)
from support.runtimes import run_in
from support.small_yolo import LAYERS, write_model

from darknet_py import convert, load_network
from darknet_py.export.conversion import save_gguf
from darknet_py.importers.loading import open_model
from darknet_py.low_precision import quantize_filters
from darknet_py.network import find_candidates, model_of
from darknet_py.tasks.inputs import network_input

onnx = pytest.importorskip("onnx")
pytest.importorskip("gguf")
pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86-64")


def conv(activation, size=3, more=""):
    return f"conv filters=16 size={size} pad=1 batch_normalize=1 activation={activation} {more}"


LAST = conv("linear", 1)
# The layers, those to keep in float32, and how many are left in int8. The last of them writes floats.
NETWORKS = {
    "detector": (LAYERS, "none", 3),
    **{
        name: ([conv(name), conv(name, 1), conv(name), "shortcut from=-3", LAST], "none", 4)
        for name in ("leaky", "relu", "relu6", "mish", "swish", "logistic", "hardtan", "ramp")
    },
    "depthwise": ([conv("leaky"), conv("leaky", more="groups=16"), LAST], "none", 3),
    "reduction": ([conv("leaky"), "maxpool maxpool_depth=1 out_channels=1", conv("leaky"), LAST], "none", 3),
    "float between bytes": (
        [conv("leaky"), conv("linear"), conv("leaky"), "route layers=-1,0", LAST],
        "1",
        3,
    ),
}


class Case(NamedTuple):
    path: Path
    x: np.ndarray
    expected: np.ndarray


def exported(files, dialect="alexeyab", float_layers="none"):
    out, _ = quantized(*files, "-dialect", dialect, float_layers=float_layers)
    (path,) = convert(out, out=out.with_suffix(".onnx"))
    onnx.checker.check_model(str(path), full_check=True)
    true = load_network(*files, dialect=dialect, backend="reference")
    x = network_input(model_of(true), out.parent / "calibration/0.png", None)[None]
    return Case(path, x, true.forward(x)[0])


@pytest.fixture(params=["onnxruntime", "openvino"])
def runtime(request):
    if not find_spec(request.param):  # importing OpenVINO here would send its telemetry
        pytest.skip(f"needs {request.param}")
    return request.param


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return {
        name: exported(write_model(tmp_path_factory.mktemp("onnx"), layers)[:2], float_layers=kept)
        for name, (layers, kept, _) in NETWORKS.items()
    }


def assert_accurate(cases, results):
    for (name, case), (outputs, _) in zip(cases.items(), results, strict=True):
        assert relative_error(outputs[0], case.expected) < 0.04, name


def test_it_is_accurate_and_runs_on_integer_kernels(cases, runtime):
    results = run_in(runtime, [case[:2] for case in cases.values()])
    assert_accurate(cases, results)
    in_floats = 1 if runtime == "onnxruntime" else 0  # which has no integer kernel that writes floats
    assert [count for _, count in results] == [int8 - in_floats for _, _, int8 in NETWORKS.values()]


def integer_weights(path):
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return [array.astype(int) for array in arrays if array.dtype == np.int8 and array.ndim == 4]


def largest_sum_of_two_products(weights):
    """A kernel reads a filter tap by tap. ONNX Runtime cannot be held to AVX2, where such sums saturate."""
    rows = weights.transpose(0, 2, 3, 1).reshape(len(weights), -1)
    return 255 * np.abs(np.add.reduceat(rows, np.arange(0, rows.shape[1], 2), axis=1)).max()


def test_no_two_products_of_bytes_overflow_16_bits(cases):
    for name, case in cases.items():
        sums = [largest_sum_of_two_products(x) for x in integer_weights(case.path) if x.shape[1] > 1]
        assert 2**14 < max(sums) < 2**15, name


@pytest.mark.parametrize("name", ["leaky", "depthwise"])
def test_the_weights_are_not_rounded_again(cases, name):
    layers = open_model(cases[name].path.with_suffix(".gguf")).layers
    stored = [layer.read_stored()["weights"] for layer in layers if layer.is_int8]
    for found, expected in zip(integer_weights(cases[name].path), stored, strict=True):
        np.testing.assert_array_equal(np.abs(found), np.abs(expected))  # batch norm may flip a filter
    assert name != "depthwise" or np.abs(stored[1]).max() == 127


def test_a_file_whose_weights_would_saturate_is_exported_with_smaller_ones(cases, runtime):
    def nearest(layer):
        parameters = layer.read_parameters()
        parameters["weights"], parameters["weight_scales"] = quantize_filters(parameters["weights"])
        return parameters

    model = open_model(cases["leaky"].path.with_suffix(".gguf"))
    wide = replace(model.with_parameters(nearest), preactivation_ranges=model.preactivation_ranges)
    wide.declare_int8(model.int8_layers, model.ranges)
    assert largest_sum_of_two_products(wide.layers[2].read_stored()["weights"].astype(int)) > 2**15
    save_gguf(Path("wide.gguf"), wide, [])
    convert("wide.gguf", out="wide.onnx")
    assert max(map(largest_sum_of_two_products, integer_weights("wide.onnx"))) < 2**15
    assert_accurate({"wide": cases["leaky"]}, run_in(runtime, [("wide.onnx", cases["leaky"].x)]))


def test_a_large_constant_channel_spoils_no_range(tmp_path_factory, runtime):
    """A relu hides the negative one from all but the rounding before it."""
    files = {
        name: write_with_constant_channel(tmp_path_factory.mktemp("onnx"), name, bias)
        for name, bias in (("leaky", 300), ("relu", -3000))
    }
    cases = {name: exported(files[name], float_layers=None) for name in files}
    assert_accurate(cases, run_in(runtime, [case[:2] for case in cases.values()]))


def test_constant_dead_and_zero_channels_keep_their_values(tmp_path_factory, runtime):
    # In the last two, a bias comes before a padded mean.
    files = {
        seed: write_pruned_network(tmp_path_factory.mktemp("onnx"), seed) for seed in (*range(6), 113, 435)
    }
    cases = {seed: exported(files[seed], dialect_of(seed)) for seed in files}
    assert_accurate(cases, run_in(runtime, [case[:2] for case in cases.values()]))


def test_a_trained_model_keeps_its_scores_in_openvino_and_onnx_runtime(shared):
    if not find_spec("openvino"):
        pytest.skip("needs openvino")
    files = shared / "models/yolov4-tiny.cfg", shared / "models/yolov4-tiny.weights"
    pictures = sorted((shared / "coco64").glob("*.jpg"))
    flags = "-size", 160, "-float_layers", "none", "-threads", 1
    assert darknet("quantize", *files, *pictures[:3], "-out", "v4.gguf", *flags).status == 0
    convert("v4.gguf", out="v4.onnx", decode=True, dynamic=True)
    true = load_network(*files, size=(160, 160))
    x = np.stack([network_input(model_of(true), picture, None) for picture in pictures[-12:]])
    expected = np.stack([found.scores for found in find_candidates(true, x, -1)])
    rounded_first = len(open_model("v4.gguf").preactivation_ranges)
    assert rounded_first >= 16
    for runtime, convolutions in (("openvino", 21), ("onnxruntime", rounded_first)):
        (((_, scores), count),) = run_in(runtime, [("v4.onnx", x)])
        assert relative_error(scores, expected) < 0.14
        assert count == convolutions


def test_a_file_without_preactivation_ranges_is_exported_with_a_warning(cases, caplog):
    model = open_model(cases["leaky"].path.with_suffix(".gguf"))
    convert(model.weights_path, out="new.onnx")
    assert "quantize the float model again" not in caplog.text
    save_gguf(Path("old.gguf"), replace(model, preactivation_ranges={}), [])
    convert("old.gguf", out="old.onnx")
    assert "quantize the float model again" in caplog.text
    assert_accurate({"old": cases["leaky"]}, run_in("onnxruntime", [("old.onnx", cases["leaky"].x)]))
