"""A task is plain data, and says what the cfg says."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import ROOT
from support.checkpoints import SHAPES

from darknet_py import DarknetError, load_network
from darknet_py.heads.detection import DetectionHead
from darknet_py.heads.region import RegionHead
from darknet_py.heads.yolo import GaussianYoloHead, YoloHead
from darknet_py.importers.loading import describe_model
from darknet_py.task import Fitting, Suppression, require_task

PICTURES = "[net]\nwidth=8\nheight=4\nchannels=3\n"
FEATURES = PICTURES + "[convolutional]\nfilters=5\nactivation=linear\n"
YOLOV3_TINY = (ROOT / "cfg/yolov3-tiny.cfg").read_text()
TREE = "animal -1\nplant -1\ndog 0\ncat 0\noak 1\n"
TREE_CLASSIFIER = FEATURES + "[avgpool]\n[softmax]\ntree=five.tree\n"
GAUSSIAN = PICTURES + (
    "[convolutional]\nfilters=11\nactivation=linear\n"
    "[Gaussian_yolo]\nclasses=2\nanchors=2,3\nyolo_point=left_top\nnms_kind=diounms\nbeta_nms=0.5\n"
)
REGION = PICTURES + (
    "[convolutional]\nfilters=20\nactivation=linear\n"
    "[region]\nclasses=5\nnum=2\nanchors=2,1, 4,3\nsoftmax=1\nclassfix=-1\ntree=five.tree\n"
)
DETECTION = PICTURES + "[connected]\noutput=52\n[detection]\nclasses=3\nside=2\nnum=2\nsqrt=1\n"
SOLO = PICTURES + (
    "[convolutional]\nfilters=6\n[resize]\nwidth=3\nheight=2\n[convolutional]\nfilters=4\n"
    "[solo]\nfeatures=0\nkernels=1\ncategories=2\nmin_areas=7\nbox=7,3\npad_to=4\nmean=1,2,3\nstd=4,5,6\n"
    "nms_kernel=linear\nmax_instances=9\n"
)
TEXT = "[net]\ninputs=4\n[rnn]\noutput=4"
EVERY_KIND = [YOLOV3_TINY, TREE_CLASSIFIER, GAUSSIAN, REGION, DETECTION, SOLO, TEXT]


def task_of(text, dialect="alexeyab", name="net.cfg", **options):
    Path("five.tree").write_text(TREE)
    Path(name).write_text(text)
    model, _ = describe_model(name, dialect=dialect, **options)
    return model.task


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


@pytest.mark.parametrize("text", EVERY_KIND, ids=range(len(EVERY_KIND)))
def test_a_task_is_a_value(text):
    task = task_of(text)
    same = task_of("# The same model, in another file\n" + text, name="other.cfg")
    assert task == same == pickle.loads(pickle.dumps(task))
    assert hash(task) == hash(same)
    assert task != task_of(text, "pjreddie")
    assert {type(leaf) for leaf in leaves(task)} <= {int, float, bool, str, type(None)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        task.classes = 1


def test_one_other_anchor_makes_another_task():
    assert task_of(YOLOV3_TINY) != task_of(YOLOV3_TINY.replace("344,319", "344,318"))


@pytest.mark.parametrize(
    ("text", "dialect", "expected"),
    [
        (YOLOV3_TINY, "pjreddie", ("detect", 80, "letterbox", True)),
        (YOLOV3_TINY, "alexeyab", ("detect", 80, "stretch", True)),
        (YOLOV3_TINY.replace("[net]", "[net]\nletter_box=1"), "alexeyab", ("detect", 80, "letterbox", True)),
        (FEATURES + "[avgpool]\n[softmax]", "alexeyab", ("classify", 5, "cover", True)),
        (FEATURES, "pjreddie", ("classify", 5 * 4 * 8, "letterbox", False)),
        (SOLO, "pjreddie", ("segment", 4, "top_left", True)),
        (SOLO + "keep_ratio=0", "pjreddie", ("segment", 4, "stretch", True)),
        (TEXT, "pjreddie", ("rnn generate", 4, "stretch", False)),
    ],
    ids=range(8),
)
def test_what_each_kind_of_cfg_is_for(text, dialect, expected):
    task = task_of(text, dialect)
    assert (task.command, task.classes, task.fitting.method, task.has_names) == expected


def test_yolo_heads_have_the_anchors_that_their_masks_choose():
    task = task_of((ROOT / "cfg/yolov4-tiny.cfg").read_text(), size=(320, 160))
    assert task.input_shape == (3, 160, 320)
    assert task.fitting == Fitting(method="stretch", mean=(0, 0, 0), std=(255, 255, 255))
    assert (task.thresh, task.suppression) == (0.25, Suppression(overlap=0.45, diou_exponent=0.6))
    assert task.outputs == (30, 37)
    coarse, fine = task.heads
    assert type(coarse) is type(fine) is YoloHead
    assert (coarse.index, coarse.source, coarse.input_shape) == (30, 29, (255, 5, 10))
    assert (fine.index, fine.source, fine.input_shape) == (37, 36, (255, 10, 20))
    assert (fine.classes, fine.scale_x_y, fine.new_coords) == (80, 1.05, False)
    np.testing.assert_allclose(
        np.multiply(coarse.anchors, (320, 160)), [(81, 82), (135, 169), (344, 319)], 1e-6
    )
    np.testing.assert_allclose(np.multiply(fine.anchors, (320, 160)), [(23, 27), (37, 58), (81, 82)], 1e-6)


def test_a_gaussian_head():
    task = task_of(GAUSSIAN)
    assert task.suppression.diou_exponent == 0.5
    assert task.heads == (
        GaussianYoloHead(
            index=1,
            source=0,
            input_shape=(11, 4, 8),
            classes=2,
            anchors=((2 / 8, 3 / 4),),
            scale_x_y=1,
            new_coords=False,
            centre_shift=0.5,
        ),
    )


def test_a_region_head_has_its_tree():
    assert task_of(REGION).heads == (
        RegionHead(
            index=1,
            source=0,
            input_shape=(20, 4, 8),
            classes=5,
            anchors=((2 / 8, 1 / 4), (4 / 8, 3 / 4)),
            coords=4,
            softmax=True,
            logistic_classes=False,
            background=False,
            least_objectness=0.5,
            interleaved=True,
            tree=(-1, -1, 0, 0, 1),
            descends_tree=False,
        ),
    )


def test_a_detection_head():
    assert task_of(DETECTION).heads == (
        DetectionHead(
            index=1,
            source=0,
            input_shape=(52,),
            classes=3,
            side=2,
            boxes=2,
            coords=4,
            softmax=False,
            sqrt=True,
        ),
    )


def test_a_solo_head_and_its_fitting():
    task = task_of(SOLO)
    assert task.fitting == Fitting(
        method="top_left", mean=(1, 2, 3), std=(4, 5, 6), align_corners=False, pad_to=4, box=(7, 3)
    )
    head = task.mask_head
    assert task.outputs == head.sources == (0, 2, 1)
    assert (head.features_shape, head.nms_kernel, head.max_instances) == ((6, 4, 8), "linear", 9)
    assert [(level.rows, level.columns, level.min_area) for level in head.levels] == [(2, 3, 7)]
    assert task_of(SOLO, size=(16, 8)).fitting.box is None  # the box belongs to the cfg's own size


def test_a_classifier_has_its_tree():
    assert task_of(TREE_CLASSIFIER).tree == (-1, -1, 0, 0, 1)


def test_a_networks_task_follows_its_outputs():
    task = task_of(TREE_CLASSIFIER)
    assert load_network("net.cfg", seed=0, dialect="alexeyab").task == task
    features = load_network("net.cfg", seed=0, outputs=[0]).task
    assert (features.outputs, features.classes, features.tree) == ((0,), 5 * 4 * 8, ())


def test_a_network_names_its_files():
    Path("net.cfg").write_text(FEATURES)
    seeded = load_network("net.cfg", seed=0)
    assert (seeded.cfg_path, seeded.weights_path, seeded.dialect_inferred) == (Path("net.cfg"), None, True)
    checkpoint = load_network(SHAPES, size=(32, 32), dialect="alexeyab")
    assert (checkpoint.cfg_path, checkpoint.weights_path, checkpoint.dialect_inferred) == (
        SHAPES,
        SHAPES,
        False,
    )
    assert checkpoint.task.names == ("box", "disc", "triangle")


def test_a_model_for_another_command_is_refused_with_that_commands_name():
    model, _ = describe_model(SHAPES)
    assert require_task(model, "segment") == model.task
    with pytest.raises(DarknetError, match="not a detector; try `darknet segment`"):
        require_task(model, "detect")
