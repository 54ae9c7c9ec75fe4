"""What the routes of every port share: the check of who is asking, and the form of a refusal."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .access import Access


class App(FastAPI):
    def __init__(self, access: Access) -> None:
        # FastAPI's own pages load their scripts from other hosts.
        super().__init__(
            openapi_url=None, exception_handlers={HTTPException: _refuse, ClientDisconnect: _ignore}
        )
        self.access = access
        self.add_middleware(_AllowedHostsCORS, access=access)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        drainer = _BodyDrainer(request, receive, send)
        try:
            self.access.check_site(request)
        except HTTPException as error:
            await refusal(error)(scope, drainer.receive, drainer.send)
        else:
            await super().__call__(scope, drainer.receive, drainer.send)


def refusal(error: HTTPException) -> JSONResponse:
    """An error in DeepStack's form, since Frigate parses every answer as JSON, whatever its status."""
    return JSONResponse({"success": False, "error": error.detail}, error.status_code, error.headers)


async def _refuse(_request: Request, error: HTTPException) -> Response:
    return refusal(error)


async def _ignore(_request: Request, _error: ClientDisconnect) -> Response:
    return Response(status_code=400)


class _AllowedHostsCORS(CORSMiddleware):
    """Lets web pages from the hosts of -allow_host read the answers."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        super().__init__(app, allow_methods=["GET", "HEAD", "POST"], allow_headers=["*"])
        self._access = access

    def is_allowed_origin(self, origin: str) -> bool:
        return self._access.allows_origin(origin)


class _BodyDrainer:
    """Sends an early answer at once, but ends it only when the rest of the request has been thrown away.

    A socket that is closed with bytes unread is reset, and its client sees that in place of the answer.
    """

    def __init__(self, request: Request, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._has_more_body = "content-length" in request.headers or "transfer-encoding" in request.headers

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_more_body = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if self._has_more_body and message["type"] == "http.response.body" and not message.get("more_body"):
            await self._send({**message, "more_body": True})
            while self._has_more_body:
                await self.receive()
            message = {"type": "http.response.body"}
        await self._send(message)
