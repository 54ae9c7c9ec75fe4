"""Many pictures through one network: threads read ahead, and results keep the order of their sources."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..dialects import Fit
from ..errors import DarknetError
from ..formats.lists import expand, is_video_name
from ..network import Network
from ..vision.pictures import Picture, Source, as_picture, path_of
from ..vision.resize import fit_picture
from ..vision.video import Video

Result = TypeVar("Result")
Outcomes = Generator[Result | DarknetError, None, None]
OnError = Callable[[DarknetError], object]
Ready = Callable[[], bool]  # whether the next source can be had without waiting
Sources = Iterable[Source | DarknetError]  # an error stands for one that could not be listed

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

    def __call__(self, image: Source) -> Result:
        """The result for a path, a uint8 BGR array as OpenCV gives it, or a PIL image."""
        return self._infer([self._prepare(image)])[0]

    def stream(
        self, sources: Source | Iterable[Source], *, batch: int = 1, on_error: OnError | None = None
    ) -> Generator[Result, None, None]:
        """A result for each picture, in order. A path may also be a folder, glob, list file or video.

        A picture that cannot be read raises, unless `on_error` is there to be told about it.
        """
        if isinstance(sources, str | np.ndarray) or not isinstance(sources, Iterable):
            stacked = isinstance(sources, np.ndarray) and sources.ndim == 4
            sources = list(sources) if stacked else [sources]  # type: ignore[arg-type]
        for _, result in successes(run_task(self, _pictures_in(sources), batch), on_error):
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
    if batch < 1:
        raise DarknetError(f"batch must be at least 1, not {batch}")
    remaining = iter(sources)
    waiting: deque[Future[Prepared | DarknetError]] = deque()
    ahead, largest = 1, 1
    readers = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS), "darknet-read")

    def refill() -> None:
        for source in remaining:
            if isinstance(source, DarknetError) or path_of(source) is None:
                waiting.append(Future())
                waiting[-1].set_result(_attempt(prepare, source))
                wanted = batch
            else:
                waiting.append(readers.submit(_attempt, prepare, source))
                wanted = batch + max(ahead, batch - 1)
            if len(waiting) >= wanted or not ready():
                return

    try:
        while True:
            # Reading in bursts disturbs the network's own threads less than a steady trickle does.
            if not waiting or (len(waiting) < batch + ahead // 4 and ready()):
                refill()
            if not waiting:
                return
            items = [waiting.popleft().result() for _ in range(min(batch, len(waiting)))]
            good = [item for item in items if not isinstance(item, DarknetError)]
            largest = max([largest, *(item.picture.nbytes + item.input.nbytes for item in good)])
            ahead = max(min(2 * ahead, _MOST_AHEAD, _MOST_BYTES_AHEAD // largest), 1)
            results = iter(infer(good) if good else ())
            for item in items:
                yield item if isinstance(item, DarknetError) else next(results)
    finally:
        readers.shutdown(cancel_futures=True)


def _attempt(prepare: Callable[[Source], Prepared], source: Source | DarknetError) -> Prepared | DarknetError:
    try:
        return source if isinstance(source, DarknetError) else prepare(source)
    except DarknetError as error:
        return DarknetError(*error.args)  # without the traceback, whose frames hold the file's bytes


def _pictures_in(sources: Iterable[Source]) -> Iterator[Source | DarknetError]:
    for source in sources:
        try:
            if (path := path_of(source)) is None:
                yield source
            elif is_video_name(path):
                with closing(Video(path)) as video:
                    yield from video.frames()
            else:
                yield from expand(path)
        except DarknetError as error:
            yield error
