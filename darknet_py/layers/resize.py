"""Bilinear resizing and coordinate channels. Neither C program has them; SOLOv2 needs both."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..graph import Constant, Node, Tracer, concat, op
from ..ops import Tensor, as_image
from ..ops.bilinear import resize_bilinear
from .base import ForwardContext, Layer, Site


class Resize(Layer):
    """Resizes to a `width` and `height`, by a `scale`, or to the size of the layer that `like` names."""

    type = "resize"

    def configure(self, section: Section, site: Site) -> None:
        channels, height, width = self.take_image(site)
        given = [key for key in ("width", "height", "scale", "like") if key in section]
        if given == ["width", "height"]:
            height, width = section.integer("height", 1), section.integer("width", 1)
        elif given == ["like"]:
            _, height, width = as_image(self.read_sources("like", site)[0].output_shape)
        elif given == ["scale"]:
            scale = section.number("scale", 1.0)
            if scale <= 0:
                raise section.fault("scale", "scale in [resize] must be above 0")
            height, width = int(height * scale), int(width * scale)
            if not (height and width):
                raise self.size_fault(f"leaves no pixels at scale={scale:g}")
        else:
            raise section.fault(None, "[resize] needs just one of: width and height, scale, or like")
        self.output_shape = channels, height, width

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return resize_bilinear(inputs[0], *self.output_shape[1:])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        return Node(op.ResizeOp("linear"), self.output_shape, *inputs)

    def rows(self) -> Iterator[str]:
        yield self.labelled_row("resize bilinear")


class Coordinates(Layer):
    """Appends two channels: x, then y. Each runs from -1 at the first pixel to 1 at the last."""

    type = "coordinates"

    def configure(self, section: Section, site: Site) -> None:
        channels, height, width = self.take_image(site)
        self.output_shape = channels + 2, height, width

    def planes(self) -> Tensor:
        """The two new channels, [2, height, width]."""
        _, height, width = self.output_shape
        return np.array(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), np.float32)

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        return np.concatenate([inputs[0], self.planes()])

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        return concat([inputs[0], tracer.fill(Constant.of(self.planes()))])

    def rows(self) -> Iterator[str]:
        yield self.labelled_row("coordinates")
