"""Group normalisation. Neither C program has it; SOLOv2's head needs it."""

from collections.abc import Iterator

from ..formats.cfg import Section
from ..graph import Node, Tracer, op
from ..ops import Tensor
from ..ops.activations import activate
from ..ops.normalization import standardize_groups
from .base import ForwardContext, Layer, Site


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
        if not self.shares:
            self.declare("biases", channels)
            self.declare("scales", channels)

    def _read_shared(self, site: Site) -> "GroupNorm":
        owner = self.read_sources("share_index", site)[0]
        if not isinstance(owner, GroupNorm) or owner.input_shape[0] != self.input_shape[0]:
            raise self.section.fault(
                "share_index", f"layer {owner.index} must be a [groupnorm] with the same number of channels"
            )
        return owner.shares or owner

    def forward(self, context: ForwardContext, *inputs: Tensor) -> Tensor:
        y = standardize_groups(inputs[0], self.groups, self.epsilon)
        y *= self.parameters["scales"][:, None, None]
        y += self.parameters["biases"][:, None, None]
        return activate(y, self.activation)

    def graph(self, tracer: Tracer, *inputs: Node) -> Node:
        norm = op.GroupNormOp(self.constants["scales"], self.constants["biases"], self.groups, self.epsilon)
        return Node(norm, self.output_shape, *inputs).activate(self.activation)

    def rows(self) -> Iterator[str]:
        yield self.labelled_row(f"groupnorm{'S' if self.shares else ' '} /{self.groups:3d}")
