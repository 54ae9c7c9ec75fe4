"""Every file that a model is written to keeps how its pictures are fitted."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.command_line import darknet
from support.int8_models import quantized
from support.small_yolo import write_model
from support.tiny_models import write_colour_classifier

from darknet_py import Detector, convert

onnx = pytest.importorskip("onnx")
pytest.importorskip("gguf")

NET = "width=14 height=10 channels=3"
WIDE = np.random.default_rng(0).integers(0, 256, (10, 40, 3), np.uint8)


def boxes(*files, **options):
    return Detector(*files, thresh=0.01, **options)(WIDE).xywhn.tolist()


def assert_fitted(gguf, letter_box):
    """In the file itself, and in each kind that is made from it."""
    assert boxes(gguf) == boxes(gguf, letter_box=letter_box) != boxes(gguf, letter_box=not letter_box)
    for out in ("next.gguf", "next.weights", "next.onnx"):
        convert(gguf, out=out)
    assert Detector("next.gguf").letter_box == letter_box
    assert Detector("next.cfg", "next.weights", dialect="alexeyab").letter_box == letter_box
    assert onnx_fit("next.onnx") == ("letterbox" if letter_box else "stretch")


def onnx_fit(path):
    described = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return json.loads(described["preprocessing"])["fit"]


@pytest.mark.parametrize(
    ("key", "flags", "letter_box"),
    [
        ("", [], False),
        ("", ["-letter_box"], True),
        ("", ["-letter_box", "-size", "28x20"], True),
        ("letter_box=0", ["-letter_box"], True),
        ("letter_box=1", [], True),
    ],
)
@pytest.mark.parametrize("command", ["quantize", "convert"])
def test_a_gguf_file_keeps_it(tmp_path, command, key, flags, letter_box):
    files, flags = write_model(tmp_path, net=f"{NET} {key}")[:2], [*flags, "-dialect", "alexeyab"]
    if command == "quantize":
        out, _ = quantized(*files, *flags)
    else:
        out = "model.gguf"
        assert darknet("convert", *files, out, *flags).status == 0
    assert_fitted(out, letter_box)


@pytest.mark.parametrize(("key", "letter_box"), [("", True), ("letter_box=0", False)])
def test_beside_a_cfg_it_is_kept_unless_that_says_otherwise(tmp_path, key, letter_box):
    cfg, weights, _ = write_model(tmp_path, net=f"{NET} {key}")
    out, _ = quantized(cfg, weights, "-letter_box", "-dialect", "alexeyab")
    assert boxes(cfg, out) == boxes(out, letter_box=letter_box) != boxes(out, letter_box=not letter_box)
    convert(cfg, out, out="next.gguf")
    assert Detector("next.gguf").letter_box == letter_box


def test_an_onnx_file_keeps_it(tmp_path):
    convert(*write_model(tmp_path)[:2], out="model.onnx", dialect="alexeyab", letter_box=True)
    assert onnx_fit("model.onnx") == "letterbox"


def test_pjreddies_cfg_gains_no_key_of_alexeyabs(tmp_path):
    cfg, weights, _ = write_model(tmp_path)
    convert(cfg, weights, out="next.weights", letter_box=True)
    assert Path("next.cfg").read_text() == cfg.read_text()
    assert Detector("next.cfg", "next.weights").letter_box


def test_a_classifier_that_crops_refuses_it(tmp_path):
    files = write_colour_classifier(tmp_path)
    for line in (["convert", *files, "a.gguf"], ["quantize", *files, "data/dog.jpg", "-out", "a.gguf"]):
        run = darknet(*line, "-letter_box", "-dialect", "alexeyab")
        assert run.status == 1 and "leave out -letter_box" in run.err
        assert not Path("a.gguf").exists()
    assert darknet(*line, "-letter_box", "-dialect", "pjreddie").status == 0
