"""The older darknet.py: `load_net`, `load_meta`, `detect`, `classify` and `performDetect`."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int, c_void_p

import cv2
import numpy as np
import pytest
from support import spots
from support.libdarknet import Detection

from darknet_py import compat


class Image(ctypes.Structure):
    _fields_ = [("w", c_int), ("h", c_int), ("c", c_int), ("data", c_void_p)]


def call(library, name, result, *args):
    function = library[name]  # a copy of its own, whose types no other test shares
    function.restype = result
    return function(*args)


def predicted(library, cfg, weights, picture):
    """pjreddie's network after it has seen the picture, and its last output."""
    planes = np.ascontiguousarray(picture[..., ::-1].transpose(2, 0, 1) / np.float32(255))
    net = c_void_p(call(library, "load_network", c_void_p, c_char_p(bytes(cfg)), c_char_p(bytes(weights)), 0))
    image = Image(*planes.shape[::-1], planes.ctypes.data)
    return net, call(library, "network_predict_image", POINTER(c_float), net, image)


def test_detect_gives_what_pjreddies_library_does(shared, libdarknet):
    files, path = (
        [shared / f"models/yolov3-tiny.{end}" for end in ("cfg", "weights")],
        shared / "images/dog.jpg",
    )
    net, _ = predicted(libdarknet, *files, cv2.imread(str(path)))
    count, meta = c_int(), compat.load_meta(b"cfg/coco.data")
    how = c_float(0.1), c_float(0.5), None, 0, ctypes.byref(count)
    listed = call(libdarknet, "get_network_boxes", POINTER(Detection), net, 768, 576, *how)
    call(libdarknet, "do_nms_obj", None, listed, count, 80, c_float(0.45))
    theirs = [
        (score, at, *each.box)
        for each in listed[: count.value]
        for at, score in enumerate(each.scores[:80])
        if score
    ]
    ours = compat.detect(compat.load_net(*map(bytes, files), 0), meta, bytes(path), thresh=0.1)
    assert len(theirs) > 4
    np.testing.assert_allclose(
        [(score, meta.names.index(name), *box) for name, score, box in ours],
        sorted(theirs, reverse=True),
        rtol=1e-3,
    )


def test_classify_gives_what_pjreddies_library_does(shared, libdarknet, tmp_path):
    stem, path = shared / "models/community/cifar-minin", shared / "images/horses.jpg"
    files = stem.with_suffix(".cfg"), stem.with_suffix(".weights")
    (tmp_path / "a.data").write_text(f"classes=3\nlabels={stem}.names")
    meta, (_, scores) = compat.load_meta(b"a.data"), predicted(libdarknet, *files, cv2.imread(str(path)))
    ours = compat.classify(compat.load_net(*files, 0), meta, compat.load_image(bytes(path), 0, 0))
    assert [score for _, score in ours] == pytest.approx(sorted(scores[:3], reverse=True), abs=1e-4)
    assert ours[0][0] == meta.names[np.argmax(scores[:3])]


def test_a_script_for_alexeyabs_older_darknet_py(caplog, monkeypatch):
    monkeypatch.setattr("darknet_py.backends.torch.has_cuda", lambda: False)
    compat.set_gpu(0)
    assert "runs on the CPU" in caplog.text
    net = compat.load_net_custom(*map(bytes, spots.write_model(".", version=(0, 2, 0))), 0, 1)
    image = compat.make_image(128, 64, 3)
    frame = spots.picture((3, 1, spots.BLUE), (0, 2, (0, 0, 200)), size=(128, 64))
    compat.copy_image_from_bytes(image, frame[..., ::-1].tobytes())
    assert compat.detect_image(net, compat.load_meta(b"spots.data"), image, thresh=0.25) == [
        (b"blue", pytest.approx(spots.CONFIDENCE), (112, 24, 32, 16)),
        (b"red", pytest.approx(0.893, abs=1e-3), (16, 40, 32, 16)),
    ]


def test_perform_detect():
    args = spots.write_picture("a.png", (3, 1, spots.BLUE)), 0.25, *spots.write_model("."), "spots.data"
    found = [("blue", pytest.approx(spots.CONFIDENCE), (112, 48, 32, 32))]
    assert compat.performDetect(*args, initOnly=True) is None
    assert compat.performDetect(*args, showImage=False) == found
    shown = compat.performDetect(*args, makeImageOnly=True)
    assert (shown["detections"], shown["caption"]) == (found, "blue: 99.0%")
    assert shown["image"][48, 112].tolist() == [0, 0, 255]
    assert shown["image"][48, 96, 1] > 240
