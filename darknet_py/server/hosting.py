"""What every port shares: where it listens, who may use it, how it refuses, and how it stops."""

import asyncio
import ipaddress
import logging
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from ..errors import DarknetError

log = logging.getLogger(__name__)


class App(FastAPI):
    """Refuses in DeepStack's form, since Frigate parses every answer as JSON, whatever its status."""

    def __init__(self, api_key: str | None) -> None:
        # FastAPI's own pages load their scripts from other hosts.
        super().__init__(openapi_url=None, exception_handlers={HTTPException: _refusal})
        self.api_key = api_key

    def admits(self, request: Request, field: object = None) -> bool:
        given = field or request.headers.get("x-api-key") or request.query_params.get("api_key", "")
        return not self.api_key or secrets.compare_digest(ascii(given), ascii(self.api_key))

    def check_key(self, request: Request, field: object = None) -> None:
        if not self.admits(request, field):
            raise HTTPException(401, "the API key is wrong or missing; send it as api_key or X-API-Key")


async def _refusal(_request: Request, error: HTTPException) -> JSONResponse:
    return JSONResponse({"success": False, "error": error.detail}, error.status_code, error.headers)


class Server(uvicorn.Server):
    """Has a thread of its own, which leaves the main one and its signals to the command."""

    def __init__(self, app: App, listener: socket.socket, grace: float) -> None:
        # h11 limits the size of headers, and sends an HTTP/1.0 client no chunks. httptools does neither.
        super().__init__(
            uvicorn.Config(app, http="h11", ws="none", lifespan="off", log_config=None, access_log=False)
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

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn's own time limit cancels the requests, and prints a traceback for each.
        asyncio.get_running_loop().call_later(self._grace, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@contextmanager
def serving(app: App, host: str, port: int, grace: float) -> Iterator[Server]:
    """Port 0 is any free one. At the block's end, the requests in hand have `grace` seconds to finish."""
    with _listen(host, port) as listener:
        is_private = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        server = Server(app, listener, grace)
        try:
            if not (is_private or app.api_key):
                log.warning(
                    "%s is open to anyone who can reach it; set -api_key or DARKNET_API_KEY", server.url
                )
            yield server
        finally:
            server.should_exit = True
            server.wait()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise DarknetError(f"cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
