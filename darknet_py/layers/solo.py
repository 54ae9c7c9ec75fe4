"""SOLOv2's head: it names the layers that masks are made from, and holds the model's settings."""

import math
from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..graph import Node, Tracer, concat
from ..heads.solo import SoloHead, SoloLevel
from ..ops import Tensor, as_image
from ..task import Fitting
from .base import ForwardContext, Layer, Site, in_words
from .routing import Joining

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # RGB, of 0 to 255
MAX_NMS_PRE = 4096  # Matrix NMS holds the square of this


class Solo(Joining):
    """Each level is a grid, in which each cell has a logit for each class and the kernel of a 1x1
    convolution. That kernel, applied to the mask features, gives the logits of the cell's mask.

    The sources are the features, each level's categories, then each level's kernels. The output is
    all of those in that order, flattened.
    """

    type = "solo"

    def configure(self, section: Section, site: Site) -> None:
        features, categories, kernels = (
            self.read_sources(key, site) for key in ("features", "categories", "kernels")
        )
        self.min_areas = section.integers("min_areas") or [0] * len(categories)  # in the features' pixels
        if len(features) != 1 or not len(categories) == len(kernels) == len(self.min_areas):
            raise section.fault(
                None, "[solo] needs one layer of features, and as many categories as kernels and min_areas"
            )
        self.set_sources([*features, *categories, *kernels])
        self.output_shape = (sum(map(math.prod, self.source_shapes)),)
        self.classes = self.source_shapes[1][0]
        for category, kernel in zip(categories, kernels, strict=True):
            grid = as_image(category.output_shape)[1:]
            self._expect("categories", category, (self.classes, *grid))
            self._expect("kernels", kernel, (self.source_shapes[0][0], *grid))
        self._read_fitting(section, site)
        self._read_thresholds(section)
        _, height, width = site.network_input
        box_fits = self.box and tuple(side + -side % self.pad_to for side in self.box) == (width, height)
        self.fitting = Fitting(
            method="top_left" if self.keep_ratio else "stretch",
            mean=tuple(self.mean),
            std=tuple(self.std),
            align_corners=False,
            pad_to=self.pad_to,
            box=self.box if box_fits else None,
        )
        levels = []
        for category, kernel, min_area in zip(categories, kernels, self.min_areas, strict=True):
            _, rows, columns = as_image(category.output_shape)
            levels.append(
                SoloLevel(
                    categories=category.index,
                    kernels=kernel.index,
                    rows=rows,
                    columns=columns,
                    min_area=min_area,
                )
            )
        self.mask_head = SoloHead(
            index=self.index,
            features=features[0].index,
            features_shape=self.source_shapes[0],
            levels=tuple(levels),
            classes=self.classes,
            score_thresh=self.score_thresh,
            mask_thresh=self.mask_thresh,
            filter_thresh=self.filter_thresh,
            nms_pre=self.nms_pre,
            nms_kernel=self.nms_kernel,
            sigma=self.sigma,
            max_instances=self.max_instances,
        )

    def _expect(self, key: str, layer: Layer, shape: tuple[int, ...]) -> None:
        if as_image(layer.output_shape) != shape:
            found = in_words(layer.output_shape)
            raise self.section.fault(key, f"layer {layer.index} in {key} is {found}, not {in_words(shape)}")

    def _read_fitting(self, section: Section, site: Site) -> None:
        if site.network_input[0] != 3 or len(site.network_input) != 3:
            raise section.fault(None, "[solo] needs a network that takes colour pictures: channels=3")
        box = section.integers("box")
        if box and (len(box) != 2 or min(box) < 1):
            raise section.fault("box", "box must be a width and a height, such as box=1333,800")
        self.box = (box[0], box[1]) if box else None  # [net]'s width and height, before padding
        self.keep_ratio = section.integer("keep_ratio", 1, low=0) != 0
        self.pad_to = section.integer("pad_to", 32, high=1024)
        self.mean = section.numbers("mean") or list(IMAGENET_MEAN)
        self.std = section.numbers("std") or list(IMAGENET_STD)
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise section.fault(None, "mean and std in [solo] need three numbers each, and std above 0")

    def _read_thresholds(self, section: Section) -> None:
        self.score_thresh = self._fraction("score_thresh", 0.1)
        self.mask_thresh = self._fraction("mask_thresh", 0.5)
        self.filter_thresh = self._fraction("filter_thresh", 0.05)
        self.nms_pre = section.integer("nms_pre", 500, high=MAX_NMS_PRE)
        self.nms_kernel = section.choice("nms_kernel", "gaussian", ("gaussian", "linear"))
        self.sigma = section.number("sigma", 2.0)
        if self.sigma < 0:
            raise section.fault("sigma", "sigma in [solo] cannot be negative")
        self.max_instances = section.integer("max_instances", 100)

    def _fraction(self, key: str, default: float) -> float:
        if not 0 <= (value := self.section.number(key, default)) <= 1:
            raise self.section.fault(key, f"{key} in [solo] must be from 0 to 1")
        return value

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return np.concatenate([x.ravel() for x in inputs])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        return concat([x.reshape(-1) for x in inputs])

    def rows(self) -> Iterator[str]:
        grids = self.source_shapes[1 : 1 + len(self.min_areas)]
        cells = sum(height * width for _, height, width in grids)
        yield f"solo  {self.classes} classes, {cells} cells, features {in_words(self.source_shapes[0])}"
