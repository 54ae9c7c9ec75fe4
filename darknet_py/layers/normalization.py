"""Batch norm, as a layer and as a part of others, and the other normalising layers."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..ops import Tensor
from ..timing import span
from .base import MAX_WINDOW, Context, Layer, Parameters, Site, as_image

BATCH_NORM_ARRAYS = ("scales", "rolling_mean", "rolling_variance")


class Normalized(Layer):
    """A layer that ends by scaling and shifting each channel: batch norm, or just a bias."""

    batch_normalize: bool

    def declare_batch_norm(self, channels: int, stored: int | None = None) -> None:
        if self.batch_normalize:
            for name in BATCH_NORM_ARRAYS:
                self.declare(name, channels, stored=0 if self.section.flag("dontloadscales") else stored)

    def affine(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """Batch norm and bias together, as each channel's (scale, shift)."""
        biases = parameters.get("biases", np.float32(0))
        if not self.batch_normalize:
            return np.ones_like(parameters["biases"]), parameters["biases"]
        variance = parameters["rolling_variance"].astype(np.float64)
        deviation = np.sqrt(variance + self.dialect.variance_epsilon) + self.dialect.deviation_epsilon
        scale = parameters["scales"] / deviation
        with np.errstate(over="ignore"):
            return scale.astype(np.float32), (biases - parameters["rolling_mean"] * scale).astype(np.float32)

    def normalize(self, x: Tensor) -> Tensor:
        """Apply `affine` in place."""
        with span("forward_batchnorm_layer" if self.batch_normalize else "add_bias"):
            scale, shift = self.affine(self.parameters)
            channels_last = x.T
            if self.batch_normalize:
                channels_last *= scale
            channels_last += shift
            return x


class BatchNorm(Normalized):
    type = "batchnorm"
    batch_normalize = True

    def configure(self, section: Section, site: Site) -> None:
        if self.dialect.batchnorm_has_biases:
            self.declare("biases", self.input_shape[0])
        for name in BATCH_NORM_ARRAYS:  # whatever dontloadscales says
            self.declare(name, self.input_shape[0])

    def forward(self, context: Context, *inputs: Tensor) -> Tensor:
        return self.normalize(inputs[0].copy())

    def rows(self) -> Iterator[str]:
        channels, height, width = as_image(self.input_shape)
        yield f"Batch Normalization Layer: {width} x {height} x {channels} image"


class LocalResponseNorm(Layer):
    type = "normalization"
    aliases = ("lrn",)

    def configure(self, section: Section, site: Site) -> None:
        self.take_image(site)
        self.size = section.integer("size", 5, high=MAX_WINDOW)
        self.alpha = section.number("alpha", 1e-4)
        self.beta = section.number("beta", 0.75)
        self.kappa = section.number("kappa", 1.0)

    def forward(self, context: Context, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        squares = np.pad(x * x, (((self.size - 1) // 2, self.size // 2), (0, 0), (0, 0)))
        # Darknet's running sum never adds channel size/2, though it later takes it away.
        total = -squares[self.size - 1]
        for first in range(self.size):
            total = total + squares[first : first + len(x)]
        return x * (self.kappa + self.alpha * total) ** -self.beta

    @property
    def scratch_values(self) -> int:
        channels, height, width = self.input_shape
        return (channels + self.size - 1) * height * width

    def rows(self) -> Iterator[str]:
        channels, height, width = self.input_shape
        yield f"Local Response Normalization Layer: {width} x {height} x {channels} image, {self.size} size"


class L2Norm(Layer):
    type = "l2norm"

    def forward(self, context: Context, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return x / np.sqrt((x * x).sum(axis=0))

    def rows(self) -> Iterator[str]:
        yield f"{'l2norm':47}{self.inputs:4d}"
