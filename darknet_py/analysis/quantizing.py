"""The steps of `darknet quantize`: calibrate, try each layer, and compare the result with float32."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from ..errors import DarknetError
from ..formats.labels import Truths
from ..importers.purpose import purpose_of
from ..layers.base import Layer
from ..layers.model import Model
from ..network import Network, backend_starter, load_network
from ..ops import Tensor
from ..tasks.average_precision import Matches
from ..tasks.detector import BenchmarkDetector
from ..vision.nms import FloodError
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
_TIMING_SECONDS, _MOST_ROUNDS = 1.0, 25


class Quantizer:
    def __init__(self, model: Model, letter_box: bool | None, threads: int | None) -> None:
        self.purpose = purpose_of(model)
        if self.purpose.command not in ("detect", "classify"):
            raise DarknetError(
                f"only detectors and classifiers can be quantized, and {model.cfg_path} "
                f"is for `darknet {self.purpose.command}`"
            )
        if model.int8_layers:
            raise DarknetError(f"{model.weights_path} is in int8 already; start from the float weights")
        self.model, self.letter_box, self.threads = model, letter_box, threads
        self.calibration = Calibration(model)
        if not self.calibration.candidates:
            raise DarknetError(f"{model.cfg_path} has no convolutional or connected layer to quantize")
        self._start = backend_starter("auto", None, threads, None, False)
        self._strengths: dict[str, float] = {}

    def input_for(self, picture: str) -> Tensor:
        return network_input(self.model, picture, self.letter_box)

    def calibrate(self, pictures: Iterable[str]) -> None:
        watched = self.calibration.watched
        inside = self._start(self.model, watched or [0])
        whole = self._start(self.model, self.model.default_outputs)
        for picture in pictures:
            x = self.input_for(picture)
            self.calibration.observe(x, [batch[0] for batch in inside.forward(x[None])[: len(watched)]])
            self._strengths[picture] = sensitivity.strength(sensitivity.answers(whole, x))

    def losses(self, layers: Iterable[Layer]) -> dict[Layer, float]:
        """With each layer alone in int8, on the pictures in which the model finds most."""
        flops = len(self.calibration.candidates) * sum(layer.flops for layer in self.model.layers)
        count = min(math.ceil(_TRIAL_FLOPS / flops), _MOST_TRIAL_PICTURES)
        inputs = [
            self.input_for(x) for x in sorted(self._strengths, key=self._strengths.__getitem__)[-count:]
        ]

        def answers(chosen: list[Layer]) -> list[Any]:
            backend = sensitivity.all_in_int8(self.calibration.int8_model(chosen), self.threads)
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

    def _same_boxes(self, original: Network, narrow: Network, pictures: Iterable[str]) -> dict[str, int]:
        names = list(map(str, range(self.purpose.classes)))
        true, ours = (
            BenchmarkDetector(x, names=names, letter_box=self.letter_box) for x in (original, narrow)
        )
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
