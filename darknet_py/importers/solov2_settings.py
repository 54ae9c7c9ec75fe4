"""The settings of SOLOv2 that its tensors do not show. They come from the saved config, or are defaults."""

import logging
import math
from typing import Any

from ..errors import DarknetError
from ..formats.files import PathLike
from ..formats.mmconfig import Config, look_up, parse_config, transforms
from ..layers.solo import IMAGENET_MEAN, IMAGENET_STD, MAX_NMS_PRE

log = logging.getLogger(__name__)

LEVELS = 5

# Settings that change the result but leave no trace in the tensors, and the values that are supported.
_FIXED: dict[str, tuple[object, ...]] = {
    "backbone.type": ("ResNet", "ResNeXt", "mmdet.ResNet", "mmdet.ResNeXt"),
    "backbone.strides": ([1, 2, 2, 2],),
    "backbone.dilations": ([1, 1, 1, 1],),
    "backbone.conv_cfg.type": ("Conv", "Conv2d"),
    "neck.type": ("FPN", "mmdet.FPN"),
    "neck.conv_cfg.type": ("Conv", "Conv2d"),
    "neck.act_cfg": (),
    "neck.start_level": (0,),
    "neck.num_outs": (LEVELS,),
    "neck.upsample_cfg.mode": ("nearest",),
    "mask_head.dynamic_conv_size": (1,),
    "mask_head.mask_feature_head.conv_cfg.type": ("Conv", "Conv2d"),
    "mask_head.mask_feature_head.start_level": (0,),
    "mask_head.mask_feature_head.mask_stride": (4,),
    "data_preprocessor.pad_value": (0,),
}
_THRESHOLDS = {  # the config's name for each key of [solo], and its default
    "score_thresh": ("score_thr", 0.1),
    "mask_thresh": ("mask_thr", 0.5),
    "filter_thresh": ("filter_thr", 0.05),
    "sigma": ("sigma", 2.0),
}


class CheckpointConfig:
    def __init__(self, path: PathLike, meta: dict[str, Any]) -> None:
        self._path = path
        config = self._parse(meta.get("cfg") or meta.get("config"))  # mmdetection 3, then 2
        self._model = config.get("model")
        for key, supported in _FIXED.items():
            value = look_up(self._model, key)
            if value is not None and value not in supported:
                raise self._fault(key, value, "is not supported")

        places = ("test_dataloader.dataset.pipeline", "data.test.pipeline", "test_pipeline")
        pipelines = (list(transforms(look_up(config, place))) for place in places)
        self._steps = next((steps for steps in pipelines if steps), [])
        # mmdetection 2 normalises and pads in the pipeline; 3 does both in the model.
        self._preprocessor = look_up(self._model, "data_preprocessor")

    def _parse(self, text: object) -> Config:
        try:
            return parse_config(text) if isinstance(text, str) else {}
        except ValueError as error:
            log.warning("%s: its config cannot be read (%s), so the defaults apply", self._path, error)
            return {}

    @property
    def strides_first(self) -> bool:
        """Whether a bottleneck has its stride in the first 1x1 convolution, and not in the 3x3."""
        return look_up(self._model, "backbone.style") == "caffe"

    @property
    def grids(self) -> list[float]:
        return self._numbers("mask_head.num_grids", [40, 36, 24, 16, 12])

    def groups(self, part: str) -> float:
        return self._number(f"{part}.norm_cfg.num_groups", 32)

    def epsilon(self, part: str) -> float:
        return self._number(f"{part}.norm_cfg.eps", 1e-5)

    @property
    def takes_bgr(self) -> bool:
        if isinstance(self._preprocessor, dict):
            return not (self._preprocessor.get("bgr_to_rgb") or self._preprocessor.get("rgb_to_bgr"))
        return self._step_option("to_rgb") is False

    def box(self, light: bool) -> list[int]:
        """What pictures are scaled to fit, as (width, height)."""
        scale = self._step_option("scale", "img_scale", "scales")
        if isinstance(scale, list) and scale and isinstance(scale[0], list):
            scale = scale[0]  # of several, for test-time augmentation
        box = [
            int(side) for side in self._checked_numbers("scale", scale, [768, 448] if light else [1333, 800])
        ]
        return sorted(box, reverse=True) if self.keep_ratio else box

    @property
    def keep_ratio(self) -> bool:
        resizes = [step for step in self._steps if step.get("type") in ("Resize", "mmdet.Resize")]
        return not resizes or bool(resizes[0].get("keep_ratio"))

    @property
    def pad_to(self) -> int:
        given = look_up(self._preprocessor, "pad_size_divisor") or self._step_option("size_divisor")
        return math.lcm(32, int(self._checked_numbers("pad_size_divisor", [given or 32], [32])[0])) or 32

    def head_options(self) -> dict[str, object]:
        """The keys of [solo] that name no layers, except `box`."""
        options: dict[str, object] = {"min_areas": self._numbers("mask_head.strides", [8, 8, 16, 32, 32])}
        options |= {"keep_ratio": int(self.keep_ratio), "pad_to": self.pad_to}
        for key, usual, neutral in (("mean", IMAGENET_MEAN, 0), ("std", IMAGENET_STD, 1)):
            if isinstance(self._preprocessor, dict):
                values = self._checked_numbers(key, self._preprocessor.get(key), [neutral] * 3)
            else:
                values = self._checked_numbers(key, self._step_option(key), list(usual))
            options[key] = values[::-1] if self.takes_bgr else values
        options |= {
            key: self._number(f"test_cfg.{name}", usual) for key, (name, usual) in _THRESHOLDS.items()
        }
        options["nms_kernel"] = (
            "linear" if look_up(self._model, "test_cfg.kernel") == "linear" else "gaussian"
        )
        for key, name, default in (("nms_pre", "nms_pre", 500), ("max_instances", "max_per_img", 100)):
            count = self._number(f"test_cfg.{name}", default)
            options[key] = count if 0 < count < MAX_NMS_PRE else MAX_NMS_PRE  # -1 is "no limit"
        return options

    def _step_option(self, *keys: str) -> Any:
        """The first value that a step of the test pipeline has for one of these keys."""
        return next((step[key] for step in self._steps for key in keys if step.get(key) is not None), None)

    def _number(self, key: str, default: float) -> float:
        value = look_up(self._model, key)
        return default if value is None else self._checked_numbers(key, [value], [default])[0]

    def _numbers(self, key: str, default: list[float]) -> list[float]:
        return self._checked_numbers(key, look_up(self._model, key), default)

    def _checked_numbers(self, key: str, values: Any, default: list[float]) -> list[float]:
        """Only numbers pass from the config into the cfg's text."""
        if values is None:
            return default
        numeric = isinstance(values, list) and all(type(n) in (int, float) and abs(n) < 1e9 for n in values)
        if not numeric or len(values) != len(default):
            raise self._fault(key, values, f"should be like {', '.join(map(str, default))}")
        return values

    def _fault(self, key: str, value: object, problem: str) -> DarknetError:
        return DarknetError(f"{self._path}: its config has {key}={value!r:.60}, which {problem}")
