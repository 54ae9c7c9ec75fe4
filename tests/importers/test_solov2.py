"""SOLOv2 checkpoints as networks, against what mmdetection computed (scripts/record_solov2.py)."""

import json

import numpy as np
import pytest
from seeded_tensors import sampled, seeded
from support.checkpoints import FIXTURES, SHAPES, save

from darknet_py import DarknetError, Segmenter, load_network
from darknet_py.formats.pth import read_checkpoint
from darknet_py.network import model_of

HEADS = np.load(FIXTURES / "heads.npz")
TRAINED = read_checkpoint(SHAPES)


def seeded_checkpoint(path, architecture, with_config=True):
    shapes = json.loads(HEADS[f"{architecture}.tensors"].item())
    meta = {"cfg": HEADS[f"{architecture}.config"].item()} if with_config else {}
    return save(path, {"meta": meta, "state_dict": {name: seeded(name, shapes[name]) for name in shapes}})


def assert_head_outputs(network, architecture):
    outputs = network.forward(seeded("input", (3, 160, 224))[None])
    assert [list(output.shape[1:]) for output in outputs] == HEADS[f"{architecture}.shapes"].tolist()
    for output, expected in zip(outputs, HEADS[f"{architecture}.samples"], strict=True):
        assert expected.std() > 0.1
        np.testing.assert_allclose(sampled(output), expected, rtol=0, atol=2e-4 * np.abs(expected).max())


@pytest.fixture
def edit_checkpoint(tmp_path):
    """The trained checkpoint, with some tensors or some of its metadata changed. None removes one."""

    def write(tensors=None, replace=("", ""), **meta):
        assert replace[0] in TRAINED.meta["cfg"]
        state = {
            name: value for name, value in (TRAINED.tensors | (tensors or {})).items() if value is not None
        }
        meta = {"cfg": TRAINED.meta["cfg"].replace(*replace)} | meta
        return save(tmp_path / "edited.pth", {"meta": meta, "state_dict": state})

    return write


@pytest.mark.parametrize("architecture", ["light_r18", "light_r50", "r50", "narrow_r34", "narrow_caffe_x101"])
def test_head_outputs_match_mmdetection(tmp_path, architecture, backend):
    path = seeded_checkpoint(tmp_path / "model.pth", architecture)
    assert_head_outputs(load_network(path, size=(224, 160), backend=backend), architecture)
    path.unlink()


@pytest.mark.parametrize(("architecture", "box"), [("light_r18", (768, 448)), ("r50", (1333, 800))])
def test_without_a_config_the_defaults_are_mmdetections(tmp_path, architecture, box):
    bare = Segmenter(seeded_checkpoint(tmp_path / "model.pth", architecture, False), backend="reference")
    full = Segmenter(seeded_checkpoint(tmp_path / "model.pth", architecture), backend="reference")
    assert model_of(bare.network).cfg_text == model_of(full.network).cfg_text
    assert bare.size == box
    assert bare.class_names[:2] == ("person", "bicycle")
    (tmp_path / "model.pth").unlink()


def test_the_dialect_makes_no_difference(tmp_path):
    path = seeded_checkpoint(tmp_path / "model.pth", "narrow_r34")
    assert_head_outputs(load_network(path, size=(224, 160), dialect="pjreddie"), "narrow_r34")


def test_the_towers_are_stored_once():
    network = load_network(SHAPES)
    stored = sum(spec.size for layer in network.layers for spec in layer.specs)
    # Folding leaves one vector of each batch norm's four.
    folded = ("running_mean", "running_var", "num_batches_tracked")
    saved = sum(tensor.size for name, tensor in TRAINED.tensors.items() if not name.endswith(folded))
    scales = sum(tensor.size for name, tensor in TRAINED.tensors.items() if name.endswith("running_var"))
    zero_biases = sum(len(tensor) for name, tensor in TRAINED.tensors.items() if name.endswith(".gn.bias"))
    assert stored == saved - scales + zero_biases


def test_metadata_of_mmdetection_2(edit_checkpoint):
    config = """
model = dict(mask_head=dict(num_grids=[9, 8, 7, 6, 5], norm_cfg=dict(type='GN', num_groups=8),
    mask_feature_head=dict(norm_cfg=dict(type='GN', num_groups=4))), test_cfg=dict(nms_pre=-1))
work_dir = 'C:\\data\\solo'
gpu_ids = range(0, 8)
data = dict(test=dict(pipeline=[
    dict(type='LoadImageFromFile'),
    dict(type='MultiScaleFlipAug', img_scale=(300, 200), flip=False, transforms=[
        dict(type='Resize', keep_ratio=True),
        dict(type='Normalize', mean=[1, 2, 3], std=[4, 5, 6], to_rgb=False),
        dict(type='Pad', size_divisor=64)])]))
"""
    segmenter = Segmenter(edit_checkpoint(cfg=None, config=config, CLASSES=("a", "b", "c")))
    task = segmenter.network.task
    assert (segmenter.size, segmenter.network.input_shape) == ((300, 200), (3, 256, 320))
    assert segmenter.class_names == ("a", "b", "c")
    assert (task.fitting.mean, task.fitting.std, task.mask_head.nms_pre) == ((3, 2, 1), (6, 5, 4), 4096)
    assert [level.rows for level in task.mask_head.levels] == [9, 8, 7, 6, 5]


def test_the_config_is_never_run(edit_checkpoint, tmp_path):
    mark = tmp_path / "ran"
    load_network(
        edit_checkpoint(cfg=f"{TRAINED.meta['cfg']}\nx = open({str(mark)!r}, 'w')\nopen({str(mark)!r}, 'w')")
    )
    assert not mark.exists()


def test_names_of_another_data_set_are_not_used(edit_checkpoint, caplog):
    assert Segmenter(edit_checkpoint(dataset_meta={"classes": ("person", "car")})).class_names == (
        "0",
        "1",
        "2",
    )
    assert "names 2 classes but has 3" in caplog.text


@pytest.mark.parametrize(
    ("tensor", "named"),
    [
        ("bbox_head.kernel_convs.0.conv.weight", "Epiphqny/SOLOv2"),
        ("bbox_head.retina_cls.weight", "another detector"),
        ("ins_head.cate_pred.weight", "AdelaiDet"),
        ("mask_head.conv_mask_list.0.weight", "SOLO version 1"),
        ("roi_head.mask_head.conv_logits.weight", "Mask R-CNN"),
        ("backbone.layer2.0.conv2.conv_offset.weight", "is a model with deformable convolutions"),
        ("backbone.stem.0.weight", "ResNetV1d"),
        ("neck.fpn_convs.4.conv.weight", "a part that SOLOv2 lacks, with the tensor 'neck.fpn_convs.4"),
    ],
)
def test_other_families_are_refused_by_name(edit_checkpoint, tensor, named):
    with pytest.raises(DarknetError, match=named):
        load_network(edit_checkpoint({tensor: np.zeros(1, np.float32)}))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("mask_head.conv_kernel.weight", None, "no SOLOv2 head"),
        ("backbone.layer1.0.conv1.weight", None, "backbone other than a ResNet"),
        ("neck.fpn_convs.2.conv.weight", None, "no tensor neck.fpn_convs.2.conv.weight"),
        ("backbone.bn1.bias", np.zeros(7), r"backbone.bn1.bias has the shape \[7\]"),
        ("backbone.conv1.weight", np.zeros((8, 3)), "backbone.conv1.weight has the shape"),
        ("backbone.conv1.weight", np.zeros((8, 3, 7, 5)), "backbone.conv1 does not fit layer 0"),
        ("backbone.conv1.weight", np.full((8, 3, 7, 7), np.nan), "NaN"),
        ("backbone.bn1.running_var", np.full(8, -1.0), "NaN"),
    ],
)
def test_damaged_tensors(edit_checkpoint, name, value, message):
    with pytest.raises(DarknetError, match=message):
        load_network(edit_checkpoint({name: value}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("depth=18", "dilations=(1, 1, 2, 4)", r"backbone.dilations=\[1, 1, 2, 4\], which is not supported"),
        ("type='FPN'", "type='PAFPN'", "neck.type='PAFPN'"),
        ("depth=18", "conv_cfg=dict(type='ConvWS')", "ConvWS"),
        ("num_groups=8", "num_groups='8\\n[yolo]'", "num_groups=.*should be like 32"),
        ("num_groups=8", "num_groups=5", "5 groups do not divide the 32 channels"),
        ("num_grids=[", "num_grids=[3,", "num_grids=.*should be like 40, 36"),
    ],
)
def test_unsupported_settings_are_refused(edit_checkpoint, old, new, message):
    with pytest.raises(DarknetError, match=message):
        load_network(edit_checkpoint(replace=(old, new)))


@pytest.mark.parametrize(
    "config",
    ["model = dict(", "x = " + "[" * 9999, "x = " + "-" * 9999 + "1", "1+" * 400_000 + "1", "\0"],
    ids=range(5),
)
def test_an_unreadable_config_is_reported(edit_checkpoint, caplog, config):
    with pytest.raises(DarknetError, match="32 groups do not divide"):
        load_network(edit_checkpoint(cfg=config))
    assert "its config cannot be read" in caplog.text


def test_an_edited_cfg_runs_with_the_checkpoint(tmp_path):
    text = model_of(load_network(SHAPES)).cfg_text
    (cfg := tmp_path / "few.cfg").write_text(text.replace("max_instances=100", "max_instances=1"))
    assert len(Segmenter(cfg, SHAPES, thresh=0)(FIXTURES / "scene0.png")) == 1
    cfg.write_text(text.partition("# Mask features")[0])
    with pytest.raises(DarknetError, match=r"has parameters for \d+ layers, but the cfg has 28"):
        load_network(cfg, SHAPES)
