"""What the layers that are detection heads have in common."""

import numpy as np

from ..heads.base import Anchors, BoxHead
from ..ops import Tensor
from .base import Layer, Site

MAX_ANCHORS = 1 << 12


class Head(Layer):
    """A layer whose output holds boxes. Its `record` says how to decode them."""

    needs_float32 = True
    classes: int
    record: BoxHead
    nms_exponent: float | None = None  # of Distance-IoU; None means plain IoU

    def read_anchors(self, count: int) -> Tensor:
        """Read the widths and heights of at least `count` anchors, as [anchors, 2]."""
        values = self.section.numbers("anchors")
        if 0 < len(values) < 2 * count:
            self.section.warn(
                "anchors", f"{2 * count} numbers are needed, not {len(values)}; the rest are 0.5"
            )
        values += [0.5] * max(2 * count - len(values), len(values) % 2)
        return np.array(values, np.float32).reshape(-1, 2)

    def require_channels(self, site: Site, anchors: int, entries: int) -> None:
        channels, _, _ = self.take_image(site)
        if channels == anchors * entries:
            return
        section = site.earlier[-1].section if site.earlier else self.section
        raise section.fault(
            "filters",
            f"[{self.type}] on line {self.section.line} gets {channels} channels, but classes={self.classes} "
            f"needs {anchors} anchors x {entries} values; "
            f"set filters={anchors * entries} in the layer before it",
        )


def anchor_pairs(anchors: Tensor) -> Anchors:
    return tuple((width, height) for width, height in anchors.tolist())
