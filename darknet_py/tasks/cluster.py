"""Detection on Dask workers that see the same pictures. Dask schedules the chunks, and reruns lost ones."""

import dataclasses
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
from ..network import model_of
from .detections import Detections
from .detector import Detector
from .pipeline import Outcomes, Ready, run_task
from .sources import Sources

log = logging.getLogger(__name__)

distributed: Any = import_extra("distributed", "cluster")
dask: Any = import_extra("dask", "cluster")

_CHUNK = 8  # pictures in a task: enough to hide Dask's millisecond or so of scheduling
_CHUNKS_PER_WORKER = 3  # in flight
_CONNECT_SECONDS = 10
_PACKAGE = "darknet_py"

Outcome = Detections | DarknetError


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, or for `local`, of a cluster that lasts for the block."""
    with ExitStack() as stack:
        # Dask logs a traceback for errors that it also raises.
        for dask_log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
        target = stack.enter_context(_local_cluster()) if address == "local" else address
        try:
            if address != "local":
                distributed.comm.resolve_address(address)  # a Client with a malformed one hangs at exit
            client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            name = public_name(address)
            reason = f" ({error})" if name == address else ""  # Dask's reason quotes pieces of the address
            raise DarknetError(
                f"cannot reach a Dask scheduler at {name}{reason}; give one like tcp://host:8786, or 'local'"
            ) from None
        yield stack.enter_context(client)


@contextmanager
def _local_cluster(**settings: Any) -> Iterator[Any]:
    with (
        # Dask retires a worker for good if it is away at the 15th second after any of its deaths,
        # and the run would wait for ever once the last had gone.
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


class _Model(distributed.WorkerPlugin):
    """The model's files. Dask hands a plug-in to each worker once, and to any that joins or restarts."""

    def __init__(self, detector: Detector, keywords: dict[str, Any]) -> None:
        model = model_of(detector.network)
        self.name = f"darknet-{uuid.uuid4().hex}"
        self._keywords: dict[str, Any] = keywords | {"dialect": detector.network.dialect}
        self._files = {}
        for path in filter(None, (model.cfg_path, model.weights_path)):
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
        """Loaded by the first task, since `setup` would hold up the worker's event loop."""
        with self._loading:
            if self._detector is None:
                cfg, *weights = itertools.starmap(self._on_disk, self._files.items())
                self._detector = Detector(cfg, *weights, **self._keywords)
                self._files.clear()
            return self._detector

    def _on_disk(self, path: str, data: bytes) -> Path:
        """The original if this worker sees it, since a cfg may name a tree file beside it; or a copy."""
        with suppress(OSError):
            if Path(path).read_bytes() == data:
                return Path(path)
        copy = Path(self._folder.name, Path(path).name)
        copy.write_bytes(data)
        return copy


def _detect(model: str, paths: list[str], batch: int) -> list[Outcome]:
    """One task. The pictures themselves stay on the worker."""
    detector = distributed.get_worker().plugins[model].detector()
    return [
        found if isinstance(found, DarknetError) else dataclasses.replace(found, image=None)
        for found in run_task(detector, paths, batch)
    ]


def spread(
    client: Any, detector: Detector, keywords: dict[str, Any], batch: int, paths: Sources, ready: Ready
) -> Outcomes[Detections]:
    """What `run_task` gives, from workers that each load `detector`'s files with `keywords`."""
    model = _Model(detector, keywords)
    waiting: deque[tuple[list[str], Any]] = deque()
    # Dask's futures are made and released where no signal arrives. Ctrl-C in their constructor leaves one
    # whose finaliser prints a traceback, and Ctrl-C in the finaliser is lost.
    helper = ThreadPoolExecutor(1)

    def gather_oldest() -> list[Outcome]:
        chunk, future = waiting.popleft()
        outcomes = _gathered(chunk, future)
        helper.submit(future.release).result()
        return outcomes

    try:
        _require_package(client)
        client.register_plugin(model)
        if not client.nthreads():
            log.info("waiting for the cluster's first worker")
        for chunk in _chunks(paths, max(_CHUNK, batch), ready):
            absolute = [os.path.abspath(locate(path)) for path in chunk]  # a worker has its own directory
            submitted = helper.submit(client.submit, _detect, model.name, absolute, batch, pure=False)
            waiting.append((chunk, submitted.result()))
            most = _CHUNKS_PER_WORKER * max(len(client.nthreads()), 1)
            while waiting and (len(waiting) >= most or not ready()):
                yield from gather_oldest()
        while waiting:
            yield from gather_oldest()
    except (distributed.CancelledError, OSError) as error:
        raise DarknetError(f"lost the connection to the Dask scheduler ({error})") from error
    finally:
        helper.shutdown()
        if client.status == "running":
            with suppress(Exception):  # whatever a dying worker answers
                client.cancel([future for _, future in waiting])
                client.unregister_worker_plugin(model.name)


def _require_package(client: Any) -> None:
    """The scheduler unpickles our tasks too. A lambda travels by value, so it runs where they cannot."""
    is_there = lambda name: find_spec(name) is not None  # noqa: E731
    answers = {"the scheduler": client.run_on_scheduler(is_there, _PACKAGE)}
    answers |= {f"worker {address}": found for address, found in client.run(is_there, _PACKAGE).items()}
    if lacking := [place for place, found in answers.items() if not found]:
        raise _lacks_package(", ".join(lacking))


def _lacks_package(place: str) -> DarknetError:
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


def _gathered(chunk: list[str], future: Any) -> list[Outcome]:
    try:
        outcomes = future.result()
    except distributed.KilledWorker:
        return [DarknetError(f"{path}: every worker that was given its chunk died") for path in chunk]
    except ImportError as error:
        raise _lacks_package(f"a worker that joined later ({error})") from error
    return [
        found if isinstance(found, DarknetError) else dataclasses.replace(found, path=path)
        for path, found in zip(chunk, outcomes, strict=True)
    ]
