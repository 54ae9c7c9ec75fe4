"""Detection on Dask workers that see the same pictures. Dask schedules the chunks, and reruns lost ones."""

import dataclasses
import functools
import itertools
import logging
import os
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..addresses import public_name
from ..errors import DarknetError, import_extra
from ..formats.files import locate, wrap_os_errors
from .detections import Detections
from .detector import Detector
from .pipeline import Outcomes, Ready, Workers, run_task
from .sources import Sources

log = logging.getLogger(__name__)

distributed: Any = import_extra("distributed", "cluster")
dask: Any = import_extra("dask", "cluster")

_CHUNK = 8  # This many pictures in a task hide the millisecond that Dask takes to schedule it.
_CHUNKS_PER_WORKER = 3  # submitted and not yet collected
_CONNECT_SECONDS = 10
_PACKAGE = "darknet_py"

Outcome = Detections | DarknetError


@contextmanager
def cluster_workers(
    address: str, detector: Detector, keywords: dict[str, Any], batch: int
) -> Iterator[Workers[Detections]]:
    """Yield workers that each load `detector`'s files, with `keywords` for `Detector`.

    `address` is that of a Dask scheduler, or `local` for a cluster that lasts for the block.
    """
    keywords = keywords | {
        "thresh": detector.thresh,
        "names": detector.class_names,
        "dialect": detector.network.dialect,
    }
    with _connect(address) as client:
        yield functools.partial(_detect_on_cluster, client, detector, keywords, batch)


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    with ExitStack() as stack:
        # Dask logs a traceback for errors that it also raises.
        for dask_log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
        target = stack.enter_context(_local_cluster()) if address == "local" else address
        try:
            if address != "local":
                distributed.comm.resolve_address(address)  # A Client with a bad address would hang at exit.
            client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            name = public_name(address)
            reason = f" ({error})" if name == address else ""  # Dask's reason may quote a password.
            raise DarknetError(
                f"cannot reach a Dask scheduler at {name}{reason}; give one like tcp://host:8786, or 'local'"
            ) from None
        yield stack.enter_context(client)


@contextmanager
def _local_cluster(**settings: Any) -> Iterator[Any]:
    with (
        # By default, Dask removes a worker for good if it is down 15 seconds after any of its crashes.
        # After the last worker had been removed, the run would wait for ever.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "365 days"}),
        distributed.LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard the scheduler serves a few HTTP routes, by default on every interface.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            # Ctrl-C reaches every process of the terminal's job, and only this one should answer it.
            preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
            **settings,
        ) as workers,
    ):
        yield workers


class _ModelPlugin(distributed.WorkerPlugin):
    """The model's files. Dask hands a plug-in to each worker once, and to any that joins or restarts."""

    def __init__(self, detector: Detector, keywords: dict[str, Any]) -> None:
        self.name = f"darknet-{uuid.uuid4().hex}"
        self._keywords = dict(keywords)
        self._files = {}
        for path in filter(None, (detector.network.cfg_path, detector.network.weights_path)):
            with wrap_os_errors(path):
                self._files[os.path.abspath(path)] = Path(path).read_bytes()

    def setup(self, worker: Any) -> None:
        self._keywords["threads"] = self._keywords.get("threads") or worker.state.nthreads
        self._folder = tempfile.TemporaryDirectory(dir=worker.local_directory)
        self._loading = threading.Lock()
        self._detector: Detector | None = None

    def teardown(self, worker: Any) -> None:
        self._folder.cleanup()

    def detector(self) -> Detector:
        """The first task loads the detector, since `setup` would hold up the worker's event loop."""
        with self._loading:
            if self._detector is None:
                cfg, *weights = itertools.starmap(self._local_file, self._files.items())
                self._detector = Detector(cfg, *weights, **self._keywords)
                self._files.clear()
            return self._detector

    def _local_file(self, path: str, data: bytes) -> Path:
        """Prefer the original file to a copy, since a cfg may name a tree file beside it."""
        with suppress(OSError):
            if Path(path).read_bytes() == data:
                return Path(path)
        copy = Path(self._folder.name, Path(path).name)
        copy.write_bytes(data)
        return copy


def _detect_chunk(plugin_name: str, paths: list[str], batch: int) -> list[Outcome]:
    """This is one Dask task. The pictures themselves stay on the worker."""
    detector = distributed.get_worker().plugins[plugin_name].detector()
    return [
        found if isinstance(found, DarknetError) else dataclasses.replace(found, image=None)
        for found in run_task(detector, paths, batch)
    ]


def _detect_on_cluster(
    client: Any, detector: Detector, keywords: dict[str, Any], batch: int, paths: Sources, ready: Ready
) -> Outcomes[Detections]:
    """Yield the outcome for each path in turn, as `run_task` does."""
    plugin = _ModelPlugin(detector, keywords)
    waiting: deque[tuple[list[str], Any]] = deque()
    # Dask's futures are made and released on this thread, which gets no signals. Ctrl-C in their constructor
    # leaves one whose finaliser prints a traceback, and Ctrl-C in the finaliser is lost.
    executor = ThreadPoolExecutor(1)

    def gather_oldest() -> list[Outcome]:
        chunk, future = waiting.popleft()
        outcomes = _wait_for_chunk(chunk, future)
        executor.submit(future.release).result()
        return outcomes

    try:
        _require_package(client)
        client.register_plugin(plugin)
        if not client.nthreads():
            log.info("waiting for the cluster's first worker")
        for chunk in _chunks(paths, max(_CHUNK, batch), ready):
            absolute = [os.path.abspath(locate(path)) for path in chunk]  # Workers have other directories.
            submitted = executor.submit(
                client.submit, _detect_chunk, plugin.name, absolute, batch, pure=False
            )
            waiting.append((chunk, submitted.result()))
            max_waiting = _CHUNKS_PER_WORKER * max(len(client.nthreads()), 1)
            while waiting and (len(waiting) >= max_waiting or not ready()):
                yield from gather_oldest()
        while waiting:
            yield from gather_oldest()
    except (distributed.CancelledError, OSError) as error:
        raise DarknetError(f"lost the connection to the Dask scheduler ({error})") from error
    finally:
        executor.shutdown()
        if client.status == "running":
            with suppress(Exception):  # A dying worker may answer with any error.
                client.cancel([future for _, future in waiting])
                client.unregister_worker_plugin(plugin.name)


def _require_package(client: Any) -> None:
    """The scheduler unpickles our tasks too. A lambda is pickled by value, and needs no import."""
    is_there = lambda name: find_spec(name) is not None  # noqa: E731
    answers = {"the scheduler": client.run_on_scheduler(is_there, _PACKAGE)}
    answers |= {f"worker {address}": found for address, found in client.run(is_there, _PACKAGE).items()}
    if lacking := [place for place, found in answers.items() if not found]:
        raise _missing_package_error(", ".join(lacking))


def _missing_package_error(place: str) -> DarknetError:
    return DarknetError(f"{_PACKAGE} is missing on {place}; install it for the scheduler and every worker")


def _chunks(paths: Sources, size: int, ready: Ready) -> Iterator[list[str]]:
    chunk = []
    for path in paths:
        if not isinstance(path, str):
            raise DarknetError("-cluster spreads pictures, and not videos; run those without it")
        chunk.append(path)
        if len(chunk) == size or not ready():
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _wait_for_chunk(chunk: list[str], future: Any) -> list[Outcome]:
    try:
        outcomes = future.result()
    except distributed.KilledWorker:
        return [DarknetError(f"{path}: every worker that was given its chunk died") for path in chunk]
    except ImportError as error:
        raise _missing_package_error(f"a worker that joined later ({error})") from error
    return [
        found if isinstance(found, DarknetError) else dataclasses.replace(found, path=path)
        for path, found in zip(chunk, outcomes, strict=True)
    ]
