"""Where the time goes in one whole use of a model, from loading its files to saving the picture."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Size
from ..formats.files import PathLike
from ..importers.purpose import purpose_of
from ..layers.base import Layer
from ..network import Network, load_network, model_of
from ..tasks.classifier import Classifier
from ..tasks.detector import Detector
from ..tasks.segmenter import Segmenter, network_and_input
from ..timing import Span, record

_FORWARD = "forward_network"
# With no number of runs given, there are as many as fit in this time, within these bounds.
_DEFAULT_SECONDS, _MOST_DEFAULT_RUNS = 1.0, 9
_LONG_SECONDS = 5.0  # the plain path has too little to warm up for so long a run to be worth repeating


@dataclass
class Function:
    name: str
    calls: int = 0
    seconds: float = 0.0  # without the functions that it calls
    forward_seconds: float = 0.0  # the part of that inside the forward pass


@dataclass(frozen=True)
class Profile:
    root: Span  # the load, then the median run; what no function accounts for is its own
    layers: Sequence[Layer]
    backend: str
    runs: int
    warmed_up: bool

    @property
    def forward_seconds(self) -> float:
        return sum(span.seconds for span in self._forward_passes())

    def functions(self) -> list[Function]:
        """By falling time, but "other" last. They add up to the root's time."""
        inside = {id(span) for forward in self._forward_passes() for span in forward.walk()}
        by_name: dict[str, Function] = {}
        for span in self.root.walk():
            function = by_name.setdefault(span.name, Function(span.name))
            function.calls += 1
            function.seconds += span.own_seconds
            function.forward_seconds += span.own_seconds * (id(span) in inside)
        other, *named = by_name.values()
        return [*sorted(named, key=lambda function: -function.seconds), other]

    def layer_seconds(self) -> dict[Layer, float]:
        """A layer that the backend fused into another, or had no need of, is absent."""
        seconds: dict[int, float] = {}
        for span in self.root.walk():
            if span.layer is not None:
                seconds[span.layer] = seconds.get(span.layer, 0) + span.seconds
        return {self.layers[index]: seconds[index] for index in sorted(seconds)}

    def _forward_passes(self) -> Iterator[Span]:
        return (span for span in self.root.walk() if span.name == _FORWARD)


class Profiler:
    """Loads a model. Each `run` is then one timed use of it.

    A detector or a segmenter finds, draws and saves; a classifier ranks; any other network runs forward.
    """

    def __init__(
        self, cfg: PathLike, weights: PathLike | None, picture: PathLike, thresh: float | None, **options: Any
    ) -> None:
        with record() as self._load:
            network = load_network(cfg, weights, seed=0, **options)
        for span in self._load.children:
            span.children.clear()  # preparing weights is part of loading, whatever functions it calls
        self.seeded = model_of(network).weights_path is None
        # Random weights would find thousands of objects, and the profile would be all suppression.
        thresh = 1.0 if self.seeded and thresh is None else thresh
        self._network, self._use = _whole_use(network, picture, thresh, options.get("size"))
        self._runs: list[Span] = []
        self._warmed_up = False

    def warm_up(self, runs: int | None = None) -> int:
        """Run once, and say how many timed runs should follow: `runs`, if that is given."""
        self.run()
        seconds = self._runs[-1].seconds
        if runs is None and seconds > _LONG_SECONDS and self._network.backend == "reference":
            return 0
        self._runs.clear()
        self._warmed_up = True
        return runs or int(np.clip(_DEFAULT_SECONDS / seconds, 1, _MOST_DEFAULT_RUNS))

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as folder, record() as spans:
            self._use(Path(folder, "predictions.jpg"))
        self._runs.append(spans)

    def profile(self) -> Profile:
        median = sorted(self._runs, key=lambda run: run.seconds)[(len(self._runs) - 1) // 2]
        load = self._load
        steps = [*_moved(load, -load.start).children, *_moved(median, load.seconds - median.start).children]
        root = Span(load.name, 0.0, load.seconds + median.seconds, children=steps)
        return Profile(root, self._network.layers, self._network.backend, len(self._runs), self._warmed_up)


def _whole_use(
    network: Network, picture: PathLike, thresh: float | None, size: Size | None
) -> tuple[Network, Callable[[Path], object]]:
    """The network that runs, which a segmenter makes to suit the picture; and one use, given its output."""
    purpose = purpose_of(model_of(network))
    numbers = [str(number) for number in range(purpose.classes)] if purpose.has_names else []  # need no file
    if purpose.command == "detect":
        detector = Detector(network, names=numbers, thresh=thresh)
        return network, lambda out: detector(picture).save(out)
    if purpose.command == "segment":
        segmenter = Segmenter(network, names=numbers, thresh=thresh, size=size)
        return network_and_input(segmenter, picture)[0], lambda out: segmenter(picture).save(out)
    if purpose.has_names and network.input_shape[0] in (1, 3, 4):
        classifier = Classifier(network, names=numbers)
        return network, lambda _: classifier(picture)
    noise = np.random.default_rng(0).random((1, *network.input_shape), np.float32)
    return network, lambda _: network.forward(noise)


def _moved(span: Span, seconds: float) -> Span:
    children = [_moved(child, seconds) for child in span.children]
    return dataclasses.replace(span, start=span.start + seconds, children=children)


def trace(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """The Trace Event JSON that Perfetto opens, with a track for each profile. Times are microseconds."""
    events: list[dict[str, Any]] = []
    for number, (name, profile) in enumerate(profiles.items(), 1):
        track = {"pid": number, "tid": number}
        events.append({"name": "process_name", "ph": "M", **track, "args": {"name": name}})
        events += [
            {"name": span.name, "ph": "X", **track, "ts": 1e6 * span.start, "dur": 1e6 * span.seconds}
            | ({} if span.layer is None else {"args": {"layer": span.layer}})
            for step in profile.root.children
            for span in step.walk()
        ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
