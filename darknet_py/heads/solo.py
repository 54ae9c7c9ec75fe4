"""The head of SOLOv2. `tasks/solo.py` makes masks from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..ops import Tensor


@dataclass(frozen=True, kw_only=True)
class SoloLevel:
    """A grid, in which each cell has a logit for each class and the kernel of a 1x1 convolution."""

    categories: int  # the layer that gives the logits, [classes, rows, columns]
    kernels: int  # the layer that gives the kernels, [channels of the features, rows, columns]
    rows: int
    columns: int
    min_area: int  # a mask must be larger than this, in pixels of the features


@dataclass(frozen=True, kw_only=True)
class SoloHead:
    """A cell's kernel, applied to the mask features, gives the logits of that cell's mask."""

    index: int  # the head's layer
    features: int  # the layer that gives the mask features
    features_shape: tuple[int, ...]
    levels: tuple[SoloLevel, ...]
    classes: int

    score_thresh: float  # a cell's class score must be above this
    mask_thresh: float  # a pixel's probability must be above this to be inside the mask
    nms_pre: int  # the most masks that go into the suppression
    nms_kernel: str  # of Matrix NMS: "gaussian" or "linear"
    sigma: float  # of the Gaussian kernel
    filter_thresh: float  # the least score that a mask may have after the suppression
    max_instances: int

    @property
    def sources(self) -> tuple[int, ...]:
        """The layers that feed the head: the features, each level's categories, then each level's kernels."""
        categories = [level.categories for level in self.levels]
        kernels = [level.kernels for level in self.levels]
        return (self.features, *categories, *kernels)

    def split_outputs(self, outputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Sort the outputs of the `sources`, for one picture, into (features, categories, kernels)."""
        features, *grids = outputs
        levels = (*self.levels, *self.levels)
        shaped = [x.reshape(-1, level.rows, level.columns) for x, level in zip(grids, levels, strict=True)]
        count = len(self.levels)
        return features.reshape(self.features_shape), shaped[:count], shaped[count:]
