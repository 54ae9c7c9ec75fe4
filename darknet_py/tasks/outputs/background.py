"""Writing files on other threads, while the network works on the next picture."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager

from ...errors import DarknetError

# A caller that turns signals into exceptions passes such a function, to delay them until a write has ended.
Uninterrupted = Callable[[], AbstractContextManager[object]]

_THREADS = 4


class BackgroundJobs:
    """Runs a few jobs at a time. The error of a job is raised later, or is passed to `on_error`."""

    def __init__(
        self, on_error: Callable[[DarknetError], object] | None = None, threads: int = _THREADS
    ) -> None:
        self._on_error = on_error
        self._max_pending = 2 * threads + 2
        self._pool = ThreadPoolExecutor(threads, "darknet-write")
        self._pending: deque[Future[object] | Callable[[], object]] = deque()  # jobs and callbacks, in order

    def submit(self, job: Callable[..., object], *args: object) -> None:
        self._pending.append(self._pool.submit(job, *args))
        self.wait(self._max_pending)

    def call_when_done(self, callback: Callable[[], object]) -> None:
        """Call `callback` on the caller's thread, after all the jobs that were submitted before it."""
        self._pending.append(callback)
        self.wait(self._max_pending)

    def wait(self, max_pending: int = 0) -> None:
        """Collect the jobs that have ended, and wait for more until at most `max_pending` are left."""
        while self._pending:
            oldest = self._pending[0]
            is_running = isinstance(oldest, Future) and not oldest.done()
            if is_running and len(self._pending) <= max_pending:
                return
            try:
                self._finish(self._pending.popleft())
            except Exception:
                # The later callbacks would write records for files that are missing.
                self._pending.clear()
                raise

    def close(self) -> None:
        with self._pool:
            self.wait()

    def _finish(self, job: Future[object] | Callable[[], object]) -> None:
        if not isinstance(job, Future):
            job()
            return
        try:
            job.result()
        except DarknetError as error:
            if self._on_error is None:
                raise
            self._on_error(error)
