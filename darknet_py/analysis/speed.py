"""The time of a network's forward pass alone, measured as Darknet's `speed` command does."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from ..network import Network


class ForwardTimer:
    """The timer runs a network on a black picture. Making the timer runs one pass, to warm up."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._black = np.zeros((1, *network.input_shape), np.float32)
        network.forward(self._black)

    def seconds_for(self, passes: int, after_pass: Callable[[], object] = lambda: None) -> float:
        started = perf_counter()
        for _ in range(passes):
            self._network.forward(self._black)
            after_pass()
        return perf_counter() - started
