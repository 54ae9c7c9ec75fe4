"""Group normalisation. Neither C program has it; SOLOv2's head needs it."""

from collections.abc import Iterator

import numpy as np

from ..formats.cfg import Section
from ..ops import Tensor
from ..ops.activations import activate
from .base import Context, Layer, Site


class GroupNorm(Layer):
    """Gives each run of channels zero mean and unit variance, then scales and shifts each channel."""

    type = "groupnorm"
    shares: "GroupNorm | None"

    def configure(self, section: Section, site: Site) -> None:
        channels, _, _ = self.take_image(site)
        self.groups = section.integer("groups", 32)
        if channels % self.groups:
            raise section.fault("groups", f"groups={self.groups} must divide the {channels} channels")
        self.epsilon = section.number("epsilon", 1e-5)
        if self.epsilon <= 0:
            raise section.fault("epsilon", "epsilon in [groupnorm] must be above 0")
        self.activation = self.read_activation("linear")
        self.shares = self._read_shared(site) if "share_index" in section else None
        if self.shares:
            self.read_parameters = lambda: self.shares.read_parameters()  # type: ignore[union-attr]
        else:
            self.declare("biases", channels)
            self.declare("scales", channels)

    def _read_shared(self, site: Site) -> "GroupNorm":
        owner = self.read_sources("share_index", site)[0]
        if not isinstance(owner, GroupNorm) or owner.input_shape[0] != self.input_shape[0]:
            raise self.section.fault(
                "share_index", f"layer {owner.index} must be a [groupnorm] with the same number of channels"
            )
        return owner.shares or owner

    def forward(self, context: Context, *inputs: Tensor) -> Tensor:
        grouped = inputs[0].reshape(self.groups, -1)
        y = grouped - grouped.mean(axis=1, keepdims=True)
        y /= np.sqrt(np.square(y).mean(axis=1, keepdims=True) + np.float32(self.epsilon))
        y = y.reshape(self.output_shape)
        y *= self.parameters["scales"][:, None, None]
        y += self.parameters["biases"][:, None, None]
        return activate(y, self.activation)

    def rows(self) -> Iterator[str]:
        yield self.labelled_row(f"groupnorm{'S' if self.shares else ' '} /{self.groups:3d}")
