"""Named spans of time for `darknet profile`. When nothing is recorded, a span costs one variable look-up."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter


@dataclass(slots=True)
class Span:
    """The time spent in one call of a function, which is named as in C Darknet."""

    name: str
    start: float  # seconds, on perf_counter's clock
    seconds: float = 0.0
    layer: int | None = None  # set on the outermost span of each layer
    children: list["Span"] = field(default_factory=list)

    @property
    def own_seconds(self) -> float:
        """The time that was not spent in the children."""
        return self.seconds - sum(child.seconds for child in self.children)

    def walk(self) -> Iterator["Span"]:
        yield self
        for child in self.children:
            yield from child.walk()


_current: ContextVar[Span | None] = ContextVar("span", default=None)
_deferred: ContextVar[list[Callable[[], object]]] = ContextVar("deferred")
_NOT_RECORDING = nullcontext()


def current_span() -> Span | None:
    """Return the innermost open span. Code that keeps its own clock may add children to it."""
    return _current.get()


def span(name: str, layer: int | None = None) -> AbstractContextManager[object]:
    """Time the block, if this thread is recording."""
    parent = _current.get()
    if parent is None:
        return _NOT_RECORDING
    child = Span(name, start=0.0, layer=layer)
    parent.children.append(child)
    return _SpanTimer(child)


def after_recording(job: Callable[[], object]) -> None:
    """Run `job` when the recording has ended, so that the work of making spans is not timed."""
    _deferred.get().append(job)


@contextmanager
def record(name: str = "other") -> Iterator[Span]:
    """Collect every span in the block under a new root."""
    jobs: list[Callable[[], object]] = []
    token = _deferred.set(jobs)
    try:
        with _SpanTimer(Span(name, start=0.0)) as root:
            yield root
    finally:
        _deferred.reset(token)
    for job in jobs:
        job()


class _SpanTimer:
    """This context manager is a class, because a generator would add 5% to the time of a small layer."""

    __slots__ = ("_span", "_token")

    def __init__(self, timed: Span) -> None:
        self._span = timed

    def __enter__(self) -> Span:
        self._token = _current.set(self._span)
        self._span.start = perf_counter()
        return self._span

    def __exit__(self, *_: object) -> None:
        self._span.seconds = perf_counter() - self._span.start
        _current.reset(self._token)
