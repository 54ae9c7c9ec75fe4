"""Putting off Ctrl-C and its like while the weights are being changed or saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """If a signal's handler raises in the block, finish the block and raise the exception afterwards.

    The program's own handlers still run at once, and are in place again after the block. A second exception
    is not put off, so a user who repeats Ctrl-C does not have to wait.
    """
    if threading.current_thread() is not threading.main_thread():  # Handlers run only on the main thread.
        yield
        return
    deferred: list[BaseException] = []

    def call_handler(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as interrupt:
            if deferred:
                raise
            deferred.append(interrupt)

    with ExitStack() as restore:
        for number in _STOP_SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler):
                restore.callback(signal.signal, number, handler)
                signal.signal(number, partial(call_handler, handler))
        yield
    if deferred:
        raise deferred[0]
