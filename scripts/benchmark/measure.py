"""The two experiments: the engines against each other, and this one under strain."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import mean, median
from typing import NamedTuple

from .engines import OURS, PEERS, Files
from .worker import Worker

TOLERANCE = 2e-3
_TURN_SECONDS = 0.25
_LONG_TURN_SECONDS = 1.0
_SIZE_STEP = 32  # the stride of a YOLO's coarsest head


class Result(NamedTuple):
    seconds: float  # of a forward pass
    start_seconds: float  # import, load and the first pass
    peak_bytes: int
    error: float


class Contest(NamedTuple):
    model: Files
    threads: int
    results: dict[str, Result]  # by engine

    def best_peer(self, figure: str) -> str | None:
        peers = [engine for engine in self.results if engine in PEERS]
        return min(peers, key=lambda engine: getattr(self.results[engine], figure), default=None)

    def lead(self, figure: str, engine: str = OURS) -> float | None:
        """The best peer's figure over the engine's, so above 1 where the engine wins."""
        if engine not in self.results or not (peer := self.best_peer(figure)):
            return None
        return getattr(self.results[peer], figure) / getattr(self.results[engine], figure)


class Strain(NamedTuple):
    model: Files
    pixels: float  # this and the next two are the large input's over the usual one's
    time: float
    memory: float
    idle_seconds: float  # of CPU, in the second after a pass
    sharing: float  # the slower of two processes, over one alone
    timing: float  # on, over off


def compare(model: Files, engines: Sequence[str], threads: int, rounds: int, starts: int) -> Contest:
    """Each engine is started `starts` times, and its quickest start counts."""
    start_times: dict[str, list[float]] = {engine: [] for engine in engines}
    for engine in [*engines] * (starts - 1):
        with Worker(engine, model, threads) as worker:
            start_times[engine].append(worker.start_seconds)
    with ExitStack() as running:
        workers = [running.enter_context(Worker(engine, model, threads)) for engine in engines]
        results = {}
        for engine, worker, seconds in zip(engines, workers, _in_turn(workers, rounds), strict=True):
            start = min([worker.start_seconds, *start_times[engine]])
            results[engine] = Result(seconds, start, worker.ask("peak_bytes"), worker.ask("error"))
    return Contest(model, threads, results)


def strain(model: Files, threads: int, rounds: int) -> Strain:
    channels, *sides = model.shape
    large_sides = [round(side * math.sqrt(10) / _SIZE_STEP) * _SIZE_STEP for side in sides]
    with Worker(OURS, model, threads) as usual:
        with Worker(OURS, model._replace(shape=[channels, *large_sides]), threads) as large:
            usual_seconds, large_seconds = _in_turn([usual, large], rounds)
            memory = large.ask("peak_bytes") / usual.ask("peak_bytes")
        with Worker(OURS, model, threads) as twin:
            sharing = median(_slowdown(usual, twin) for _ in range(rounds))
        return Strain(
            model,
            pixels=math.prod(large_sides) / math.prod(sides),
            time=large_seconds / usual_seconds,
            memory=memory,
            idle_seconds=usual.ask("idle_cpu", 1.0),
            sharing=sharing,
            timing=usual.ask("timing_ratio", 2 * _LONG_TURN_SECONDS),
        )


def _in_turn(workers: Sequence[Worker], rounds: int) -> list[float]:
    """Each worker's median pass in its best round. Other work on the machine only ever adds time."""
    table = [[median(worker.ask("passes", _TURN_SECONDS)) for worker in workers] for _ in range(rounds)]
    return [min(column) for column in zip(*table, strict=True)]


def _slowdown(*workers: Worker) -> float:
    """By means, since a median would hide the passes that lose a whole time slice."""
    alone = mean(workers[0].ask("passes", _TURN_SECONDS))
    for worker in workers:
        worker.send("passes", _LONG_TURN_SECONDS)
    return max(mean(worker.answer()) for worker in workers) / alone
