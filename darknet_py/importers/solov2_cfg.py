"""SOLOv2 in the cfg language: a ResNet, a feature pyramid, the mask features, and two towers on five grids.

Batch norm is folded into the convolutions, so that the network is the same in either dialect.
"""

from collections.abc import Callable, Iterator
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from ..formats.files import PathLike
from ..layers.base import INPUT, Parameters
from ..ops import Shape
from .solov2_settings import CheckpointConfig

_STAGES = 4
_LIGHT_TOWER = 2  # how many convolutions each tower has in the "light" models
_FEATURES = "mask_head.mask_feature_head"


class ParameterSource(NamedTuple):
    """How a layer's parameters are made from the checkpoint's tensors."""

    module: str
    shapes: dict[str, Shape]
    read: Callable[[], Parameters]


class Translation:
    """A checkpoint written as a cfg. The methods add layers after the layer `x`, and return the last one."""

    def __init__(self, path: PathLike, tensors: dict[str, NDArray[Any]], settings: CheckpointConfig) -> None:
        self.sources: list[ParameterSource] = []  # one for each layer that has parameters of its own
        self.unused = set(tensors)
        self._path = path
        self._tensors = tensors
        self._settings = settings
        self._lines: list[str] = []
        self._channels: list[int] = []  # of each layer so far
        self._owners: dict[str, int] = {}  # the first layer to use each module

        light = len(list(self._numbered("mask_head.cls_convs.{}", ".conv.weight"))) <= _LIGHT_TOWER
        box = settings.box(light)
        width, height = (side + -side % settings.pad_to for side in box)
        self._lines += ["[net]", f"width={width}", f"height={height}", "channels=3"]
        pyramid = self._pyramid(self._backbone())
        features = self._mask_features(pyramid)
        categories, kernels = self._grids(pyramid)
        self.classes = self._channels[categories[0]]
        self._lines += ["", "# Masks"]
        options = settings.head_options()
        if box != [width, height]:
            options = {"box": box, **options}
        self._add("solo", 0, features=features, categories=categories, kernels=kernels, **options)
        self.cfg_text = "\n".join(self._lines) + "\n"

    def _backbone(self) -> list[int]:
        self._lines += ["", "# Backbone"]
        x = self._convolution(INPUT, "backbone.conv1", self._norm("backbone.", 1), "relu", stride=2)
        x = self._after(x, "maxpool", size=3, stride=2, padding=2)
        stages = []
        for stage in range(1, _STAGES + 1):
            for at, block in enumerate(self._numbered(f"backbone.layer{stage}.{{}}", ".conv1.weight")):
                x = self._residual(x, block, stride=2 if stage > 1 and at == 0 else 1)
            stages.append(x)
        return stages

    def _residual(self, x: int, block: str, stride: int) -> int:
        depth = 3 if f"{block}.conv3.weight" in self._tensors else 2
        strided = 2 if depth == 3 and not self._settings.strides_first else 1
        skip = x
        if f"{block}.downsample.0.weight" in self._tensors:
            skip = self._convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", "linear", stride)
        for n in range(1, depth + 1):
            activation = "relu" if n < depth else "linear"
            step = stride if n == strided else 1
            x = self._convolution(x, f"{block}.conv{n}", self._norm(f"{block}.", n), activation, step)
        return self._sum(x, skip, "relu")

    def _pyramid(self, stages: list[int]) -> list[int]:
        self._lines += ["", "# Feature pyramid, from P5 down to P2, then P6"]
        levels: list[int] = []
        merged = None
        for level in reversed(range(_STAGES)):
            above = None if merged is None else self._after(merged, "upsample", stride=2)
            merged = self._module(stages[level], f"neck.lateral_convs.{level}", "linear")
            merged = merged if above is None else self._sum(merged, above)
            levels.insert(0, self._module(merged, f"neck.fpn_convs.{level}", "linear"))
        return [*levels, self._after(levels[-1], "maxpool", size=1, stride=2)]

    def _mask_features(self, pyramid: list[int]) -> int:
        self._lines += ["", "# Mask features: each level is brought to P2's size, and added"]
        branches = list(self._numbered(f"{_FEATURES}.convs_all_levels.{{}}", ".conv0.conv.weight"))
        total = self._module(pyramid[0], f"{_FEATURES}.convs_all_levels.0.conv0", "relu")
        for level, (x, branch) in enumerate(zip(pyramid[1:], branches[1:], strict=False), 1):
            if branch == branches[-1]:
                x = self._after(x, "coordinates", extra_channels=2)
            for n in range(level):
                x = self._after(self._module(x, f"{branch}.conv{n}", "relu"), "resize", scale=2)
            total = self._sum(x, total)
        return self._module(total, f"{_FEATURES}.conv_pred", "relu")

    def _grids(self, pyramid: list[int]) -> tuple[list[int], list[int]]:
        categories, kernels = [], []
        for level, (x, side) in enumerate(zip(pyramid, self._settings.grids, strict=True)):
            self._lines += ["", f"# The {side}x{side} grid, from P{level + 2}: categories, then kernels"]
            if x == pyramid[0]:
                x = self._after(x, "resize", scale=0.5)
            elif x == pyramid[-1]:
                x = self._after(x, "resize", like=pyramid[-2])
            categories.append(self._tower(x, side, "cls"))
            kernels.append(self._tower(self._after(x, "coordinates", extra_channels=2), side, "kernel"))
        return categories, kernels

    def _tower(self, x: int, side: float, name: str) -> int:
        x = self._after(x, "resize", width=side, height=side)
        for module in self._numbered(f"mask_head.{name}_convs.{{}}", ".conv.weight"):
            x = self._module(x, module, "relu")
        return self._convolution(x, f"mask_head.conv_{name}", None, "linear")

    def _module(self, x: int, module: str, activation: str) -> int:
        """Add one of mmcv's ConvModules: a convolution, a normalisation and an activation."""
        return self._convolution(x, f"{module}.conv", self._norm(f"{module}.", ""), activation)

    def _convolution(self, x: int, module: str, norm: str | None, activation: str, stride: int = 1) -> int:
        """Add a convolution, with the batch norm or group norm that follows it, if any."""
        weights = self._tensor(f"{module}.weight")
        channels = 3 if x == INPUT else self._channels[x]
        if weights.ndim != 4 or not weights.size or channels % weights.shape[1]:
            raise self._shape_error(f"{module}.weight")
        filters, depth, size, _ = weights.shape
        batch_norm = norm if f"{norm}.running_var" in self._tensors else None
        options: dict[str, object] = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        if depth < channels:
            options["groups"] = channels // depth
        options["activation"] = activation if norm == batch_norm else "linear"
        self._select(x)
        if x == INPUT and self._settings.takes_bgr:
            weights = weights[:, ::-1]
        options |= self._parameters(self._convolution_source(module, weights, batch_norm))
        x = self._add("convolutional", filters, module, **options)
        return self._group_norm(x, norm, activation) if norm and not batch_norm else x

    def _convolution_source(
        self, module: str, weights: NDArray[Any], batch_norm: str | None
    ) -> ParameterSource:
        filters = len(weights)
        has_bias = f"{module}.bias" in self._tensors
        biases = self._vector(f"{module}.bias", filters) if has_bias else np.zeros(filters)
        names = ("weight", "bias", "running_mean", "running_var") if batch_norm else ()
        statistics = [self._vector(f"{batch_norm}.{name}", filters) for name in names]
        epsilon = self._settings.epsilon(_part_of(module))

        def read() -> Parameters:
            if not statistics:
                return {"biases": biases.astype(np.float32), "weights": weights.astype(np.float32, "C")}
            gamma, beta, mean, variance = statistics
            scale = gamma / np.sqrt(variance + epsilon)
            return {
                "biases": ((biases - mean) * scale + beta).astype(np.float32),
                "weights": np.multiply(weights, scale[:, None, None, None], dtype=np.float32, order="C"),
            }

        return ParameterSource(module, {"biases": (filters,), "weights": weights.shape}, read)

    def _group_norm(self, x: int, module: str, activation: str) -> int:
        channels = self._channels[x]
        part = _part_of(module)
        biases, scales = (self._vector(f"{module}.{name}", channels) for name in ("bias", "weight"))
        source = ParameterSource(
            module,
            {"biases": (channels,), "scales": (channels,)},
            lambda: {"biases": biases.astype(np.float32), "scales": scales.astype(np.float32)},
        )
        groups = self._settings.groups(part)
        if not groups or channels % groups:
            raise DarknetError(
                f"{self._path}: {groups} groups do not divide the {channels} channels of {module}; "
                "use a checkpoint that still has its config, as training saves it"
            )
        options = {"groups": groups, "epsilon": self._settings.epsilon(part), "activation": activation}
        return self._add("groupnorm", channels, module, **options, **self._parameters(source))

    def _parameters(self, source: ParameterSource) -> dict[str, int]:
        """Give the next layer a module's parameters. If a layer has them already, return `share_index`."""
        if source.module in self._owners:
            return {"share_index": self._owners[source.module]}
        self._owners[source.module] = len(self._channels)
        self.sources.append(source)
        return {}

    def _sum(self, x: int, other: int, activation: str = "linear") -> int:
        if self._channels[x] != self._channels[other]:  # [shortcut] would add those that overlap
            raise self._shape_error(f"{self.sources[-1].module}.weight")
        options: dict[str, Any] = {"from": other, "activation": activation}
        return self._after(x, "shortcut", **options)

    def _after(self, x: int, section: str, extra_channels: int = 0, **options: object) -> int:
        self._select(x)
        return self._add(section, self._channels[x] + extra_channels, "", **options)

    def _select(self, x: int) -> None:
        """Make `x` what the next layer reads."""
        if x != len(self._channels) - 1:
            self._add("route", self._channels[x], layers=x)

    def _add(self, section: str, channels: int, module: str = "", /, **options: object) -> int:
        self._lines += ["", f"# {len(self._channels)} {module}".rstrip(), f"[{section}]"]
        for key, value in options.items():
            self._lines.append(f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}")
        self._channels.append(channels)
        return len(self._channels) - 1

    def _numbered(self, pattern: str, tensor: str) -> Iterator[str]:
        """The modules numbered from 0, for as long as they have the tensor."""
        return takewhile(lambda module: module + tensor in self._tensors, map(pattern.format, count()))

    def _norm(self, prefix: str, suffix: object) -> str | None:
        modules = (f"{prefix}{kind}{suffix}" for kind in ("bn", "gn"))
        return next((module for module in modules if f"{module}.weight" in self._tensors), None)

    def _tensor(self, name: str) -> NDArray[Any]:
        if name not in self._tensors:
            raise DarknetError(f"{self._path} has no tensor {name}, which SOLOv2 needs; save the whole model")
        self.unused.discard(name)
        return self._tensors[name]

    def _vector(self, name: str, length: int) -> NDArray[np.float64]:
        tensor = self._tensor(name)
        if tensor.shape != (length,):
            raise self._shape_error(name)
        return tensor.astype(np.float64)

    def _shape_error(self, name: str) -> DarknetError:
        shape = list(self._tensors[name].shape)
        return DarknetError(
            f"{self._path}: {name} has the shape {shape}, which does not fit the other tensors"
        )


def _part_of(module: str) -> str:
    """The part of the config that has a module's `norm_cfg`."""
    return _FEATURES if module.startswith(_FEATURES) else module.partition(".")[0]
