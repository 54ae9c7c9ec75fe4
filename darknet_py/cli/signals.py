"""SIGTERM and SIGHUP end a command as Ctrl-C does, and none of them cuts an output short."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# `timeout`, systemd and a closing terminal each send two signals. Signals this close count as one.
_DUPLICATE_SECONDS = 1


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.status = 128 + number  # as a shell reports it


class _SignalHandler:
    def __init__(self) -> None:
        self.first = math.inf  # when the first signal came
        self.open_blocks = 0  # the number of open `uninterrupted` blocks
        self.delayed: Stopped | None = None

    def handle(self, number: int, _frame: object) -> None:
        if self.first == math.inf:
            self.first = monotonic()
            if not self.open_blocks:
                raise Stopped(number)
            self.delayed = Stopped(number)
        elif monotonic() > self.first + _DUPLICATE_SECONDS:  # A second request stops at once.
            raise Stopped(number)


_handler = _SignalHandler()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise `Stopped` in the block at a signal, unless that is being ignored, as under nohup."""
    global _handler
    _handler = _SignalHandler()
    with ExitStack() as restoring:
        is_main_thread = threading.current_thread() is threading.main_thread()  # No other may set handlers.
        for number in _SIGNALS:
            if is_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous = signal.signal(number, _handler.handle)
                restoring.callback(signal.signal, number, previous)
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay a stop until the end of the block."""
    _handler.open_blocks += 1
    try:
        yield
    finally:
        _handler.open_blocks -= 1
    stop = _handler.delayed
    if stop and not _handler.open_blocks:
        _handler.delayed = None
        raise stop
