"""The cfg and the weights that `darknet init` writes."""

import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import ROOT
from support.command_line import darknet
from support.datasets import beside, init, voc, write_model
from support.label_files import write
from support.training import arrays, cfg_text

from darknet_py import Detector
from darknet_py.export.weights import save_weights
from darknet_py.formats.cfg import parse_cfg
from darknet_py.importers.loading import open_model

pytestmark = pytest.mark.usefixtures("old_model")


def test_the_cfg_and_the_weights_fit_the_set():
    beside()
    init("-size", "96x64", "-batch", 6, "-steps", 200)
    text = Path("run/obj.cfg").read_text()
    net, *_, feeder, head = (
        {key: each.value for key, each in x.options.items()} for x in parse_cfg(text, "")
    )
    wanted = {
        "width": "96",
        "height": "64",
        "batch": "6",
        "max_batches": "200",
        "burn_in": "20",
        "steps": "100,140,180",
    }
    assert net.items() >= (wanted | {"adam": "1", "learning_rate": "0.0005"}).items()
    assert (feeder["filters"], head["classes"], "# a remark" in text) == ("14", "2", True)
    anchors = np.int32(head["anchors"].split(",")).reshape(2, 2)
    assert ((anchors >= (27, 18)) & (anchors <= (42, 29))).all()  # the rectangles' range, at that size

    old, new = arrays("old.weights", "old.cfg"), arrays("run/start.weights", "run/obj.cfg")
    assert {index for index, name in old if np.array_equal(old[index, name], new[index, name])} == {0, 1, 2}


def test_a_new_head_predicts_its_anchors_with_little_in_them():
    beside()
    init()
    found = Detector("run/obj.cfg", "run/start.weights", thresh=0.001, nms=0)("set/0.png")
    [head] = open_model("run/obj.cfg", "run/start.weights").heads
    sizes = np.unique(found.xywhn[:, 2:].round(4), axis=0)
    np.testing.assert_allclose(sizes, np.unique(head.anchors, axis=0), atol=1e-4)
    np.testing.assert_allclose(found.confidence, 0.5 * 0.011, atol=1e-4)  # of a class, and of any object


@pytest.mark.parametrize(("steps", "jitter"), [(1999, "0.1"), (2000, ".3")])
def test_a_short_run_gets_gentler_augmentation(steps, jitter):
    beside()
    write("old.cfg", cfg_text("jitter=.3\niou_thresh=.2", classes=5, hue=0))
    init("-steps", steps)
    net, *_, head = parse_cfg(Path("run/obj.cfg").read_text(), "")
    assert (net.text("hue"), net.text("exposure")) == ("0", "1.2")
    assert (head.text("jitter"), head.text("iou_thresh")) == (jitter, ".2")


def test_every_anchor_has_a_head_and_the_smallest_have_the_finest():
    beside()
    assert init("-size", 64, model=[ROOT / "cfg/yolov4-tiny.cfg"]).status == 0
    coarse, fine = open_model("run/obj.cfg", "run/start.weights").heads
    assert (fine.mask, coarse.mask) == ([0, 1, 2], [3, 4, 5])
    assert fine.anchors.prod(axis=1).max() <= coarse.anchors.prod(axis=1).min()


def scores(cfg, weights, picture="set/0.png"):
    """Each class's boxes and confidences, in a fixed order."""
    found = Detector(cfg, weights, thresh=1e-6, nms=0, dialect="alexeyab")(picture)
    rows = np.c_[found.xywhn, found.confidence]
    names = np.array(found.class_names)[found.class_id]
    return {name: sorted(rows[names == name].round(4).tolist()) for name in set(names)}


def test_known_classes_keep_their_boxes_and_scores_whatever_their_order():
    beside()
    write("set/classes.txt", "Red\nblue\ngreen\n")
    write("old.names", "a\nblue\nb\nred\nc\n")
    assert "already know: Red, blue." in init().out
    old, new = scores("old.cfg", "old.weights"), scores("run/obj.cfg", "run/start.weights")
    np.testing.assert_allclose(new["Red"], old["red"], atol=2e-4)
    np.testing.assert_allclose(new["blue"], old["blue"], atol=2e-4)
    assert max(row[4] for row in new["green"]) < 0.05
    assert "Its heads are new" in init("-new_heads", "-overwrite").out


def test_the_weights_names_may_be_given_and_the_cfg_may_have_been_edited():
    beside()
    write("edited.cfg", cfg_text(classes=2))
    write("mine.txt", "a\nblue\nb\nred\nc\n")
    assert "-weights_names FILE" in init(model=("edited.cfg", "old.weights")).err
    init("-weights_names", "mine.txt", "-overwrite", model=("edited.cfg", "old.weights"))
    old, new = scores("old.cfg", "old.weights"), scores("run/obj.cfg", "run/start.weights")
    np.testing.assert_allclose(new["red"], old["3"], atol=2e-4)
    refused = init("-weights_names", "set/classes.txt", "-overwrite")
    assert "classes.txt has 2 names, but old.weights has 5 classes" in refused.err


@pytest.mark.parametrize(("names", "is_kept"), [(None, True), ("cat\ndog", False)])
def test_as_many_classes_are_the_same_ones_unless_their_names_differ(names, is_kept):
    beside()
    write_model(classes=2)
    if names:
        write("old.names", names)
    init()
    old, new = arrays("old.weights", "old.cfg"), arrays("run/start.weights", "run/obj.cfg")
    assert np.array_equal(old[3, "weights"], new[3, "weights"]) == is_kept
    assert ("anchors=8,8, 14,14" in Path("run/obj.cfg").read_text()) == is_kept


def test_a_kept_head_loses_only_an_anchor_that_would_take_boxes_from_it():
    beside()
    write("old.cfg", cfg_text("mask=1,2").replace("num=2\nanchors=8,8,", "num=3\nanchors=11,11, 30,30,"))
    save_weights(Path("old.weights"), open_model("old.cfg", seed=0), {})
    init()
    [old], [new] = open_model("old.cfg", seed=0).heads, open_model("run/obj.cfg", seed=0).heads
    assert (len(new.all_anchors), new.anchors.tolist()) == (2, old.anchors.tolist())


@pytest.mark.parametrize(("stored", "wanted"), [(3, 1), (1, 3)])
def test_weights_are_converted_between_colour_and_grey(stored, wanted):
    beside()
    write_model(classes=2, channels=stored)
    write("new.cfg", cfg_text(channels=wanted))
    cv2.imwrite("grey.png", cv2.imread("set/0.png", cv2.IMREAD_GRAYSCALE))
    assert "first layer is converted" in init(model=("new.cfg", "old.weights")).err
    old, new = (
        scores("old.cfg", "old.weights", "grey.png"),
        scores("run/obj.cfg", "run/start.weights", "grey.png"),
    )
    np.testing.assert_allclose(new["red"], old["0"], atol=2e-4)

    darknet("partial", "old.cfg", "old.weights", "backbone.weights", 2)
    assert "2 of the 4 layers" in init("-overwrite", model=("new.cfg", "backbone.weights")).out


def test_the_command_that_it_prints_trains(no_chart):
    voc()
    line = init("-steps", 2, outdir="my run").out.splitlines()[-1]
    words = shlex.split(line.replace("\\", "/"))
    assert darknet(*words[1:], "-threads", 1).status == 0
    assert Path("my run/backup/obj_best.weights").exists()


def test_an_int8_model_is_refused():
    beside()
    assert darknet("quantize", "old.cfg", "old.weights", "set", "-out", "old.gguf").status == 0
    assert "old.gguf is int8; train the weights" in init(model=("old.cfg", "old.gguf")).err


def test_calc_anchors_finds_the_clusters():
    sizes = np.repeat([[0.1, 0.2], [0.6, 0.5], [0.3, 0.1]], 4, axis=0) * np.tile([0.9, 1.1], 6)[:, None]
    write(
        "a.txt",
        "".join(f"{at % 3 * 2 // 3} .5 .5 {width} {height}\n" for at, (width, height) in enumerate(sizes)),
    )
    write("a.list", "a.jpg"), write("a.data", "classes=3\ntrain=a.list")
    run = darknet("detector", "calc_anchors", "a.data", "-num_of_clusters", 3, "-width", 200, "-height", 100)
    assert Path("anchors.txt").read_text() == " 20, 20,  60, 10, 120, 50"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 8, 4, 0"
    assert f"avg IoU = {50 * (0.9**2 + 1 / 1.1**2):.2f} %" in run.out
    assert (
        "too few"
        in darknet(
            "detector", "calc_anchors", "a.data", "-num_of_clusters", 13, "-width", 9, "-height", 9
        ).err
    )
