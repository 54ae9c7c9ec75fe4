"""Where the time goes in one whole use of a model, from loading its files to saving the picture."""

import dataclasses
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Size
from ..formats.files import PathLike, protecting_inputs, write_bytes
from ..layers.base import Layer
from ..network import Network, load_network
from ..tasks.classifier import Classifier
from ..tasks.detector import Detector
from ..tasks.segmenter import Segmenter, network_and_input
from ..timing import Span, record

log = logging.getLogger(__name__)

GEMM_PREFIX = "im2col+"  # a profile of the reference backend is named by this and the gemm's name

_FORWARD = "forward_network"
# With no number of runs given, there are as many as fit in this time, up to this limit.
_DEFAULT_SECONDS = 1.0
_MAX_DEFAULT_RUNS = 9
# The reference backend gains little from a warm-up, so a first run that is longer than this is not repeated.
_LONG_SECONDS = 5.0

# This opens a progress bar for some number of runs, and gives the function to call after each run.
RunProgress = Callable[[int], AbstractContextManager[Callable[[], object]]]


@dataclass
class FunctionTime:
    name: str
    calls: int = 0
    seconds: float = 0.0  # without the functions that it calls
    forward_seconds: float = 0.0  # the part of that inside the forward pass


@dataclass(frozen=True, kw_only=True)
class Profile:
    root: Span  # the load and then the median run; its own time is that of the row "other"
    layers: Sequence[Layer]
    backend: str
    runs: int
    warmed_up: bool

    @property
    def forward_seconds(self) -> float:
        return sum(span.seconds for span in self._forward_passes())

    def functions(self) -> list[FunctionTime]:
        """List the functions, the slowest first and "other" last. Their times add up to the root's."""
        inside = {id(span) for forward in self._forward_passes() for span in forward.walk()}
        by_name: dict[str, FunctionTime] = {}
        for span in self.root.walk():
            function = by_name.setdefault(span.name, FunctionTime(span.name))
            function.calls += 1
            function.seconds += span.own_seconds
            if id(span) in inside:
                function.forward_seconds += span.own_seconds
        other, *named = by_name.values()
        return [*sorted(named, key=lambda function: -function.seconds), other]

    def layer_seconds(self) -> dict[Layer, float]:
        """A layer that the backend fused into another, or had no need of, is absent."""
        seconds: dict[int, float] = {}
        for span in self.root.walk():
            if span.layer is not None:
                seconds[span.layer] = seconds.get(span.layer, 0) + span.seconds
        return {self.layers[index]: seconds[index] for index in sorted(seconds)}

    def report(self) -> dict[str, Any]:
        """Describe the profile in a form that JSON can hold."""
        total = self.root.seconds
        forward = self.forward_seconds
        return {
            "runs": self.runs,
            "warmed_up": self.warmed_up,
            "total_ms": 1e3 * total,
            "forward_ms": 1e3 * forward,
            "functions": [
                {
                    "name": function.name,
                    "calls": function.calls,
                    "ms": 1e3 * function.seconds,
                    "share": function.seconds / total,
                    "forward_share": function.forward_seconds / forward,
                }
                for function in self.functions()
            ],
            "layers": [
                {
                    "index": layer.index,
                    "type": layer.type,
                    "ms": 1e3 * seconds,
                    "gflops": layer.flops / seconds / 1e9 if seconds else 0.0,
                }
                for layer, seconds in self.layer_seconds().items()
            ],
        }

    def _forward_passes(self) -> Iterator[Span]:
        return (span for span in self.root.walk() if span.name == _FORWARD)


class Profiler:
    """A profiler loads a model. Each `run` is then one timed use of that model.

    A detector or a segmenter finds, draws and saves; a classifier ranks; any other network runs forward.
    """

    def __init__(
        self, cfg: PathLike, weights: PathLike | None, picture: PathLike, thresh: float | None, **options: Any
    ) -> None:
        with record() as self._load:
            network = load_network(cfg, weights, seed=0, **options)
        for span in self._load.children:
            span.children.clear()  # preparing weights is part of loading, whatever functions it calls
        self.has_random_weights = network.weights_path is None
        # Random weights would find thousands of objects, and the profile would be all suppression.
        thresh = 1.0 if self.has_random_weights and thresh is None else thresh
        self._network, self._job = _make_job(network, picture, thresh, options.get("size"))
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
        return runs or int(np.clip(_DEFAULT_SECONDS / seconds, 1, _MAX_DEFAULT_RUNS))

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as folder, record() as spans:
            self._job(Path(folder, "predictions.jpg"))
        self._runs.append(spans)

    def profile(self) -> Profile:
        median = sorted(self._runs, key=lambda run: run.seconds)[(len(self._runs) - 1) // 2]
        load = self._load
        # On the profile's clock, the load starts at zero and the median run follows it at once.
        load_steps = _shift_span(load, -load.start).children
        run_steps = _shift_span(median, load.seconds - median.start).children
        seconds = load.seconds + median.seconds
        root = Span(load.name, start=0.0, seconds=seconds, children=load_steps + run_steps)
        return Profile(
            root=root,
            layers=self._network.layers,
            backend=self._network.backend,
            runs=len(self._runs),
            warmed_up=self._warmed_up,
        )


def profile_variants(
    cfg: PathLike,
    weights: PathLike | None,
    picture: PathLike,
    variants: Sequence[Mapping[str, Any]],
    *,
    runs: int | None = None,
    thresh: float | None = None,
    progress: RunProgress = lambda _: nullcontext(lambda: None),
) -> dict[str, Profile]:
    """Profile a model once for each variant, which is a set of keywords for `load_network`.

    Each profile is named for its backend, or for its gemm if the backend is the reference.
    """
    profiles: dict[str, Profile] = {}
    for options in variants:
        profiler = Profiler(cfg, weights, picture, thresh, **options)
        if profiler.has_random_weights and not profiles:
            log.info("no WEIGHTS: using seeded random ones, which take the same time but find nothing")
        timed_runs = profiler.warm_up(runs)
        with progress(timed_runs) as advance:
            for _ in range(timed_runs):
                profiler.run()
                advance()
        profile = profiler.profile()
        if profile.backend == "reference":
            profiles[GEMM_PREFIX + (options.get("gemm") or "blas")] = profile
        else:
            profiles[profile.backend] = profile
        del profiler  # This frees the backend's weights before the next variant is loaded.
    return profiles


def _make_job(
    network: Network, picture: PathLike, thresh: float | None, size: Size | None
) -> tuple[Network, Callable[[Path], object]]:
    """Return the network that will run, and a job that uses it once and saves any picture at a given path.

    A segmenter makes a network of its own, to suit the picture's size.
    """
    task = network.task
    # The classes are named by their numbers, so that the model needs no file of names.
    numbers = [str(number) for number in range(task.classes)] if task.has_names else []
    if task.command == "detect":
        detector = Detector(network, names=numbers, thresh=thresh)
        return network, lambda out: detector(picture).save(out)
    if task.command == "segment":
        segmenter = Segmenter(network, names=numbers, thresh=thresh, size=size)
        return network_and_input(segmenter, picture)[0], lambda out: segmenter(picture).save(out)
    if task.has_names and network.input_shape[0] in (1, 3, 4):
        classifier = Classifier(network, names=numbers)
        return network, lambda _: classifier(picture)
    noise = np.random.default_rng(0).random((1, *network.input_shape), np.float32)
    return network, lambda _: network.forward(noise)


def _shift_span(span: Span, seconds: float) -> Span:
    children = [_shift_span(child, seconds) for child in span.children]
    return dataclasses.replace(span, start=span.start + seconds, children=children)


@protecting_inputs()
def save_trace(path: PathLike, profiles: Mapping[str, Profile]) -> None:
    """Write Trace Event JSON for Perfetto, with a track for each profile. Times are microseconds."""
    events: list[dict[str, Any]] = []
    for number, (name, profile) in enumerate(profiles.items(), 1):
        track = {"pid": number, "tid": number}
        events.append({"name": "process_name", "ph": "M", **track, "args": {"name": name}})
        for step in profile.root.children:
            for span in step.walk():
                event = {
                    "name": span.name,
                    "ph": "X",
                    **track,
                    "ts": 1e6 * span.start,
                    "dur": 1e6 * span.seconds,
                }
                if span.layer is not None:
                    event["args"] = {"layer": span.layer}
                events.append(event)
    write_bytes(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())
