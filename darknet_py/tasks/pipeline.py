"""Many pictures through one network: threads read ahead, and results keep the order of their sources."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..addresses import RECONNECT_SECONDS
from ..dialects import Fit
from ..errors import DarknetError, checked_call, checked_seconds, is_whole
from ..network import Network
from ..vision.pictures import Encoded, Picture, Source, as_picture, bytes_to_read, path_of
from ..vision.resize import fit_picture
from .sources import Ready, Result, Sources, expanded, numbered, stamped

Outcomes = Generator[Result | DarknetError, None, None]
OnError = Callable[[DarknetError], object]

_MOST_READERS = 8
_MOST_AHEAD, _MOST_BYTES_AHEAD = 16, 256 << 20  # pictures that wait for the network, beyond one batch


class Prepared(NamedTuple):
    picture: Picture
    path: str | None
    input: NDArray[np.float32]  # [channels, height, width]

    @property
    def colour_picture(self) -> Picture | None:
        """None for a file that was decoded for a grey network, since it is still drawn in colour."""
        return None if self.picture.shape[2] == 1 else self.picture


class PictureTask(ABC, Generic[Result]):
    """A network with the steps before and after it."""

    @abstractmethod
    def _prepare(self, source: Source) -> Prepared:
        """Read a picture and fit it to the network. Several threads call this at once."""

    @abstractmethod
    def _infer(self, batch: Sequence[Prepared]) -> list[Result]:
        """One result for each picture."""

    @checked_call
    def __call__(self, image: Source) -> Result:
        """The result for a path, a file's bytes, a uint8 BGR array as OpenCV gives it, or a PIL image."""
        return self._infer([self._prepare(image)])[0]

    @checked_call
    def stream(
        self,
        sources: Source | Iterable[Source],
        *,
        batch: int = 1,
        on_error: OnError | None = None,
        reconnect: float = RECONNECT_SECONDS,
    ) -> Generator[Result, None, None]:
        """A result for each picture, in order. A path may also be a folder, glob, list, video or stream.

        A picture that cannot be read raises, unless `on_error` is there to be told about it. A stream that
        drops is tried again for `reconnect` seconds.
        """
        if isinstance(sources, str | Encoded | np.ndarray) or not isinstance(sources, Iterable):
            stacked = isinstance(sources, np.ndarray) and sources.ndim == 4
            sources = list(sources) if stacked else [sources]  # type: ignore[arg-type]
        reconnect = checked_seconds("reconnect", reconnect)
        items = numbered(expanded(sources), lambda: isinstance(sources, Collection), reconnect)
        outcomes = stamped(lambda each: run_task(self, each, batch), items)
        for _, result in successes(outcomes, on_error):
            yield result


def prepared(source: Source, network: Network, fit: Fit) -> Prepared:
    channels, height, width = network.input_shape
    picture, path = as_picture(source, channels), path_of(source)
    fitted = fit_picture(picture, width, height, fit)
    return Prepared(as_picture(source) if channels == 1 and path is None else picture, path, fitted)


def stacked_inputs(batch: Sequence[Prepared]) -> NDArray[np.float32]:
    """[pictures, channels, height, width], with no copy for a single picture."""
    return batch[0].input[None] if len(batch) == 1 else np.stack([item.input for item in batch])


def run_task(
    task: PictureTask[Result], sources: Sources, batch: int = 1, ready: Ready = lambda: True
) -> Outcomes[Result]:
    return run(task._prepare, task._infer, sources, batch, ready)


def successes(outcomes: Outcomes[Result], on_error: OnError | None) -> Iterator[tuple[int, Result]]:
    """Each with its place among the outcomes. An error is raised, unless `on_error` is there to hear it."""
    if not (on_error is None or callable(on_error)):
        raise DarknetError(f"on_error must be a function that takes the error, not {on_error!r}")
    with closing(outcomes):
        for number, outcome in enumerate(outcomes):
            if not isinstance(outcome, DarknetError):
                yield number, outcome
            elif on_error is None:
                raise outcome
            else:
                on_error(outcome)


def run(
    prepare: Callable[[Source], Prepared],
    infer: Callable[[Sequence[Prepared]], Sequence[Result]],
    sources: Sources,
    batch: int = 1,
    ready: Ready = lambda: True,
) -> Outcomes[Result]:
    """For each source in turn, its result, or the error that reading it raised.

    `sources` is advanced only on the caller's thread, and ahead of need only while `ready()` says
    that it will not block. A picture that is already in memory is never taken ahead of need: it may
    be a camera's latest frame, in a buffer that the next one overwrites.
    """
    if not is_whole(batch, 1):
        raise DarknetError(f"batch must be a whole number, at least 1, not {batch!r}")
    remaining, ahead = iter(sources), 1
    waiting = _Readers(prepare)

    def refill() -> None:
        for source in remaining:
            wanted = batch + max(ahead, batch - 1) if waiting.add(source) else batch
            if len(waiting) >= wanted or not ready():
                return

    with closing(waiting):
        while True:
            # Reading in bursts disturbs the network's own threads less than a steady trickle does.
            if not waiting or (len(waiting) < batch + ahead // 4 and ready()):
                refill()
            if not waiting:
                return
            items = waiting.take(batch)
            good = [item for item in items if not isinstance(item, DarknetError)]
            ahead = min(2 * ahead, _MOST_AHEAD)
            results = iter(infer(good) if good else ())
            for item in items:
                yield item if isinstance(item, DarknetError) else next(results)


class _Readers:
    """A queue of pictures. Threads read the files at its front, as far as the budget of bytes goes."""

    def __init__(self, prepare: Callable[[Source], Prepared]) -> None:
        self._prepare = prepare
        self._pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS), "darknet-read")
        # Each source, its bytes, and its reading once that has begun.
        self._queue: deque[tuple[Source | DarknetError, int, Future[Prepared | DarknetError] | None]] = (
            deque()
        )
        self._input_bytes = 0

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, source: Source | DarknetError) -> bool:
        """Returns whether it is a file. Anything else is prepared at once."""
        if isinstance(source, DarknetError) or (path := path_of(source)) is None:
            done: Future[Prepared | DarknetError] = Future()
            done.set_result(_attempt(self._prepare, source))
            self._queue.append((source, 0, done))
            return False
        size = bytes_to_read(path)
        self._queue.append((source, _MOST_BYTES_AHEAD // 2 if size is None else size, None))
        return True

    def take(self, count: int) -> list[Prepared | DarknetError]:
        spent = 0
        for at, (source, size, reading) in enumerate(list(self._queue)):
            if at >= count and (spent := spent + size + self._input_bytes) > _MOST_BYTES_AHEAD:
                break
            self._queue[at] = source, size, reading or self._pool.submit(_attempt, self._prepare, source)
        readings = [self._queue.popleft()[2] for _ in range(min(count, len(self)))]
        items = [reading.result() for reading in readings if reading]
        if isinstance(items[-1], Prepared):
            self._input_bytes = items[-1].input.nbytes
        return items

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _attempt(prepare: Callable[[Source], Prepared], source: Source | DarknetError) -> Prepared | DarknetError:
    try:
        return source if isinstance(source, DarknetError) else prepare(source)
    except DarknetError as error:
        return DarknetError(*error.args)  # without the traceback, whose frames hold the file's bytes
