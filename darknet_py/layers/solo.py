"""SOLOv2's head: it names the layers that masks are made from, and holds the model's settings."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..formats.cfg import Section
from ..graph import Node, Tracer, concat
from ..heads.solo import SoloHead, SoloLevel
from ..ops import Tensor, as_image
from ..task import Fitting
from .base import ForwardContext, Layer, Site, in_words
from .routing import MultiInputLayer

# These are in RGB order, on the scale of 0 to 255.
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
MAX_NMS_PRE = 4096  # Matrix NMS holds the square of this many values


class Solo(MultiInputLayer):
    """`heads/solo.py` describes the sources. The output is all of them in order, flattened."""

    type = "solo"
    mask_head: SoloHead

    def configure(self, section: Section, site: Site) -> None:
        features = self.read_sources("features", site)
        categories = self.read_sources("categories", site)
        kernels = self.read_sources("kernels", site)
        min_areas = section.integers("min_areas") or [0] * len(categories)
        if len(features) != 1 or not len(categories) == len(kernels) == len(min_areas):
            raise section.fault(
                None, "[solo] needs one layer of features, and as many categories as kernels and min_areas"
            )
        self.set_sources([*features, *categories, *kernels])
        self.output_shape = (sum(map(math.prod, self.source_shapes)),)
        self.classes = self.source_shapes[1][0]
        levels = tuple(map(self._make_level, categories, kernels, min_areas))
        self.fitting = _read_fitting(section, site)
        self.mask_head = SoloHead(
            index=self.index,
            features=features[0].index,
            features_shape=self.source_shapes[0],
            levels=levels,
            classes=self.classes,
            score_thresh=_read_fraction(section, "score_thresh", 0.1),
            mask_thresh=_read_fraction(section, "mask_thresh", 0.5),
            filter_thresh=_read_fraction(section, "filter_thresh", 0.05),
            nms_pre=section.integer("nms_pre", 500, high=MAX_NMS_PRE),
            nms_kernel=section.choice("nms_kernel", "gaussian", ("gaussian", "linear")),
            sigma=section.number("sigma", 2.0),
            max_instances=section.integer("max_instances", 100),
        )
        if self.mask_head.sigma < 0:
            raise section.fault("sigma", "sigma in [solo] cannot be negative")

    def _make_level(self, categories: Layer, kernels: Layer, min_area: int) -> SoloLevel:
        _, rows, columns = as_image(categories.output_shape)
        feature_channels = self.source_shapes[0][0]
        self._require_shape("categories", categories, (self.classes, rows, columns))
        self._require_shape("kernels", kernels, (feature_channels, rows, columns))
        return SoloLevel(
            categories=categories.index, kernels=kernels.index, rows=rows, columns=columns, min_area=min_area
        )

    def _require_shape(self, key: str, layer: Layer, shape: tuple[int, ...]) -> None:
        if as_image(layer.output_shape) != shape:
            found = in_words(layer.output_shape)
            raise self.section.fault(key, f"layer {layer.index} in {key} is {found}, not {in_words(shape)}")

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return np.concatenate([x.ravel() for x in inputs])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        return concat([x.reshape(-1) for x in inputs])

    def rows(self) -> Iterator[str]:
        cells = sum(level.rows * level.columns for level in self.mask_head.levels)
        yield f"solo  {self.classes} classes, {cells} cells, features {in_words(self.source_shapes[0])}"


def _read_fitting(section: Section, site: Site) -> Fitting:
    if site.network_input[0] != 3 or len(site.network_input) != 3:
        raise section.fault(None, "[solo] needs a network that takes colour pictures: channels=3")
    box = section.integers("box")
    if box and (len(box) != 2 or min(box) < 1):
        raise section.fault("box", "box must be a width and a height, such as box=1333,800")
    fitting = Fitting(
        method="top_left" if section.integer("keep_ratio", 1, low=0) else "stretch",
        pad_to=section.integer("pad_to", 32, high=1024),
        mean=tuple(section.numbers("mean") or IMAGENET_MEAN),
        std=tuple(section.numbers("std") or IMAGENET_STD),
        align_corners=False,
    )
    if len(fitting.mean) != 3 or len(fitting.std) != 3 or min(fitting.std) <= 0:
        raise section.fault(None, "mean and std in [solo] need three numbers each, and std above 0")
    # `box` is the network's size before padding, so it does not apply if that size has been changed.
    _, height, width = site.network_input
    if box and fitting.padded_size((box[0], box[1])) == (width, height):
        return replace(fitting, box=(box[0], box[1]))
    return fitting


def _read_fraction(section: Section, key: str, default: float) -> float:
    value = section.number(key, default)
    if not 0 <= value <= 1:
        raise section.fault(key, f"{key} in [solo] must be from 0 to 1")
    return value
