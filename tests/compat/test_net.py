"""`setInput` and `forward`, beside OpenCV 4."""

import gc
import os
import re
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.every_layer import conv, write_cfg, write_weights

from darknet_py import DarknetError, compat

SCRIPT = """
def run(dnn, cfg, weights, blobs, inner):
    net = dnn.readNetFromDarknet(cfg, weights)
    names = net.getLayerNames()
    ends = [names[at - 1] for at in net.getUnconnectedOutLayers()]
    outputs = []
    for blob in blobs:
        net.setInput(blob)
        outputs += [*net.forward(ends), net.forward()]
        outputs += [net.forward(name) for name in (ends[0], *inner)]
    net = dnn.readNet(weights, cfg)  # OpenCV heeds a scale only in a net's first input
    net.setInput(np.uint8(50 * abs(blob)), "", 0.02, (10, 20))
    outputs.append(net.forward())
    ticks, by_layer = net.getPerfProfile()
    facts = names, ends, net.getUnconnectedOutLayersNames(), net.empty(), ticks > 0, by_layer.shape
    return facts, outputs
"""

_ANCHORS = "classes=3 num=2 anchors=2,3,4,2"
_BODY = f"{conv(4, 3, 'batch_normalize=1')} [maxpool] size=2 stride=2 {conv(4, 1, 'activation=mish')}"
_BEFORE_HEAD = conv(16, 1, "activation=linear")
LAYERS = {
    "region": f"{_BODY} [reorg] stride=2 {_BEFORE_HEAD} [region] {_ANCHORS} softmax=1 thresh=.1",
    "classfix": f"{_BODY} {_BEFORE_HEAD} [region] {_ANCHORS} softmax=1 classfix=-1",
    "nms": f"{_BODY} [shortcut] from=-2 activation=leaky [dropout] {_BEFORE_HEAD} "
    f"[yolo] {_ANCHORS} mask=0,1 nms_threshold=.3",
    "new-coords": f"{_BODY} [sam] from=-2 {conv(16, 1, 'activation=logistic')} "
    f"[yolo] {_ANCHORS} mask=0,1 new_coords=1 scale_x_y=2",
    "pooled": f"{_BODY} [avgpool] [softmax] [cost]",
    "connected": f"{_BODY} [avgpool] [connected] output=5 activation=linear [softmax]",
}


def compare(opencv4, cfg, weights, blobs, inner=()):
    args = str(cfg), str(weights), blobs, inner
    facts, theirs = opencv4(SCRIPT + "result = run(cv2.dnn, *args)", args)
    exec(SCRIPT, scope := {"np": np})
    our_facts, ours = scope["run"](compat, *args)
    assert our_facts == facts
    assert [(each.shape, each.dtype) for each in ours] == [(each.shape, each.dtype) for each in theirs]
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov3-tiny", "yolo-fastest-1.1"])
def test_trained_models_give_opencvs_rows(shared, opencv4, name):
    pictures = [cv2.imread(str(shared / f"images/{each}.jpg")) for each in ("dog", "person")]
    blobs = [
        cv2.dnn.blobFromImages(pictures[:count], 1 / 255, size, swapRB=True)
        for count, size in [(1, (416, 416)), (2, (224, 160))]
    ]
    compare(opencv4, shared / f"models/{name}.cfg", shared / f"models/{name}.weights", blobs, ["leaky_1"])


@pytest.mark.parametrize("name", LAYERS)
def test_other_layers_give_opencvs_names_and_shapes(tmp_path, opencv4, name):
    cfg = write_cfg(
        tmp_path, LAYERS[name].replace("[conv]", "[convolutional]"), "width=16 height=16 channels=3"
    )
    # Of a repeated key, OpenCV takes the last and Darknet the first.
    cfg.write_text(re.sub(r"(activation=\w+\npad=1\n)activation=leaky\n", r"\1", cfg.read_text()))
    generator = np.random.default_rng(0)
    blobs = [generator.normal(size=shape).astype("f4") for shape in [(1, 3, 16, 16), (2, 3, 8, 24)]]
    compare(opencv4, cfg, write_weights(cfg), blobs)


def spotted(net):
    net.setInput(cv2.dnn.blobFromImage(spots.picture((3, 1, spots.BLUE)), 1 / 255, (64, 32), swapRB=True))
    rows = net.forward()
    return rows[rows[:, 5:].any(axis=1)]


@pytest.mark.parametrize("kind", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint8)])
def test_a_net_loads_from_buffers_and_leaves_no_file(monkeypatch, kind):
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("scratch"))
    cfg, weights = (kind(path.read_bytes()) for path in spots.write_model("."))
    for load in (
        lambda: compat.readNetFromDarknet(cfg, weights),
        lambda: compat.readNetFromDarknet(bufferCfg=cfg, bufferModel=weights),
        lambda: compat.readNet("darknet", weights, cfg),
        lambda: compat.readNet(framework="darknet", bufferModel=weights, bufferConfig=cfg),
    ):
        expected = [
            [x / 16, 3 / 8, 1 / 8, 1 / 4, spots.CONFIDENCE**0.5, 0, 0, spots.CONFIDENCE] for x in (13, 15)
        ]
        np.testing.assert_allclose(spotted(load()), expected, atol=1e-5)
    gc.collect()
    assert not list(Path("scratch").iterdir())


def test_wrong_calls_say_what_to_do():
    net = compat.readNet(*spots.write_model("."))
    with pytest.raises(DarknetError, match="setInput before forward"):
        net.forward()
    with pytest.raises(DarknetError, match="blobFromImage"):
        net.setInput(spots.picture())
    spotted(net)
    with pytest.raises(DarknetError, match="choose from yolo_2"):
        net.forward(["yolo_82"])
    with pytest.raises(DarknetError, match="fused into yolo_2"):
        net.forward("permute_2")
