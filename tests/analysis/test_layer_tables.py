"""`layers`, `ops` and `speed`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import DATA
from support.command_line import darknet

from darknet_py.importers.loading import describe_model

RECORDED = DATA / "recorded"
DEBIAN_CFGS = Path("/usr/share/darknet/cfg")
# Between them they have every kind of row. The rest repeat those, and take C seconds to allocate.
STOCK = """alexnet cifar darknet9000 densenet201 go.test gru resnet18 resnext50 rnn t1.test tiny writing
    yolov1-tiny yolov2 yolov3-spp yolov3-tiny"""


def table_of(*args):
    run = darknet("layers", *args)
    assert run.status == 0, run.err
    return run.out.split("\n\n")[0].splitlines()


@pytest.mark.parametrize("name", STOCK.split())
def test_rows_and_operations_equal_pjreddies(name, tool, tmp_path, monkeypatch):
    program, cfg = tool("/usr/bin/darknet"), tmp_path / "stock.cfg"
    text = (DEBIAN_CFGS / f"{name}.cfg").read_text()
    cfg.write_text(re.sub(r"(?m)^(batch|subdivisions|time_steps) *=.*", r"\1=1", text))
    monkeypatch.chdir(DEBIAN_CFGS.parent)  # for the tree file
    c = subprocess.run([program, "ops", cfg], capture_output=True, text=True, check=True)
    rows = re.sub(r"\w+: Using default .*\n|Unused field.*\n", "", c.stderr).splitlines()
    assert table_of(cfg, "-dialect", "pjreddie") == rows
    assert darknet("ops", cfg, "-dialect", "pjreddie").out == c.stdout


def test_rows_and_operations_equal_alexeyabs():
    cfg = RECORDED / "alexeyab-rows.cfg"
    assert table_of(cfg) == cfg.with_suffix(".txt").read_text().splitlines()
    assert darknet("ops", cfg).out.startswith("Floating Point Operations: 16714752\n")


def test_rows_of_yolov4_tiny_equal_alexeyabs(shared):
    printed = (shared / "expected/test-alexeyab.stderr").read_text().splitlines()
    rows = [line for line in printed if re.match(r" *\d+ |   layer|Total BFLOPS", line)]
    assert table_of(shared / "models/yolov4-tiny.cfg") == rows


def test_totals_of_yolov3_are_the_published_ones():
    totals = json.loads(darknet("layers", "cfg/yolov3.cfg", "-size", "416", "-json").out)["totals"]
    assert totals["bflops"] == pytest.approx(65.86, abs=0.005)
    assert totals["weights_bytes"] == 248_007_048
    assert totals["parameters"] == (248_007_048 - 20) / 4


def test_peak_memory_counts_what_a_later_route_keeps_alive(tmp_path):
    convolutions = "".join(f"[convolutional]\nfilters={filters}\n" for filters in (2, 7, 5))
    (cfg := tmp_path / "a.cfg").write_text(
        f"[net]\nwidth=10\nheight=10\nchannels=1\n{convolutions}[convolutional]\n[route]\nlayers=0,3\n"
    )
    totals = json.loads(darknet("layers", cfg, "-json").out)["totals"]
    assert totals["peak_activation_bytes"] == 4 * 100 * (2 + 7 + 5)


def test_gemm_columns_line_up_and_count_groups():
    heading, *rows = table_of(RECORDED / "alexeyab-rows.cfg", "-gemm_shapes")
    assert heading.split()[-5:] == ["M", "N", "K", "times", "workspace"]
    assert rows[1].split()[-5:] == ["4", str(32 * 24), "36", "4", str(4 * 32 * 24 * 36)]
    assert {len(row) for row in rows if "conv" in row} == {len(heading)}
    assert rows[-1].startswith("Total BFLOPS")


def test_a_recurrent_layer_lists_each_distinct_product(tmp_path):
    (cfg := tmp_path / "a.cfg").write_text("[net]\ninputs=5\n[lstm]\noutput=7\n")
    _, first, second, *_ = table_of(cfg, "-gemm_shapes")
    assert first.split()[-5:-1] == ["7", "1", "7", "4"]
    assert second.split()[-4:] == ["7", "1", "5", "4"]


def test_the_plan_is_the_native_backends():
    from darknet_py.backends.planning import describe_plan

    plan = describe_plan(describe_model("cfg/yolov3-tiny.cfg")[0], 2)
    line = "cfg/yolov3-tiny.cfg", "-plan", "-threads", 2
    rows = table_of(*line)[1:]
    assert plan and all(rows[index].endswith(words) for index, words in plan.items())
    assert json.loads(darknet("layers", *line, "-json").out)["layers"][2]["plan"] == plan[2]


def test_inspecting_does_not_pay_for_opencv():
    script = (
        "import sys; from darknet_py.cli import main; main(['layers', 'cfg/yolov3.cfg']);"
        "main(['weights-info', 'cfg/yolov3.cfg', 'data/dog.jpg']); assert 'cv2' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("dialect", "rates"),
    [("pjreddie", r"Floating Point Operations: 0.01 Bn\nFLOPS: [\d.]+ Bn\n"), ("alexeyab", "")],
)
def test_speed_prints_the_c_programs_lines(dialect, rates):
    run = darknet("speed", RECORDED / "alexeyab-rows.cfg", 3, "-dialect", dialect)
    form = rf"\n3 evals, ([\d.]+) Seconds\n{rates}Speed: ([\d.]+) sec/eval\nSpeed: ([\d.]+) Hz\n"
    total, each, hertz = map(float, re.fullmatch(form, run.out).groups())
    assert each == pytest.approx(total / 3, abs=1e-6) == 1 / hertz


@pytest.mark.parametrize("line", ["layers", "layers a.cfg a.weights extra", "ops", "speed a.cfg w 1 2"])
def test_a_wrong_line_exits_2(line):
    assert darknet(*line.split()).status == 2


def test_json_gives_each_layers_window_groups_and_activation():
    layers = json.loads(darknet("layers", "cfg/yolov4-tiny.cfg", "-json").out)["layers"]
    settings = [
        [layers[at][key] for key in ("size", "stride", "groups", "activation")] for at in (0, 3, 9, 30)
    ]
    assert settings == [[3, [2, 2], 1, "leaky"], [None, None, 2, None], [2, [2, 2], None, None], [None] * 4]
