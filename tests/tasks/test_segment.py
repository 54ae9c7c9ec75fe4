"""Segmenter and `darknet segment`, on the model that scripts/train_solov2_shapes.py trained."""

import csv
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support.checkpoints import FIXTURES, SHAPES, save
from support.command_line import darknet

from darknet_py import DarknetError, Instances, Segmenter
from darknet_py.formats.pth import read_checkpoint
from darknet_py.tasks import solo
from darknet_py.tasks.segmenter import network_and_input

RECORDED = np.load(FIXTURES / "instances.npz")
SCENES = sorted(FIXTURES.glob("scene*.png"))


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(SHAPES)


def recorded(scene, variant="trained", thresh=0.3):
    """mmdetection's (masks, classes, scores), but for masks that shrank to nothing."""
    masks, classes, scores = (
        RECORDED[f"{variant}.{scene}.{name}"] for name in ("masks", "classes", "scores")
    )
    kept = (scores > thresh) & masks.any(axis=(1, 2))
    return masks[kept], classes[kept], scores[kept]


def head_outputs(segmenter, picture):
    network, x = network_and_input(segmenter, picture)
    return network.task.mask_head, [output[0] for output in network.forward(x[None])]


def iou(first, second):
    return (first & second).sum(axis=(-1, -2)) / (first | second).sum(axis=(-1, -2))


def assert_same(found, masks, classes, scores):
    assert len(scores) > 0
    assert found.class_id.tolist() == classes.tolist()
    np.testing.assert_allclose(found.confidence, scores, atol=1e-3)
    assert iou(found.masks, masks).min() > 0.99


@pytest.mark.parametrize("variant", ["trained", "larger", "stretched", "linear", "strict", "bgr"])
def test_instances_match_mmdetection(tmp_path, backend, variant):
    meta = {"cfg": RECORDED[f"{variant}.config"].item()}
    path = save(tmp_path / "a.pth", {"meta": meta, "state_dict": read_checkpoint(SHAPES).tensors})
    for scene, found in enumerate(Segmenter(path, thresh=0, backend=backend).stream(SCENES)):
        assert_same(found, *recorded(scene, variant, thresh=0))


@pytest.mark.parametrize("thresh", [None, 0.15, 0.4])
def test_thresh_applies_to_the_final_score(thresh):
    for scene, found in enumerate(Segmenter(SHAPES, thresh=thresh).stream(SCENES)):
        assert_same(found, *recorded(scene, thresh=thresh or 0.3))


@pytest.mark.parametrize("size", [(230, 150), (150, 230)])
def test_size_is_the_box_to_fit(size):
    for scene, found in enumerate(Segmenter(SHAPES, size=size).stream(SCENES)):
        assert_same(found, *recorded(scene, "larger"))


def test_picking_gives_the_masks_of_convolving_everything(segmenter, monkeypatch):
    head, outputs = head_outputs(segmenter, SCENES[2])
    features, categories, kernels = head.split_outputs(outputs)
    every_kernel = np.concatenate([level.reshape(len(level), -1).T for level in kernels])
    every_mask = 1 / (1 + np.exp(-np.einsum("nc,chw->nhw", every_kernel.astype(float), features)))
    every_score = np.concatenate([1 / (1 + np.exp(-level.reshape(len(level), -1).T)) for level in categories])

    products = []
    decoder = solo.Decoder(head, 0.3, 1.0, lambda a, b, out: products.append(len(a)) or np.matmul(a, b, out))
    decoded = decoder(outputs)
    assert 0 < products[0] <= (every_score > 0.3).any(axis=1).sum() < len(every_kernel) / 10
    assert len(decoded.score) >= 3
    for probabilities, class_id, score in zip(*decoded, strict=True):
        cell = np.abs(every_mask - probabilities).max(axis=(1, 2)).argmin()
        np.testing.assert_allclose(probabilities, every_mask[cell], atol=1e-5)
        assert ((probabilities > 0.5) == (inside := every_mask[cell] > 0.5)).all()
        assert score == pytest.approx(every_score[cell, class_id] * every_mask[cell][inside].mean(), abs=1e-5)

    monkeypatch.setattr(solo, "_LOGITS_AT_ONCE", 1)
    np.testing.assert_allclose(decoder(outputs).score, decoded.score, atol=1e-6)


@pytest.mark.parametrize("limit", [0.3, 0.8])
def test_greedy_removes_duplicates_and_leaves_scores_alone(segmenter, limit):
    head, outputs = head_outputs(segmenter, SCENES[2])
    everything = solo.Decoder(head, 0.15, 1.0)(outputs)
    kept = []
    for probabilities, class_id, score in zip(*everything, strict=True):
        if all(other != class_id or iou(mask, probabilities > 0.5) <= limit for mask, other, _ in kept):
            kept.append((probabilities > 0.5, class_id, score))
    found = Segmenter(SHAPES, mask_nms="greedy", nms=limit, thresh=0.15)(SCENES[2])
    assert (
        len(found)
        < len(everything.score)
        == len(Segmenter(SHAPES, mask_nms="greedy", nms=0, thresh=0.15)(SCENES[2]))
    )
    assert found.confidence.tolist() == pytest.approx([score for *_, score in kept], abs=1e-6)


def test_instances_are_detections_with_masks(segmenter):
    found = segmenter(cv2.imread(str(SCENES[1])))
    assert isinstance(found, Instances)
    assert found.class_names == ("box", "disc", "triangle")
    assert found.masks.shape == (len(found), 211, 333)
    assert found.area.tolist() == found.masks.sum(axis=(1, 2)).tolist()
    for row, crop in zip(found, found.crops(), strict=True):
        x, y, width, height = cv2.boundingRect(row.masks[0].view(np.uint8))
        assert row.xyxy.tolist() == [[x, y, x + width, y + height]]
        np.testing.assert_allclose(row.xywh, [[x + width / 2, y + height / 2, width, height]], atol=1e-3)
        assert crop.shape == (height, width, 3)
    assert (found[::-1].masks == found.masks[::-1]).all()
    assert (pickle.loads(pickle.dumps(found)).masks == found.masks).all()


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 900, 3), (900, 2), (50, 60, 4)])
def test_nothing_found_in_pictures_of_any_shape(shape):
    found = Segmenter(SHAPES, thresh=0.99)(np.zeros(shape, np.uint8))
    assert (found.masks.shape, found.xyxy.shape, found.area.shape) == ((0, *shape[:2]), (0, 4), (0,))
    assert not found.draw().any()
    assert json.loads(found.to_json())["objects"] == []


def test_classes(segmenter):
    everything = segmenter(SCENES[2])
    name = everything.names[-1]
    found = Segmenter(SHAPES, classes=name)(SCENES[2])
    assert 0 < len(found) < len(everything)
    assert (found.masks == everything[np.array(everything.names) == name].masks).all()


def test_threads_and_pickles(segmenter):
    with ThreadPoolExecutor(3) as pool:
        for at, found in enumerate(pool.map(pickle.loads(pickle.dumps(segmenter)), SCENES * 2)):
            assert_same(found, *recorded(at % len(SCENES)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresh": 30}, "from 0 to 1"),
        ({"mask_nms": "gredy"}, "did you mean 'greedy'"),
        ({"nms": 0.5}, "set mask_nms to greedy"),
        ({"size": (0, 5)}, "size must be"),
        ({"size": (90000, 90000)}, "past the limit"),
        ({"outputs": [0]}, "default outputs"),
        ({"classes": ["dsc"]}, "did you mean 'disc'"),
    ],
)
def test_wrong_settings(options, message):
    with pytest.raises(DarknetError, match=message):
        Segmenter(SHAPES, **options)


def test_one_picture(tmp_path):
    masks, classes, scores = recorded(4)
    run = darknet("segment", SHAPES, SCENES[4])
    names = ("box", "disc", "triangle")
    assert run.status == 0
    assert run.out.splitlines()[1:] == [f"{names[c]}: {s:.0%}" for c, s in zip(classes, scores, strict=True)]
    change = cv2.absdiff(cv2.imread("predictions.jpg"), cv2.imread(str(SCENES[4]))).max(axis=2)
    assert np.median(change[masks.any(axis=0)]) > 15
    assert np.median(change[~masks.any(axis=0)]) < 4


@pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' own
def test_a_folder_to_json(tmp_path):
    coco = pytest.importorskip("pycocotools.mask")
    (folder := tmp_path / "in").mkdir()
    for scene in SCENES:
        shutil.copy(scene, folder)
    (folder / "zz.jpg").write_text("not a picture")
    run = darknet("segment", SHAPES, folder, "-out", "found.json", "-outdir", "drawn", "-thresh", 0.2)
    assert run.status == 1
    assert "zz.jpg" in run.err
    assert run.err.count("dialect:") <= 1
    assert len(list((tmp_path / "drawn").iterdir())) == len(SCENES)
    frames = json.loads((tmp_path / "found.json").read_text())
    assert len(frames) == len(SCENES)
    for scene, frame in enumerate(frames):
        for found, mask, class_id, score in zip(frame["objects"], *recorded(scene, thresh=0.2), strict=True):
            assert (found["class_id"], found["confidence"]) == (class_id, pytest.approx(score, abs=1e-3))
            assert found["area"] == coco.area(found["segmentation"])
            assert iou(coco.decode(found["segmentation"]) > 0, mask) > 0.99


@pytest.mark.parametrize("files", [["a.gguf"], ["a.cfg", "a.weights"]])
def test_converted_models_find_the_same(files):
    flags = ["-dtype", "f32"] if len(files) == 1 else []
    assert darknet("convert", SHAPES, files[-1], *flags).status == 0
    converted = Segmenter(*files)
    assert converted.class_names == ("box", "disc", "triangle")
    assert_same(converted(SCENES[2]), *recorded(2))
    assert darknet("segment", *files, SCENES[2]).out.count("%") == len(recorded(2)[2])


@pytest.mark.parametrize(
    ("command", "shown"),
    [("layers", "solo"), ("weights-info", "groupnorm"), ("profile", "dynamic_convolution")],
)
def test_the_inspecting_commands_take_a_checkpoint(command, shown):
    run = darknet(command, SHAPES)
    assert run.status == 0
    assert shown in run.out


def test_dump_gives_the_network_a_normalised_picture():
    assert darknet("dump", SHAPES, SCENES[0], "-outdir", "tensors").status == 0
    expected = (cv2.imread(str(SCENES[0]))[..., ::-1] - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    np.testing.assert_allclose(np.load("tensors/input.npy"), expected.transpose(2, 0, 1), atol=1e-5)


def test_csv_has_the_area():
    assert darknet("segment", SHAPES, SCENES[0], "-out", "found.csv", "-size", "230x150").status == 0
    with open("found.csv", newline="") as file:
        areas = [int(row["area"]) for row in csv.DictReader(file)]
    assert areas == pytest.approx(recorded(0, "larger")[0].sum(axis=(1, 2)), abs=2)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ([], 2, "give a .pth"),
        ([SHAPES, SCENES[0], "-nms", 0.5], 2, "add -mask_nms greedy"),
        (["missing.pth", SCENES[0]], 1, "cannot read missing.pth"),
    ],
)
def test_wrong_lines(args, status, message):
    run = darknet("segment", *args)
    assert run.status == status
    assert message in run.err


def test_each_kind_of_model_points_to_its_own_command():
    assert "darknet segment" in darknet("detect", SHAPES, SCENES[0]).err
    with pytest.raises(DarknetError, match="darknet detect"):
        Segmenter("cfg/yolov3-tiny.cfg", seed=0, backend="reference")
