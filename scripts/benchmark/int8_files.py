"""Each engine's int8 model, made by its own tool from the same pictures."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_py.vision.pictures import as_picture
from darknet_py.vision.resize import fit_picture

from .engines import Files


def inputs_for(files: Files, pictures: Sequence[Path]) -> list[np.ndarray]:
    channels, height, width = files.shape
    return [fit_picture(as_picture(path, channels), width, height, "stretch")[None] for path in pictures]


def calibrate(files: Files, pictures: Sequence[Path]) -> None:
    """Seeded weights have no accuracy to lose, so a few pictures will do for them. Files are kept."""
    pictures = pictures if files.is_trained else pictures[:4]
    for suffix, write in {"gguf": _ours, "int8.xml": _openvino, "int8.onnx": _onnxruntime}.items():
        if not os.path.exists(files.path(suffix)):
            write(files, pictures, files.path(suffix))


def _ours(files: Files, pictures: Sequence[Path], out: str) -> None:
    line = "quantize", files.path("cfg"), files.weights, *pictures, "-out", out, "-dialect", "alexeyab"
    subprocess.run([sys.executable, "-m", "darknet_py", *line], check=True, stdout=sys.stderr)


def _openvino(files: Files, pictures: Sequence[Path], out: str) -> None:
    os.environ["NNCF_CI"] = "1"  # or it reports its use over the network
    sys.modules["openvino_telemetry"] = None
    import nncf
    import openvino

    model, data = openvino.Core().read_model(files.path("onnx")), nncf.Dataset(inputs_for(files, pictures))
    model = nncf.quantize(model, data, preset=nncf.QuantizationPreset.MIXED, subset_size=len(pictures))
    openvino.save_model(model, out, compress_to_fp16=False)


def _onnxruntime(files: Files, pictures: Sequence[Path], out: str) -> None:
    from onnxruntime import quantization

    class Feeds(quantization.CalibrationDataReader):
        left = iter(inputs_for(files, pictures))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"input": x} for x in self.left), None)

    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    form = quantization.QuantFormat.QOperator
    quantization.quantize_static(files.path("onnx"), out, Feeds(), form, per_channel=True, **types)
