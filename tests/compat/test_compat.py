import json
import os

import cv2
import numpy as np
import pytest
from support import spots
from support.spots import BLUE, CONFIDENCE, RED

from darknet_py import DarknetError, compat

# One script, run by OpenCV 4 and by us. Each setting is for setInputParams, detect, and NMS across classes.
SCRIPT = """
def results(DetectionModel, cfg, weights, paths):
    model, usual = DetectionModel(weights, cfg), dict(scale=1 / 255, size=(416, 416), swapRB=True)
    for inputs, thresholds, across in [
        (usual, (), False),
        (usual, (0.05, 0.4), False),
        (usual, (0.25, 0.3), True),
        (dict(usual, size=(320, 256), crop=True, mean=(9, 0, 4), swapRB=False), (0.3, 0.4), False),
    ]:
        model.setInputParams(**inputs)
        model.setNmsAcrossClasses(across)
        for path in paths:
            yield [np.array(part).tolist() for part in model.detect(np.load(path), *thresholds)]
"""


@pytest.fixture
def model(tmp_path):
    return spots.write_model(tmp_path)


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov3-tiny"])
def test_detection_model_agrees_with_opencv_4(shared, opencv4, tmp_path, name):
    paths = [str(tmp_path / f"{picture}.npy") for picture in ("dog", "horses", "person")]
    for path in paths:
        np.save(path, cv2.imread(str(shared / "images" / os.path.basename(path).replace("npy", "jpg"))))
    args = [str(shared / f"models/{name}.cfg"), str(shared / f"models/{name}.weights"), paths]
    theirs = opencv4(SCRIPT + "result = list(results(cv2.dnn_DetectionModel, *args))", args)
    exec(SCRIPT, scope := {"np": np})
    assert sum(len(ids) for ids, _, _ in theirs) > 30
    for ours, (ids, confidences, boxes) in zip(
        scope["results"](compat.DetectionModel, *args), theirs, strict=True
    ):
        assert ours[0] == ids
        np.testing.assert_allclose(ours[1], confidences, atol=0.002)
        np.testing.assert_allclose(ours[2], boxes, atol=1)


def test_detection_model_by_hand(model):
    detector = compat.DetectionModel(compat.readNetFromDarknet(*model))
    detector.setInputScale(1 / 255).setInputSwapRB(True)
    ids, confidences, boxes = detector.detect(spots.picture((3, 1, BLUE), (0, 2, RED)), 0.5, 0.4)
    assert (ids.dtype, confidences.dtype, boxes.dtype) == (np.int32, np.float32, np.int32)
    assert (ids.tolist(), boxes.tolist()) == ([0, 2], [[0, 64, 32, 32], [96, 32, 32, 32]])
    assert confidences == pytest.approx(CONFIDENCE)
    assert detector.detect(spots.picture(), 0.5, 0.4) == ((), (), ())
    assert len(detector.setInputSize(64, 64).detect(spots.picture((3, 1, BLUE)))[0]) == 4


def test_a_darknet_py_script(model, capsys):
    network, names, colours = compat.load_network(
        model[0], model[0].with_suffix(".data"), model[1], batch_size=1
    )
    width, height = compat.network_width(network), compat.network_height(network)
    frame = spots.picture((3, 1, BLUE), (0, 2, (0, 0, 200)), size=(width, height))
    image = compat.make_image(width, height, 3)
    compat.copy_image_from_bytes(image, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB).tobytes())
    found = compat.detect_image(network, names, image, thresh=0.25)
    compat.free_image(image)
    assert found == [("red", "89.3", (4, 20, 8, 8)), ("blue", "98.67", (28, 12, 8, 8))]
    assert compat.detect_image(network, names, frame) == found
    assert compat.bbox2points(found[0][2]) == (0, 16, 8, 24)
    assert tuple(compat.draw_boxes(found[:1], frame, colours)[24, 4]) == colours["red"]
    compat.print_detections(found[:1], coordinates=True)
    assert (
        capsys.readouterr().out
        == "\nObjects:\nred: 89.3%    (left_x: 4   top_y:  20   width:   8   height:  8)\n"
    )
    with pytest.raises(DarknetError, match="takes 3072 bytes, not 3"):
        compat.copy_image_from_bytes(image, b"abc")


def test_detect_image_gives_alexeyabs_numbers(shared):
    files = shared / "models/yolov3-tiny.cfg", "cfg/coco.data", shared / "models/yolov3-tiny.weights"
    network, names, _ = compat.load_network(*files)
    found = compat.detect_image(
        network, names, compat.load_image(bytes(shared / "images/dog.jpg"), 0, 0), 0.25
    )
    (rows,) = (
        row["detections"]
        for row in json.loads((shared / "expected/detections.json").read_text())
        if (row["model"], row["dialect"], row["image"]) == ("yolov3-tiny", "alexeyab", "dog.jpg")
    )
    ours = [
        [names.index(label), float(text) / 100, *np.divide(box, [768, 576] * 2)] for label, text, box in found
    ]
    np.testing.assert_allclose(ours, sorted(rows, key=lambda row: row[1]), atol=0.002)
