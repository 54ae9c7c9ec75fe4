"""`profile`, and the gemms that it compares. Nothing here depends on how long anything takes."""

import json
import re
from pathlib import Path

import pytest
from support import DATA, ROOT, spots
from support.command_line import darknet
from support.tiny_models import write_colour_classifier

from darknet_py.analysis import profiling
from darknet_py.timing import Span

MODEL = "spots.cfg", "spots.weights", "red.png"
SMALL_YOLO = "cfg/yolov3-tiny.cfg", "-size", 64
GEMM_PAGE = ROOT / "docs/hardware.md"


@pytest.fixture(autouse=True)
def folder(tmp_path):
    spots.write_model(tmp_path)
    spots.write_picture("red.png", (1, 1, spots.RED))


def report_of(*args):
    run = darknet("profile", *args, "-json")
    assert run.status == 0, run.err
    return json.loads(run.out)


def calls(report):
    return {function["name"]: function["calls"] for function in report["functions"]}


def test_one_whole_detection_adds_up(backend):
    before = set(Path().iterdir())
    report = report_of(*MODEL, "-backend", backend, "-runs", 3)
    functions = report["functions"]
    steps = "load_network load_image resize_image get_network_boxes do_nms_sort draw_detections save_image"
    assert {*steps.split(), "other"} <= calls(report).keys()
    assert ("gemm" in calls(report)) == (backend != "torch")  # whose convolution is one library call
    assert sum(function["ms"] for function in functions) == pytest.approx(report["total_ms"])
    assert sum(function["share"] for function in functions) == pytest.approx(1)
    assert sum(function["forward_share"] for function in functions) == pytest.approx(1)
    assert min(function["ms"] for function in functions) >= 0
    assert 0 < sum(layer["ms"] for layer in report["layers"]) <= report["forward_ms"] < report["total_ms"]
    (convolution,) = (layer for layer in report["layers"] if layer["type"] == "convolutional")
    assert convolution["gflops"] * convolution["ms"] * 1e6 == pytest.approx(2 * 8 * 3 * 16)
    assert report["runs"] == 3 and set(Path().iterdir()) == before


def test_each_convolution_calls_gemm_and_each_3x3_im2col():
    counted = calls(report_of(*SMALL_YOLO, "-gemm", "blas", "-runs", 1))
    assert (counted["gemm"], counted["im2col"], counted["forward_maxpool_layer"]) == (13, 9, 6)


@pytest.mark.parametrize(("runs", "reported"), [(3, 40), (None, 900)])
def test_the_median_run_is_reported_or_else_one_long_one(monkeypatch, runs, reported):
    durations = iter([1, 900, 5, 300, 40])  # the load, the first run and three more

    class Recorded:
        def __enter__(self):
            return Span("other", 0.0, next(durations))

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(profiling, "record", Recorded)
    profiler = profiling.Profiler(*MODEL, thresh=None, gemm="blas")
    for _ in range(profiler.warm_up(runs)):
        profiler.run()
    assert profiler.profile().root.seconds == 1 + reported


def test_with_no_arguments_the_plain_path_stands_beside_the_native_one():
    run = darknet("profile", "-runs", 1)
    assert run.status == 0 and "seeded" in run.err
    assert re.search(r"im2col\+blas +native\nfunction", run.out)
    assert re.search(r"\ngemm +13 +[\d.]+ +[\d.]+% +[\d.]+% +#*", run.out)


def test_compare_and_trace():
    report = report_of(*SMALL_YOLO, "-compare", "naive,im2col+native,native", "-runs", 1, "-trace", "t.json")
    columns = report.pop("compared")
    assert [column["name"] for column in columns] == ["im2col+naive", "im2col+native", "native"]
    assert report == columns[0]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    for pid, column in enumerate(columns, 1):
        spans = [event for event in events if event["pid"] == pid and event["ph"] == "X"]
        (forward,) = (span for span in spans if span["name"] == "forward_network")
        gemms = [span for span in spans if span["name"] == "gemm"]
        assert len(gemms) == calls(column)["gemm"] > 0
        assert all(0 <= span["ts"] - forward["ts"] <= forward["dur"] - span["dur"] + 1 for span in gemms)
        assert forward["dur"] == pytest.approx(1000 * column["forward_ms"])


def test_networks_that_do_not_detect():
    classifier = calls(report_of(*write_colour_classifier("."), "-runs", 1))
    assert "load_image" in classifier and "do_nms_sort" not in classifier
    Path("text.cfg").write_text("[net]\ninputs=4\n[gru]\noutput=4\n")
    text = calls(report_of("text.cfg", "-runs", 1, "-gemm", "blas"))
    assert text["gemm"] == 6 and "load_image" not in text


def test_a_segmenter_is_profiled_at_the_size_that_its_picture_needs():
    model = DATA / "solov2/shapes.pth"
    report = report_of(model, "data/dog.jpg", "-size", "128x128", "-runs", 1, "-gemm", "blas")
    assert {"enlarge_masks", "save_image"} <= calls(report).keys()
    stem = json.loads(darknet("layers", model, "-size", "128x96", "-json").out)["layers"][0]
    assert report["layers"][0]["gflops"] * report["layers"][0]["ms"] == pytest.approx(1000 * stem["bflops"])


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("-compare blas,niave", 1, "did you mean 'naive'"),
        ("-compare blas -gemm naive", 2, "-compare"),
        ("-trace spots.cfg", 1, "also an input"),
        ("-runs 0", 2, "-runs"),
    ],
)
def test_wrong_flags(flags, status, words):
    run = darknet("profile", *MODEL, *flags.split())
    assert (run.status, run.out) == (status, "") and words in run.err


def test_the_gemm_page_works_as_written(monkeypatch):
    *_, module, check = re.findall(r"```python\n(.*?)```", GEMM_PAGE.read_text(), re.DOTALL)
    Path("blocked.py").write_text(module)
    monkeypatch.syspath_prepend(Path.cwd())
    exec(check, {})
    assert calls(report_of(*SMALL_YOLO, "-gemm", "blocked:gemm", "-runs", 1))["gemm"] == 13

    Path("blocked_gemm-1.dist-info").mkdir()
    Path("blocked_gemm-1.dist-info/METADATA").write_text("Name: blocked-gemm\nVersion: 1\n")
    Path("blocked_gemm-1.dist-info/entry_points.txt").write_text(
        "[darknet_py.gemm]\nblocked = blocked:gemm\n"
    )
    assert report_of(*MODEL, "-compare", "blocked", "-runs", 1)["name"] == "im2col+blocked"
