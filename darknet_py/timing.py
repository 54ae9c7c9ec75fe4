"""Named spans of time for `darknet profile`. They cost one variable look-up when nobody records."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter


@dataclass(slots=True)
class Span:
    """Time in one function, named as in C Darknet. Its own share is what its children leave."""

    name: str
    start: float  # seconds, on perf_counter's clock
    seconds: float = 0.0
    layer: int | None = None  # set on the outermost span of each layer
    children: list["Span"] = field(default_factory=list)

    @property
    def own_seconds(self) -> float:
        return self.seconds - sum(child.seconds for child in self.children)

    def walk(self) -> Iterator["Span"]:
        yield self
        for child in self.children:
            yield from child.walk()


_current: ContextVar[Span | None] = ContextVar("span", default=None)
_deferred: ContextVar[list[Callable[[], object]]] = ContextVar("deferred")
_NOT_RECORDING = nullcontext()


def current_span() -> Span | None:
    """The innermost open span, to which code that keeps its own clock may add children."""
    return _current.get()


def span(name: str, layer: int | None = None) -> AbstractContextManager[object]:
    """Time the block, if this thread is recording."""
    parent = _current.get()
    if parent is None:
        return _NOT_RECORDING
    parent.children.append(child := Span(name, 0.0, layer=layer))
    return _Opened(child)


def after_recording(job: Callable[[], object]) -> None:
    """Put off the making of spans until the clock has stopped, so that it is not itself timed."""
    _deferred.get().append(job)


@contextmanager
def record(name: str = "other") -> Iterator[Span]:
    """Collect every span in the block under a new root."""
    jobs: list[Callable[[], object]] = []
    token = _deferred.set(jobs)
    try:
        with _Opened(Span(name, 0.0)) as root:
            yield root
    finally:
        _deferred.reset(token)
    for job in jobs:
        job()


class _Opened:
    """A class, because a generator would cost a small layer a twentieth of its time."""

    __slots__ = ("_span", "_token")

    def __init__(self, opened: Span) -> None:
        self._span = opened

    def __enter__(self) -> Span:
        self._token = _current.set(self._span)
        self._span.start = perf_counter()
        return self._span

    def __exit__(self, *_: object) -> None:
        self._span.seconds = perf_counter() - self._span.start
        _current.reset(self._token)
