"""The steps of `darknet quantize`: calibrate, try each layer, and compare the result with float32."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from ..backends.selection import start_rewritten
from ..errors import DarknetError
from ..evaluation.average_precision import Matches
from ..formats.labels import Truths
from ..graph import Graph
from ..graph.precision import simulated_int8, with_rounded_results
from ..importers.purpose import purpose_of
from ..layers.base import Layer
from ..layers.heads import Candidates
from ..layers.model import Model
from ..network import Network, load_network, start_network
from ..ops import Tensor
from ..tasks.detector import BenchmarkDetector
from ..tasks.inputs import network_input
from ..vision.nms import TooManyCandidatesError
from ..vision.resize import LETTERBOX_GREY
from . import sensitivity
from .calibration import Calibration

log = logging.getLogger(__name__)

MOST_PICTURES = 256
ENOUGH_PICTURES = 16
AGREEMENT_IOU = 0.75
_HELD_ASIDE = 4  # one picture in this many
_TRIAL_FLOPS = 4e12  # for trying all the layers, which sets the number of pictures for each
_MOST_TRIAL_PICTURES = 16
_MOST_ERROR = 0.2  # of a whole model, without a warning
_CHANCE_DIFFERENCES = 4  # so many results may cross a threshold even in a sound model
_LARGEST = 1e15  # of a tensor's values, so that the sum of their squares is still a float32
_TIMING_SECONDS, _MOST_ROUNDS = 1.0, 25

Rewrite = Callable[[Graph], Graph]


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
        self._strengths: dict[str, float] = {}

    def input_for(self, picture: str) -> Tensor:
        return network_input(self.model, picture, None)

    def calibrate(self, pictures: Iterable[str]) -> None:
        watched, last = self.calibration.watched, self.model.default_outputs
        inside = start_rewritten(
            self.model, [*watched, *last], self.calibration.before_activations, self.threads
        )
        whole = start_rewritten(self.model, last, simulated_int8, self.threads)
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
        loss = self._judge(self._trial_pictures(_TRIAL_FLOPS))
        return {layer: loss(self.calibration.int8_model([layer]), simulated_int8) for layer in layers}

    def with_tried_preactivations(self, narrow: Model, indices: Iterable[int]) -> Model:
        """The int8 model, less the ranges before activations that lose too much. These layers' are tried."""
        loss, ranges = self._judge(self._trial_pictures(_TRIAL_FLOPS / 4)), narrow.preactivation_ranges
        losses = {
            self.model.layers[at]: loss(self.model, partial(with_rounded_results, ranges={at: ranges[at]}))
            for at in indices
        }
        spared = {layer.index for layer in sensitivity.results_to_spare(losses, self.model.layers)}
        return replace(narrow, preactivation_ranges={at: ranges[at] for at in ranges if at not in spared})

    def error(self, narrow: Model, pictures: Sequence[str]) -> float:
        """With all of its int8 layers rounded. Without pictures, on those of the trials."""
        return math.sqrt(self._judge(self._test_pictures(pictures))(narrow, simulated_int8))

    def warn_if_spoiled(
        self, narrow: Model, pictures: Sequence[str], error: float, agreement: Mapping[str, int]
    ) -> None:
        """The layers are tried again, since these pictures may be past ranges that suited the others."""
        differing = agreement["expected"] - agreement["same"] + agreement.get("added", 0)
        if error <= _MOST_ERROR and differing <= max(agreement["expected"] / 2, _CHANCE_DIFFERENCES):
            return
        log.warning(
            "the int8 model does not agree with float32: its error is %.0f%%, and %d results differ",
            100 * error,
            differing,
        )
        loss, int8_model = self._judge(self._test_pictures(pictures)), self.calibration.int8_model
        losses = {at: loss(int8_model([self.model.layers[at]]), simulated_int8) for at in narrow.int8_layers}
        sound = {at for at in losses if losses[at] < max(losses.values()) / 4}
        if sound:
            kept = ",".join(str(x.index) for x in self.calibration.candidates if x.index not in sound)
            log.warning("quantize it again from more pictures, or with -float_layers %s", kept)
        else:
            log.warning("no layer stands out for -float_layers; give more pictures, or keep the float model")

    def compare(self, path: Path, pictures: Iterable[str]) -> dict[str, Any]:
        """The model in that file beside the float one: their speeds, and their results on these pictures."""
        original = start_network(self.model, threads=self.threads)
        networks = original, load_network(path, threads=self.threads)
        agreement = (self._same_boxes if self.model.heads else self._same_classes)(*networks, pictures)
        float32, int8 = _milliseconds(networks, self.input_for(next(iter(self._strengths))))
        return {"agreement": agreement, "milliseconds": {"float32": float32, "int8": int8}}

    def _trial_pictures(self, allowed_flops: float) -> list[str]:
        flops = len(self.calibration.candidates) * sum(layer.flops for layer in self.model.layers)
        count = min(math.ceil(allowed_flops / flops), _MOST_TRIAL_PICTURES)
        return sorted(self._strengths, key=self._strengths.__getitem__)[-count:]

    def _test_pictures(self, held: Sequence[str]) -> Sequence[str]:
        return held[:_MOST_TRIAL_PICTURES] or self._trial_pictures(_TRIAL_FLOPS)

    def _judge(self, pictures: Sequence[str]) -> Callable[[Model, Rewrite], float]:
        """A function that gives a model's loss on these pictures, against float32."""
        inputs = [self.input_for(picture) for picture in pictures]

        def answers(model: Model, rewrite: Rewrite) -> list[Candidates]:
            backend = start_rewritten(model, model.default_outputs, rewrite, self.threads)
            return [sensitivity.answers(backend, x) for x in inputs]

        expected = answers(self.model, simulated_int8)
        return lambda model, rewrite: sensitivity.loss(answers(model, rewrite), expected)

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
            except TooManyCandidatesError:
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
