"""The one timing loop."""

from collections.abc import Callable, Sequence
from time import perf_counter, sleep

import numpy as np


def in_turn(
    functions: Sequence[Callable[[], object]], rounds: int = 1, seconds: float = 0, pause: float = 0
) -> np.ndarray:
    """[functions, rounds] of seconds: at least `rounds`, and as many more as fill `seconds`.

    The functions take turns, so that a busy machine slows all alike. A `pause` before each call lets
    the previous one's threads stop spinning.
    """
    times, end = [], perf_counter() + seconds
    while len(times) < rounds or perf_counter() < end:
        times.append([_timed(function, pause) for function in functions])
    return np.transpose(times)


def with_and_without_spans(
    function: Callable[[], object], rounds: int, seconds: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Times with the profiler on, less its bookkeeping after each call; and times with it off."""
    from darknet_py.timing import record  # not at the top: a worker's start-up time includes this import

    on = []

    def recorded() -> None:
        with record() as root:
            function()
        on.append(root.seconds)

    off, _ = in_turn([function, recorded], rounds, seconds)
    return np.array(on), off


def _timed(function: Callable[[], object], pause: float) -> float:
    if pause:
        sleep(pause)
    started = perf_counter()
    function()
    return perf_counter() - started
