"""mmdetection's SOLOv2 checkpoints. The tensors give the architecture, and the saved config the rest."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ..dialects import ALEXEYAB
from ..errors import DarknetError
from ..formats.files import PathLike
from ..formats.mmconfig import look_up
from ..formats.pth import read_checkpoint
from ..layers.base import Layer, Parameters
from ..layers.model import Model
from ..layers.storage import check_values
from . import Archive
from .solov2_cfg import ParameterSource, Translation
from .solov2_settings import CheckpointConfig

log = logging.getLogger(__name__)

_ORIGINAL = "from the original SOLO code (WXinlong/SOLO or Epiphqny/SOLOv2, with bbox_head.* keys)"
# Part of a tensor's name, and the kind of model that it shows. The first that matches counts.
_OTHER_FAMILIES = {
    "bbox_head.kernel_convs.": _ORIGINAL,
    "bbox_head.solo_": _ORIGINAL,
    "ins_head.": "AdelaiDet's SOLOv2",
    "mask_head.conv_mask_list": "SOLO version 1",
    "roi_head": "a two-stage detector, such as Mask R-CNN",
    "bbox_head.": "another detector, or the original SOLO (bbox_head.* keys)",
    ".conv_offset.": "a model with deformable convolutions",
    "backbone.stem.": "a model whose backbone is not a plain ResNet, such as ResNetV1d",
}
_SUPPORTED = "only mmdetection's SOLOv2 can be read, on a ResNet or ResNeXt without deformable convolutions"


def open_archive(path: PathLike) -> Archive:
    checkpoint = read_checkpoint(path)
    _check_family(path, checkpoint.tensors.keys())
    translation = Translation(path, checkpoint.tensors, CheckpointConfig(path, checkpoint.meta))
    if unused := sorted(name for name in translation.unused if not name.endswith("num_batches_tracked")):
        raise DarknetError(
            f"{path} has a part that SOLOv2 lacks, with the tensor {unused[0]!r}; {_SUPPORTED}"
        )
    return Archive(
        reader=partial(_reader, path, translation.sources),
        cfg_text=translation.cfg_text,
        names=_class_names(path, checkpoint.meta, translation.classes),
        dialect=ALEXEYAB.name,  # whose program has share_index
    )


def _check_family(path: PathLike, names: Iterable[str]) -> None:
    for part, family in _OTHER_FAMILIES.items():
        if any(part in name for name in names):
            raise DarknetError(f"{path} is {family}; {_SUPPORTED}")
    if "mask_head.conv_kernel.weight" not in names:
        raise DarknetError(f"{path} has no SOLOv2 head (mask_head.conv_kernel); {_SUPPORTED}")
    if "backbone.layer1.0.conv1.weight" not in names:
        raise DarknetError(f"{path} has a backbone other than a ResNet; {_SUPPORTED}")


def _class_names(path: PathLike, meta: dict[str, Any], classes: int) -> list[str] | None:
    for key in ("dataset_meta.classes", "dataset_meta.CLASSES", "CLASSES"):
        names = look_up(meta, key)
        names = [names] if isinstance(names, str) else names  # ("cat") for ("cat",) is a common slip
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            if len(names) == classes:
                return list(names)
            log.warning(
                "%s names %d classes but has %d, so its names are not used", path, len(names), classes
            )
    return None


def _reader(path: PathLike, sources: list[ParameterSource], model: Model) -> Callable[[Layer], Parameters]:
    """The cfg need not be the translation's own, but its parameters must come in the same order."""
    layers = [layer for layer in model.layers if layer.specs]
    if len(layers) != len(sources):
        raise DarknetError(f"{path} has parameters for {len(sources)} layers, but the cfg has {len(layers)}")
    by_index = {layer.index: source for layer, source in zip(layers, sources, strict=True)}
    for layer, source in zip(layers, sources, strict=True):
        if {spec.name: spec.shape for spec in layer.specs} != source.shapes:
            raise DarknetError(
                f"{path}: {source.module} does not fit layer {layer.index} [{layer.type}]; "
                "the file is damaged, or belongs with another cfg"
            )

    def read(layer: Layer) -> Parameters:
        with np.errstate(all="ignore"):
            parameters = by_index[layer.index].read()
        check_values(layer, parameters, str(path))
        return parameters

    return read
