"""Where a port listens, and how it stops."""

import asyncio
import errno
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from ..errors import DarknetError
from .app import App
from .connections import Connection, close_stalled, still_open

log = logging.getLogger(__name__)

# Few connections are accepted at once, since each uses a file before another is closed to make room for it.
_ACCEPTED_AT_ONCE = 4
_BACKLOG = 2048
_GRACE_SECONDS = 60  # for the last requests of `darknet serve`
_AIRPLAY_PORTS = 5000, 7000


class Server(uvicorn.Server):
    """The server runs on its own thread, and leaves the main thread and its signals to the caller."""

    def __init__(self, app: App, listener: socket.socket, grace: float) -> None:
        settings: dict[str, Any] = {"ws": "none", "lifespan": "off", "log_config": None, "access_log": False}
        super().__init__(
            uvicorn.Config(app, loop="asyncio", http=Connection, backlog=_ACCEPTED_AT_ONCE, **settings)
        )
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._grace = grace
        self._ended = threading.Event()
        threading.Thread(target=self._work, args=[listener], name="darknet-http", daemon=True).start()

    def _work(self, listener: socket.socket) -> None:
        try:
            self.run([listener])
        finally:
            self._ended.set()

    def wait(self) -> None:
        while not self._ended.wait(0.2):  # on Windows, Ctrl-C cannot end a wait
            pass

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio has one number for the backlog and for how many it accepts
            listener.listen(_BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        close_stalled(self.server_state.connections)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn's own time limit cancels the requests, and prints a traceback for each.
        asyncio.get_running_loop().call_later(self._grace, self._abort_all)
        for connection in still_open(self.server_state.connections):
            if connection.is_refused:
                connection.abort()
        await super().shutdown(sockets)

    def _abort_all(self) -> None:
        for connection in still_open(self.server_state.connections):
            connection.abort()


@contextmanager
def serving(app: App, host: str, port: int, grace: float) -> Iterator[Server]:
    """Port 0 is any free one. At the block's end, the open requests have `grace` seconds to finish."""
    with _listen(host, port) as listener:
        is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        app.access.listen_as(host, is_loopback)
        server = Server(app, listener, grace)
        try:
            if not (is_loopback or app.access.api_key):
                log.warning(
                    "%s is open to anyone who can reach it; set -api_key or DARKNET_API_KEY", server.url
                )
            yield server
        finally:
            server.should_exit = True
            server.wait()


def serve_until_interrupted(app: App, host: str, port: int) -> None:
    """KeyboardInterrupt is the normal way for a server to end, so that is not raised again."""
    with serving(app, host, port, _GRACE_SECONDS) as server:
        try:
            log.info("listening on %s", server.url)
            server.wait()
        except KeyboardInterrupt:
            log.info("stopping, once the requests in hand are answered")
        else:
            raise DarknetError("the server has stopped by itself")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise DarknetError(f"cannot listen on {host}, port {port}: {error}{_hint(error, port)}") from None
    # Connections inherit this. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _hint(error: Exception, port: int) -> str:
    if not (isinstance(error, OSError) and error.errno == errno.EADDRINUSE):
        return ""
    if sys.platform == "darwin" and port in _AIRPLAY_PORTS:
        return "\nAirPlay Receiver uses this port; choose another, or turn that off in System Settings"
    return "\nchoose another port, or 0 for any free one"
