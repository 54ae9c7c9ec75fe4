"""Record what mmdetection computes, so that the tests of `darknet segment` need no torch.

    python scripts/record_solov2.py

It writes, in tests/data/solov2/:

scene*.png     generated shapes that the trained model has not seen
instances.npz  the instances that mmdetection finds in them, under each of several configs
heads.npz      for full-size models with seeded weights, the tensors' shapes and a sample of each output
"""

import json
from pathlib import Path

import cv2
import mmdet_oracle
import numpy as np
import torch
from seeded_tensors import sampled, seeded
from train_solov2_shapes import SMALL_MODEL, flatten_config, scene

FIXTURES = Path(__file__).resolve().parents[1] / "tests/data/solov2"
SHAPES = FIXTURES / "shapes.pth"

# Enlarged, reduced, upright, padded on either side, and of the network's own size
SCENES = [(160, 128), (333, 211), (150, 301), (97, 90), (640, 480), (420, 130)]

RESIZE = "test_dataloader.dataset.pipeline.1"
VARIANTS = {
    "trained": {},
    "larger": {f"{RESIZE}.scale": (150, 230)},
    "stretched": {f"{RESIZE}.scale": (128, 150), f"{RESIZE}.keep_ratio": False},
    "linear": {"model.test_cfg.kernel": "linear", "model.test_cfg.score_thr": 0.03},
    "strict": {
        "model.test_cfg": {"nms_pre": 6, "max_per_img": 4, "mask_thr": 0.7, "sigma": 0.5, "filter_thr": 0.2},
        "model.mask_head.strides": [30, 30, 30, 60, 60],
    },
    "bgr": {"model.data_preprocessor": {"bgr_to_rgb": False, "mean": [90, 120, 150], "pad_size_divisor": 64}},
}

GROUP_NORM = {"type": "GN", "num_groups": 4}
ARCHITECTURES = {
    "light_r18": (mmdet_oracle.LIGHT_R18, {}),
    "light_r50": (mmdet_oracle.LIGHT_R50, {}),
    "r50": (mmdet_oracle.R50, {}),
    "narrow_r34": (
        mmdet_oracle.LIGHT_R18,
        {
            **SMALL_MODEL,
            "model.backbone.depth": 34,
            "model.backbone.norm_cfg": GROUP_NORM,
            "model.neck.norm_cfg": {"type": "BN", "eps": 0.1},
            "model.mask_head.stacked_convs": 3,
            "model.mask_head.mask_feature_head.end_level": 2,
        },
    ),
    "narrow_caffe_x101": (
        mmdet_oracle.R50,
        {
            **SMALL_MODEL,
            "model.backbone.type": "ResNeXt",
            "model.backbone.groups": 4,
            "model.backbone.base_width": 2,
            "model.backbone.depth": 101,
            "model.backbone.style": "caffe",
            "model.neck.in_channels": [32, 64, 128, 256],
        },
    ),
}


def saved_config(cfg):
    """What a checkpoint holds, less the parts about training."""
    return type(cfg)({key: cfg[key] for key in ("model", "test_dataloader")}).pretty_text


def record_instances():
    random, record = np.random.default_rng(1), {}
    pictures = [scene(random, *size)[0] for size in SCENES]
    for number, picture in enumerate(pictures):
        cv2.imwrite(str(FIXTURES / f"scene{number}.png"), picture)
    state = torch.load(SHAPES, weights_only=False)["state_dict"]
    for variant, changes in VARIANTS.items():
        cfg = mmdet_oracle.config(
            mmdet_oracle.LIGHT_R18, dict([*flatten_config(SMALL_MODEL), *flatten_config(changes)])
        )
        model = mmdet_oracle.build(cfg)
        model.load_state_dict(state)
        record[f"{variant}.config"] = saved_config(cfg)
        for number, picture in enumerate(pictures):
            found = zip(("masks", "classes", "scores"), mmdet_oracle.instances(model, picture), strict=True)
            record |= {f"{variant}.{number}.{name}": array for name, array in found}
    np.savez_compressed(FIXTURES / "instances.npz", **record)


def record_heads():
    record = {}
    for name, (base, changes) in ARCHITECTURES.items():
        cfg = mmdet_oracle.config(base, dict(flatten_config(changes)))
        model = mmdet_oracle.build(cfg)
        shapes = {key: list(tensor.shape) for key, tensor in model.state_dict().items()}
        model.load_state_dict({key: torch.from_numpy(seeded(key, shape)) for key, shape in shapes.items()})
        outputs = mmdet_oracle.head_outputs(model, seeded("input", (3, 160, 224)))
        record[f"{name}.config"] = saved_config(cfg)
        record[f"{name}.tensors"] = json.dumps(shapes).encode()
        record[f"{name}.shapes"] = [output.shape for output in outputs]
        record[f"{name}.samples"] = [sampled(output) for output in outputs]
    np.savez_compressed(FIXTURES / "heads.npz", **record)


if __name__ == "__main__":
    record_instances()
    record_heads()
