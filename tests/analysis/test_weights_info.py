"""`weights-info`, the diagnosis of a file that does not fit, and `partial`."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA
from support.command_line import darknet
from support.tiny_models import write_colour_classifier, write_weights

from darknet_py.formats.weights import WeightsFile

CFG = """\
[net]
width=8
height=8
channels=3
[convolutional]
filters=4
size=3
pad=1
stride=1
batch_normalize=1
activation=leaky
[maxpool]
size=2
stride=2
[convolutional]
filters=14
size=1
stride=1
activation=linear
[yolo]
classes=2
num=2
anchors=1,1,2,2
"""
FIRST = 4 * 4 + 4 * 3 * 9  # values in layer 0
VALUES = FIRST + 14 * 5
NEEDED = 20 + 4 * VALUES


@pytest.fixture
def cfg():
    Path("a.cfg").write_text(CFG)
    return "a.cfg"


def counting(values, **header):
    return write_weights("a.weights", np.arange(values), **header)


def sized(path, size, **header):
    """A header and then zeros, which take no room on the disk."""
    os.truncate(write_weights(path, **header), size)
    return path


def info(*args):
    run = darknet("weights-info", *args, "-json")
    return run.status, json.loads(run.out)


def test_every_figure_of_the_published_trace(shared, tmp_path):
    cfg, text = shared / "cases/head-hw-v2.cfg", (shared / "cases/head-hw-v2.md").read_text()
    published = [re.findall(r"[\d.]+", row) for row in re.findall(r"(?m)^\| \d.*", text)]
    weights = sized(tmp_path / "a.weights", 6364744, version=(0, 1, 0))
    costs = json.loads(darknet("layers", cfg, weights, "-json").out)
    status, places = info(cfg, weights)

    ours, position = [], places["header"]["size"]  # the trace has C's position in the file
    for layer in places["layers"]:
        cost = costs["layers"][layer["index"]]
        (gemm,) = cost["gemm_shapes"]
        biases, *batch_norm, matrix = (array["count"] for array in layer["arrays"])
        assert layer["start"] == position or not layer["bytes_present"]
        row = [layer["index"], f"{cost['bflops']:.3f}", cost["workspace_bytes"], *map(gemm.get, "mnk")]
        row += [biases, sum(batch_norm), matrix, position, position := position + layer["bytes_present"]]
        ours.append(list(map(str, row)))
    assert len(published) == 9 and ours == published
    assert (status, places["header"]["size"], costs["totals"]["workspace_bytes"]) == (1, 16, 24920064)
    assert places["needed"] == costs["totals"]["weights_bytes"] == 63082056
    assert places["layers"][6]["bytes_present"] == 61560

    run = darknet("weights-info", cfg, weights)
    assert re.search(r"weights +6319568 +4718592 +<- the file ends here, at 6364744", run.out)
    assert "ends inside layer 12" in run.err and "without layers 12 to 13" in run.err


def test_offsets_point_at_the_arrays(cfg):
    status, report = info(cfg, counting(VALUES, seen=1 << 33), "-stats")
    assert (status, report["problem"]) == (0, None)
    assert report["header"] == {"version": "0.2.0", "seen": 1 << 33, "size": 20}
    first, second = report["layers"]
    assert (first["start"], first["end"], second["end"]) == (20, 20 + 4 * FIRST, NEEDED)
    names = ["biases", "scales", "rolling_mean", "rolling_variance", "weights"]
    assert [array["name"] for array in first["arrays"]] == names
    for array in first["arrays"] + second["arrays"]:
        assert array["min"] == (array["offset"] - 20) / 4 == array["max"] - array["count"] + 1


def test_statistics_count_what_loading_would_refuse(cfg):
    weights = write_weights("a.weights", [0, np.nan, -3, np.inf], [np.nan] * 4, np.ones(VALUES - 8))
    biases, scales, *_ = info(cfg, weights, "-stats")[1]["layers"][0]["arrays"]
    assert [biases[key] for key in ("min", "max", "mean", "zeros", "nan", "inf")] == [-3, 0, -1.5, 1, 1, 1]
    assert (scales["mean"], scales["nan"]) == (None, 4)
    assert re.search(
        r"biases +20 +4 +-3 +0 +-1.5 +1 +1 +1\n", darknet("weights-info", cfg, weights, "-stats").out
    )


def test_no_value_is_read_without_stats(cfg, monkeypatch):
    monkeypatch.setattr(WeightsFile, "read", lambda *_: pytest.fail("values were read"))
    assert darknet("weights-info", cfg, counting(VALUES)).status == 0
    assert darknet("layers", cfg, "a.weights").status == 0


def test_the_header_alone(cfg):
    run = darknet("weights-info", counting(3, version=(0, 1, 0), seen=640))
    assert run.status == 0 and "version 0.1.0, 16 bytes" in run.out and re.search(r"seen +640", run.out)
    Path("page.weights").write_text("<!DOCTYPE html><html></html>")
    assert "web page" in darknet("weights-info", "page.weights").err
    Path("empty.weights").touch()
    assert "too few" in darknet("weights-info", "empty.weights").err
    assert darknet("weights-info", cfg).status == darknet("weights-info", "a.weights", "-stats").status == 2


MISMATCHES = {
    "trained for 5 classes, not 2; set classes=5 in each [yolo], filters=20 in layer 2": FIRST + 20 * 5,
    "trained for 1 class, not 2": FIRST + 12 * 5,
    "backbone-only file that ends after layer 0": FIRST,
    "set channels=1": VALUES - 4 * 2 * 9,
    "ends inside layer 2 [convolutional]\nIts download was cut short": VALUES - 3,
    "12 are left over, which -force would ignore": VALUES + 3,
    "too few for weights": 0,
    b"<!DOCTYPE html>\n<html><title>Not found</title></html>": "a web page",
    b"\n\n<html>" + b"x" * 9000: "a web page",
    b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n": "Git LFS pointer",
    b'{"error": "quota exceeded"}': "error message",
    gzip.compress(bytes(range(200)), mtime=0): "gzip",
    b"": "too few for weights",
    b"Not Found": "error message",
    CFG.encode(): "a cfg",
}


@pytest.mark.parametrize("case", MISMATCHES.items(), ids=range(len(MISMATCHES)))
def test_the_likely_cause_is_named_by_both_commands(cfg, case):
    if isinstance(case[0], bytes):
        content, cause = case
        Path("a.weights").write_bytes(content)
    else:
        cause, values = case
        counting(values)
    listed, detected = (
        darknet("weights-info", cfg, "a.weights"),
        darknet("detect", cfg, "a.weights", "data/dog.jpg"),
    )
    assert (listed.status, detected.status) == (1, 1)
    assert "rolling_variance" in listed.out and listed.err == detected.err
    assert cause in listed.err and len(listed.err.splitlines()) == 2
    assert f"has {os.path.getsize('a.weights')} bytes" in listed.err and re.search(r"needs \d+", listed.err)


def test_the_table_marks_where_the_surplus_begins(cfg):
    assert (
        f"<- 12 surplus bytes follow, from {NEEDED}\n"
        in darknet("weights-info", cfg, counting(VALUES + 3)).out
    )


def test_classes_of_a_classifier(tmp_path):
    cfg, weights = write_colour_classifier(tmp_path)
    write_weights(weights, np.zeros(10 * 4))
    assert "for 10 classes, not 3; set output=10 in layer 1" in darknet("classify", cfg, weights).err


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("yolov3-tiny.weights", 1 << 20, "run: darknet pull yolov3-tiny -overwrite"),
        ("mine.weights", 1_000_001, "cut short; download it again"),
        ("mine.weights", 24_251_276, "goes with cfg/yolov4-tiny.cfg"),
        ("mine.weights", 35_434_956 - 4 * 79 * 3 * (513 + 257), "trained for 1 class, not 80"),
    ],
)
def test_causes_for_a_published_network(tmp_path, name, size, cause):
    assert cause in darknet("weights-info", "cfg/yolov3-tiny.cfg", sized(tmp_path / name, size)).err


def test_a_file_of_any_length_gets_an_answer(cfg):
    whole = counting(VALUES + 40).read_bytes()

    @given(st.integers(0, len(whole)))
    def check(size):
        Path("cut.weights").write_bytes(whole[:size])
        run = darknet("weights-info", cfg, "cut.weights", "-stats")
        assert (run.status == 0) == (size == NEEDED)
        assert size == NEEDED or f"has {size} bytes" in run.err

    check()


def test_the_published_mismatched_pair(shared):
    folder = shared / "models/community"
    run = darknet("weights-info", folder / "mnist-lenet-mismatched.cfg", folder / "mnist-lenet.weights")
    assert run.status == 1 and "another cfg" in run.err


def test_a_gguf_file_lists_its_tensors(cfg):
    pytest.importorskip("gguf")
    assert darknet("convert", cfg, counting(VALUES), "a.gguf").status == 0
    status, report = info("a.gguf", "-stats")
    matrix = report["layers"][0]["arrays"][-1]
    assert (status, matrix["tensor"], matrix["min"], matrix["max"]) == (0, "l0_weights", 16, FIRST - 1)
    dtype = {"F16": "<f2", "F32": "<f4"}[matrix["dtype"]]
    assert np.fromfile("a.gguf", dtype, matrix["count"], offset=matrix["offset"]).tolist() == [
        *range(16, FIRST)
    ]
    assert darknet("partial", "a.gguf", "out", 1).status == 0
    assert np.fromfile("out", "<f4", offset=20).tolist() == [*range(FIRST)]

    Path(cfg).write_text(CFG.replace("filters=4", "filters=5"))
    run = darknet("weights-info", cfg, "a.gguf", "-stats")
    assert run.status == 1 and "l0_weights" in run.out and "another cfg" in run.err


def test_a_checkpoint_lists_its_arrays():
    checkpoint = DATA / "solov2/shapes.pth"
    status, report = info(checkpoint, "-stats")
    counts = [array["count"] for layer in report["layers"] for array in layer["arrays"]]
    totals = json.loads(darknet("layers", checkpoint, "-json").out)["totals"]
    assert (status, sum(counts)) == (0, totals["parameters"])
    assert "offset" not in darknet("weights-info", checkpoint).out


@pytest.mark.parametrize("count", [0, 1, 2, 3, 99])
def test_partial_writes_what_c_writes(cfg, tool, count):
    weights = counting(VALUES, version=(0, 1, 0), seen=77)
    subprocess.run(
        [tool("/usr/bin/darknet"), "partial", cfg, weights, "c", str(count)], check=True, capture_output=True
    )
    assert darknet("partial", cfg, weights, "ours", count).status == 0
    assert Path("ours").read_bytes() == Path("c").read_bytes()


def test_partial_takes_a_size_mismatch_only_where_the_kept_layers_are_sound(cfg):
    expected = write_weights("expected", np.arange(FIRST), version=(0, 2, 5)).read_bytes()
    other_classes = counting(FIRST + 20 * 5)
    assert darknet("partial", cfg, other_classes, "out", 2, "-dialect", "alexeyab").status == 0
    assert Path("out").read_bytes() == expected
    assert darknet("partial", cfg, other_classes, "no", 3).status == 1
    assert darknet("partial", cfg, counting(VALUES + 3), "no", 1).status == 1
    assert darknet("partial", cfg, counting(VALUES + 3), "forced", 1, "-force").status == 0
    assert darknet("partial", cfg, counting(FIRST - 1), "no", 1, "-force").status == 1
    assert not Path("no").exists()


def test_partial_never_replaces_its_input(cfg):
    before = counting(VALUES).read_bytes()
    assert darknet("partial", cfg, "a.weights", "./a.weights", 1).status == 1
    assert Path("a.weights").read_bytes() == before


def test_partial_cuts_a_backbone_from_published_weights_with_another_number_of_classes(shared):
    cfg, weights = shared / "models/yolov4-tiny.cfg", shared / "models/yolov4-tiny.weights"
    Path("two.cfg").write_text(cfg.read_text().replace("=80", "=2").replace("=255", "=21"))
    assert darknet("partial", "two.cfg", weights, "backbone", 29).status == 0
    backbone = Path("backbone").read_bytes()
    assert len(backbone) == 19_789_716  # of the published yolov4-tiny.conv.29
    assert backbone[20:] == weights.read_bytes()[20 : len(backbone)]
