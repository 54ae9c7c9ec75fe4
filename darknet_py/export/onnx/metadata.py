"""What a program needs to know, besides the graph, to use an exported model."""

import json
from collections.abc import Sequence
from typing import Any

from ...importers.purpose import purpose_of
from ...layers.model import Model
from ...vision.resize import LETTERBOX_GREY


def metadata(model: Model, names: Sequence[str]) -> dict[str, str]:
    described: dict[str, Any] = {"names": list(names)} if names else {}
    if len(model.input_shape) == 3:
        described["preprocessing"] = _preprocessing(model)
    if model.heads:
        exponent = model.heads[-1].nms_exponent
        described["postprocessing"] = {"thresh": model.dialect.thresh, "diou_exponent": exponent}
    as_text = {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}
    return {"dialect": model.dialect.name, **as_text}


def _preprocessing(model: Model) -> dict[str, Any]:
    """How a picture becomes the input, which is (pixel - mean) / std."""
    purpose, (channels, height, width) = purpose_of(model), model.input_shape
    steps: dict[str, Any] = {"width": width, "height": height, "layout": "NCHW"}
    steps["color"] = {1: "gray", 3: "RGB"}.get(channels)
    if head := purpose.solo:
        steps |= {"mean": head.mean, "std": head.std, "align_corners": False}
        return steps | ({"fit": "top_left", "fill": 0.0} if head.keep_ratio else {"fit": "stretch"})
    steps |= {"mean": [0] * channels, "std": [255] * channels, "align_corners": True, "fit": purpose.fit}
    return steps | ({"fill": float(LETTERBOX_GREY)} if purpose.fit == "letterbox" else {})
