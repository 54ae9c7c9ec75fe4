"""The benchmark writes its own ONNX file with the package's private writer, which may change."""

import numpy as np
import pytest

from darknet_py import load_network
from darknet_py.importers.loading import open_model

QR = "cfg/qr.cfg", "data/qr.weights"


def test_the_file_that_other_engines_are_timed_on_gives_our_outputs():
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    from benchmark.models import onnx_model

    model = open_model(*QR, size=(64, 64))
    outputs = [head.sources[0] for head in model.heads]
    x = np.random.default_rng(0).random((1, *model.input_shape), np.float32)
    session = runtime.InferenceSession(onnx_model(onnx, model, outputs).SerializeToString())
    expected = load_network(*QR, size=(64, 64), outputs=outputs, backend="reference").forward(x)
    for theirs, ours in zip(session.run(None, {"input": x}), expected, strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-3)
