"""SIGTERM and SIGHUP end a command as Ctrl-C does, and none of them cuts an output short."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_ECHO_SECONDS = 1  # `timeout`, systemd and a closing terminal each send one request as two signals


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.status = 128 + number  # as a shell reports it


class _Listener:
    def __init__(self) -> None:
        self.first = math.inf  # when the first signal came
        self.holds = 0
        self.held: Stopped | None = None

    def hear(self, number: int, _frame: object) -> None:
        if self.first == math.inf:
            self.first = monotonic()
            if not self.holds:
                raise Stopped(number)
            self.held = Stopped(number)
        elif monotonic() > self.first + _ECHO_SECONDS:  # whoever asks again will not wait
            raise Stopped(number)


_listener = _Listener()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise `Stopped` in the block at a signal, unless that is being ignored, as under nohup."""
    global _listener
    _listener = _Listener()
    with ExitStack() as restoring:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                restoring.callback(signal.signal, number, signal.signal(number, _listener.hear))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off a stop until the end of the block."""
    _listener.holds += 1
    try:
        yield
    finally:
        _listener.holds -= 1
    if not _listener.holds and (stop := _listener.held):
        _listener.held = None
        raise stop
