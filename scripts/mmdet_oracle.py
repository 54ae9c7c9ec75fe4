"""mmdetection's own SOLOv2, which the scripts beside this one compare `darknet segment` with.

    pip install -e . torch mmdet==3.3.0 mmengine==0.10.7 mmcv-lite==2.1.0

SOLOv2 uses none of mmcv's compiled operators, but mmdetection imports them, so they are stubbed.
"""

import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path

import torch

LIGHT_R18 = "solov2-light_r18_fpn_ms-3x_coco"
LIGHT_R50 = "solov2-light_r50_fpn_ms-3x_coco"
R50 = "solov2_r50_fpn_1x_coco"


class _NoOperators(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)


sys.modules["mmcv._ext"] = _NoOperators("mmcv._ext")
sys.modules["mmcv._ext"].__spec__ = ModuleSpec("mmcv._ext", None)


def config(name, changes=None):
    """One of mmdetection's configs. `changes` has dotted keys, as its --cfg-options do."""
    import mmdet
    import mmengine

    cfg = mmengine.Config.fromfile(Path(mmdet.__path__[0], ".mim/configs/solov2", f"{name}.py"))
    cfg.merge_from_dict({"model.backbone.init_cfg": None, **(changes or {})})
    return cfg


def build(cfg):
    from mmdet.apis import init_detector

    return init_detector(cfg.copy(), palette="random", device="cpu")


def instances(model, picture):
    """(masks, class numbers, scores) for a BGR array."""
    from mmdet.apis import inference_detector

    found = inference_detector(model, picture).pred_instances
    return found.masks.numpy().astype(bool), found.labels.numpy(), found.scores.numpy()


def head_outputs(model, image):
    """The mask features, each level's categories, then each level's kernels, for a [3, H, W] input."""
    with torch.no_grad():
        kernels, categories, features = model.mask_head(model.extract_feat(torch.from_numpy(image[None])))
    return [tensor[0].numpy() for tensor in (features, *categories, *kernels)]
