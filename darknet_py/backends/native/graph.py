"""Who reads each tensor, and which tensors can be computed straight into the route that joins them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...layers.base import INPUT, Layer
from ...layers.heads import Head
from ...layers.model import Model
from ...layers.pointwise import Identity
from ...layers.routing import Route


class Place(NamedTuple):
    route: int
    channel: int


class Graph:
    """A tensor is named by the layer that computes it. Layers that merely pass one on are left out."""

    def __init__(self, model: Model, outputs: Sequence[int]) -> None:
        self._model = model
        self._origins = {INPUT: INPUT}
        self.passers: list[Layer] = []
        self.layers: list[Layer] = []
        self.readers: dict[int, list[Layer]] = defaultdict(list)
        self.places: dict[int, Place] = {}
        for layer in model.needed_for(outputs):
            if self._passes_on(layer):
                self._origins[layer.index] = self.origin(layer.sources[0])
                self.passers.append(layer)
                continue
            self._origins[layer.index] = layer.index
            self.layers.append(layer)
            for source in layer.sources:
                self.readers[self.origin(source)].append(layer)
            if isinstance(layer, Route) and layer.groups == 1 and not layer.is_ragged:
                self._place_sources(layer)
        # What Python may read after a pass: the outputs, and the heads' inputs, from which boxes are decoded.
        self.kept = {self.origin(index) for index in outputs}
        heads = [layer for layer in self.layers if isinstance(layer, Head) and layer.index in self.kept]
        self.kept |= {self.origin(head.sources[0]) for head in heads}

    def origin(self, index: int) -> int:
        return self._origins[index]

    def only_reader(self, index: int) -> Layer | None:
        """The one layer that needs a tensor, if nothing else does."""
        readers = self.readers[index]
        return readers[0] if len(readers) == 1 and index not in self.kept else None

    def may_overwrite(self, index: int, layer: Layer) -> bool:
        """Whether `layer` is the last to need a tensor that shares its buffer with no other."""
        tensor, readers = self.origin(index), self.readers[self.origin(index)]
        sharers = [*readers, self._model.layers[tensor]] if tensor != INPUT else readers
        alone = not any(isinstance(sharer, Route) for sharer in sharers)
        return alone and readers[-1] is layer and tensor not in self.kept and layer.index not in self.places

    def _passes_on(self, layer: Layer) -> bool:
        if isinstance(layer, Route):
            return len(layer.sources) == 1 and layer.groups == 1
        return isinstance(layer, Identity)

    def _place_sources(self, route: Route) -> None:
        """A tensor can lie in only one route, and a slice of another tensor in none; those are copied."""
        channel = 0
        for source, shape in zip(map(self.origin, route.sources), route.source_shapes, strict=True):
            if source == INPUT or not is_slice(self._model.layers[source]):
                self.places.setdefault(source, Place(route.index, channel))
            channel += shape[0]


def is_slice(layer: Layer) -> bool:
    return isinstance(layer, Route) and len(layer.sources) == 1 and layer.groups > 1
