"""The pictures of each iteration, made ready by threads while the network works.

Every example follows from the seed and its number alone. So neither the threads, nor the number of
processes, nor a stop and a restart changes what a run sees.
"""

import logging
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Size
from ..formats.labels import Truths
from ..layers.model import Model
from ..vision.pictures import as_picture
from .augmentation import Augmentation, Example
from .schedule import Schedule

log = logging.getLogger(__name__)

_MOST_READERS = 16
_BATCHES_AHEAD = 2
_ITERATIONS_A_SIZE, _LAST_AT_LARGEST = 10, 100  # with `random`
_ORDER, _EXAMPLE, _SIZE = range(3)  # separate streams of random numbers


class Batch(NamedTuple):
    pixels: NDArray[np.uint8]  # [pictures, height, width, channels], BGR
    truths: list[Truths]


class Batches:
    def __init__(
        self, pictures: Sequence[str], truths: Sequence[Truths], model: Model, schedule: Schedule, seed: int
    ) -> None:
        self._pictures, self._truths, self._schedule, self._seed = pictures, truths, schedule, seed
        self._augmentation = Augmentation(model)
        self._channels, height, width = model.input_shape
        self._size = width, height
        self._unreadable: set[int] = set()
        self._order = lru_cache(2)(lambda epoch: self._generator(_ORDER, epoch).permutation(len(pictures)))

    def after(self, done: int, share: slice = slice(None)) -> Generator[Batch, None, None]:
        """One for each iteration that remains. `share` is this process's part of every batch."""
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS), "darknet-read")

        def order() -> Iterator[list[Future[Example]]]:
            for iteration in range(done, self._schedule.max_batches):
                numbers = range(iteration * self._schedule.batch, (iteration + 1) * self._schedule.batch)
                size = self._input_size(iteration)
                yield [pool.submit(self._example, number, size) for number in numbers[share]]

        orders = order()
        waiting = deque(islice(orders, _BATCHES_AHEAD))
        try:
            while waiting:
                waiting.extend(islice(orders, 1))
                pictures, truths = zip(*(future.result() for future in waiting.popleft()), strict=True)
                yield Batch(np.stack(pictures), list(truths))
        finally:
            pool.shutdown(cancel_futures=True)

    def _generator(self, stream: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream, number])

    def _input_size(self, iteration: int) -> Size:
        """As in C, a run starts at the largest, which shows at once whether memory suffices, and ends so."""
        if not self._augmentation.random:
            return self._size
        first = iteration - iteration % _ITERATIONS_A_SIZE
        by_chance = 0 < first <= self._schedule.max_batches - _LAST_AT_LARGEST
        return self._augmentation.input_size(self._size, self._generator(_SIZE, first) if by_chance else None)

    def _example(self, number: int, size: Size) -> Example:
        """Each epoch shows every picture once. The other tiles of a mosaic are any."""
        rng, (epoch, place) = self._generator(_EXAMPLE, number), divmod(number, len(self._pictures))
        chosen = iter([self._order(epoch)[place], *rng.integers(len(self._pictures), size=3)])
        return self._augmentation.example(lambda: self._read(int(next(chosen))), size, rng)

    def _read(self, wanted: int) -> Example:
        """One bad file must not end a long run, so the next in the list stands in for it."""
        for step in range(len(self._pictures)):
            at = (wanted + step) % len(self._pictures)
            try:
                return Example(as_picture(self._pictures[at], self._channels), self._truths[at])
            except DarknetError as error:
                if at not in self._unreadable:
                    self._unreadable.add(at)
                    log.warning("%s; training goes on without it", error)
                if 2 * len(self._unreadable) > len(self._pictures):
                    break
        raise DarknetError(f"most of the {len(self._pictures)} pictures to train on cannot be read")
