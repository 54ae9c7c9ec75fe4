"""Flags that the C programs read. The lines are from their `run_detector` and its kin."""

import click
import pytest
from support import spots
from support.command_line import darknet

from darknet_py.cli.commands import COMMANDS

MAIN = "-i 0 -nogpu -cuda_debug_sync"
DETECTOR = """-dont_show -benchmark -benchmark_layers -show -letter_box -map -points 11 -show_imgs
    -mjpeg_port 8090 -avgframes 3 -dontdraw_bbox -json_port 8070 -http_post_host host -time_limit_sec 5
    -out_filename a.avi -json_file_output a.json -out b.json -prefix p -thresh .3 -iou_thresh .5 -hier .5
    -c 0 -s 2 -num_of_clusters 9 -width 416 -height 416 -ext_output -save_labels -chart a.png -mAP_epochs 4
    -gpus 0,1 -clear -avg 3 -fullscreen -w 1280 -h 720 -fps 30"""
CLASSIFIER = """-mjpeg_port 8090 -gpus 0 -dont_show -benchmark -benchmark_layers -dontuse_opencv -show_imgs
    -topk -c 0 -t 5 -clear -chart a.png"""
RNN = "-file a.txt -seed a -len 9 -temp .7 -srand 1 -clear -tokenized -tokens a.txt"
FLAGS = {
    "detect": DETECTOR,
    "detector": DETECTOR,
    "classify": CLASSIFIER,
    "classifier": CLASSIFIER,
    "rnn": RNN,
}


@pytest.mark.parametrize("command", [name for name in COMMANDS if name.split()[0] in FLAGS])
def test_no_flag_is_unknown_or_takes_a_file_for_its_value(monkeypatch, command):
    seen = []
    monkeypatch.setattr(click.Command, "invoke", lambda self, context: seen.append(context.params))
    run = darknet(*MAIN.split(), *command.split(), "a", *FLAGS[command.split()[0]].split(), "b")
    assert run.status == 0, run.err
    assert seen[-1]["files"] == ("a", "b")


def test_a_flag_with_no_effect_gets_a_note():
    line = "detector", "test", "spots.data", *spots.write_model("."), spots.write_picture("a.png")
    run = darknet(*line, "-iou_thresh", 0.5, "-benchmark_layers", "-nogpu")
    assert run.status == 0
    assert [row for row in run.err.splitlines() if row.startswith("warning")] == [
        "warning: -iou_thresh is ignored: it does not apply to `darknet detector test`",
        "warning: -benchmark_layers is ignored: `darknet profile` times the layers",
    ]


def test_commands_that_c_lacks_do_not_take_its_flags():
    assert "unknown flag -thresh" in darknet("convert", "a", "b", "c", "-thresh", 0.3).err
