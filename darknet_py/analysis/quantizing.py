"""The steps of `darknet quantize`: calibrate, try each layer, and compare the result with float32."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from .. import kernels
from ..backends import Backend
from ..backends.evaluated import EvaluatedBackend
from ..errors import DarknetError
from ..formats.labels import Truths
from ..graph import Graph
from ..graph.precision import simulated_int8
from ..importers.purpose import purpose_of
from ..layers.base import Layer
from ..layers.model import Model
from ..network import Network, backend_starter, load_network
from ..ops import Tensor
from ..tasks.average_precision import Matches
from ..tasks.detector import BenchmarkDetector
from ..vision.nms import FloodError
from ..vision.resize import LETTERBOX_GREY
from . import sensitivity
from .calibration import Calibration
from .dumps import network_input

log = logging.getLogger(__name__)

MOST_PICTURES = 256
ENOUGH_PICTURES = 16
AGREEMENT_IOU = 0.75
_HELD_ASIDE = 4  # one picture in this many
_TRIAL_FLOPS = 4e12  # for trying all the layers, which sets the number of pictures for each
_MOST_TRIAL_PICTURES = 16
_LARGEST = 1e15  # of a tensor's values, so that the sum of their squares is still a float32
_TIMING_SECONDS, _MOST_ROUNDS = 1.0, 25


class Quantizer:
    def __init__(self, model: Model, threads: int | None) -> None:
        self.purpose = purpose_of(model)
        if self.purpose.command not in ("detect", "classify"):
            raise DarknetError(
                f"only detectors and classifiers can be quantized, and {model.cfg_path} "
                f"is for `darknet {self.purpose.command}`"
            )
        if model.int8_layers:
            raise DarknetError(f"{model.weights_path} is in int8 already; start from the float weights")
        self.model, self.threads = model, threads
        self.calibration = Calibration(model)
        if not self.calibration.candidates:
            raise DarknetError(f"{model.cfg_path} has no convolutional or connected layer to quantize")
        self._start = backend_starter("auto", None, threads, None, False)
        self._strengths: dict[str, float] = {}

    def input_for(self, picture: str) -> Tensor:
        return network_input(self.model, picture, None)

    def calibrate(self, pictures: Iterable[str]) -> None:
        watched, last = self.calibration.watched, self.model.default_outputs
        inside = self._backend(self.model, [*watched, *last], self.calibration.before_activations)
        whole = self._backend(self.model, last, simulated_int8)
        all_blank = True
        for picture in pictures:
            x = self.input_for(picture)
            all_blank = all_blank and _is_blank(x)
            tensors = [batch[0] for batch in inside.forward(x[None])]
            self._refuse_overflow(zip(inside.outputs, tensors, strict=True), picture)
            self.calibration.observe(x, tensors[: len(watched)])
            self._strengths[picture] = sensitivity.strength(sensitivity.answers(whole, x))
        if all_blank:
            raise DarknetError("the pictures to calibrate on are all blank; give a few dozen typical ones")

    def losses(self, layers: Iterable[Layer]) -> dict[Layer, float]:
        """With each layer alone in int8, on the pictures in which the model finds most."""
        flops = len(self.calibration.candidates) * sum(layer.flops for layer in self.model.layers)
        count = min(math.ceil(_TRIAL_FLOPS / flops), _MOST_TRIAL_PICTURES)
        inputs = [
            self.input_for(x) for x in sorted(self._strengths, key=self._strengths.__getitem__)[-count:]
        ]

        def answers(chosen: list[Layer]) -> list[Any]:
            model = self.calibration.int8_model(chosen)
            backend = self._backend(model, model.default_outputs, simulated_int8)
            return [sensitivity.answers(backend, x) for x in inputs]

        expected = answers([])
        return {layer: sensitivity.loss(answers([layer]), expected) for layer in layers}

    def compare(self, path: Path, pictures: Iterable[str]) -> dict[str, Any]:
        """The model in that file beside the float one: their speeds, and their results on these pictures."""
        original = Network(self.model, lambda model: self._start(model, model.default_outputs), load_network)
        networks = original, load_network(path, threads=self.threads)
        agreement = (self._same_boxes if self.model.heads else self._same_classes)(*networks, pictures)
        float32, int8 = _milliseconds(networks, self.input_for(next(iter(self._strengths))))
        return {"agreement": agreement, "milliseconds": {"float32": float32, "int8": int8}}

    def _backend(self, model: Model, outputs: list[int], rewrite: Callable[[Graph], Graph]) -> Backend:
        """It runs the graph as `rewrite` leaves it, and gives the same bits on any number of threads."""
        model.check_memory(outputs)
        if not kernels.available():
            return EvaluatedBackend(model, outputs, rewrite)
        from ..backends.native import NativeBackend

        cpu = kernels.host_target(self.threads)
        return NativeBackend(model, outputs, cpu, narrow=lambda graph, _: rewrite(graph))

    def _refuse_overflow(self, outputs: Iterable[tuple[int, Tensor]], picture: str) -> None:
        if faulty := [index for index, tensor in outputs if not np.abs(tensor).max() < _LARGEST]:
            raise DarknetError(
                f"{self.model.weights_path}: layer {min(faulty)} overflows or gives NaN for {picture}, "
                "even in float32; training probably diverged, so use another save"
            )

    def _same_boxes(self, original: Network, narrow: Network, pictures: Iterable[str]) -> dict[str, int]:
        names = list(map(str, range(self.purpose.classes)))
        true, ours = (BenchmarkDetector(network, names=names) for network in (original, narrow))
        totals = {"pictures": 0, "expected": 0, "same": 0, "added": 0}
        for picture in pictures:
            try:
                expected, found = true(picture), ours(picture)
            except FloodError:
                log.warning("%s has too many detections to compare, as if the model were untrained", picture)
                continue
            truths = Truths(expected.class_id, expected.xywhn)
            matches = Matches(len(names), [truths], AGREEMENT_IOU, true.thresh)
            matches.add(found, truths)
            counts = matches.counts()
            for key, count in zip(totals, (1, len(expected), counts["tp"], counts["fp"]), strict=True):
                totals[key] += int(count)
        return totals

    def _same_classes(self, original: Network, narrow: Network, pictures: Iterable[str]) -> dict[str, int]:
        inputs = (self.input_for(picture)[None] for picture in pictures)
        same = [original.forward(x)[0].argmax() == narrow.forward(x)[0].argmax() for x in inputs]
        return {"pictures": len(same), "expected": len(same), "same": int(sum(same))}


def divided(pictures: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those to calibrate on, and those to hold aside. Both are spread through the list."""
    if len(pictures) > MOST_PICTURES:
        log.info("using %d of the %d pictures, since more would change little", MOST_PICTURES, len(pictures))
        pictures = [pictures[at * len(pictures) // MOST_PICTURES] for at in range(MOST_PICTURES)]
    if len(pictures) < ENOUGH_PICTURES:
        log.warning(
            "with only %d pictures the ranges may be too narrow; give a few dozen typical ones",
            len(pictures),
        )
    held = pictures[_HELD_ASIDE - 1 :: _HELD_ASIDE]
    return [picture for at, picture in enumerate(pictures, 1) if at % _HELD_ASIDE], list(held)


def _is_blank(x: Tensor) -> bool:
    """Whether it is all one shade of grey, apart from a letterbox's padding."""
    shown = x[x != LETTERBOX_GREY]
    return not shown.size or bool(np.ptp(shown) < 1 / 255)


def _milliseconds(networks: Sequence[Network], x: Tensor) -> list[float]:
    """Each one's median. They take turns, so that a busy moment slows them alike."""
    rounds: list[list[float]] = []
    while len(rounds) < 3 or (len(rounds) < _MOST_ROUNDS and np.sum(rounds) < _TIMING_SECONDS):
        rounds.append([])
        for network in networks:
            started = perf_counter()
            network.forward(x[None])
            rounds[-1].append(perf_counter() - started)
    return (1e3 * np.median(rounds, axis=0)).tolist()
