"""From a request to a turn at the detector, within limits that keep one client from harming the rest."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fastapi import Request, Response
from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from ..errors import DarknetError
from ..vision.headers import declared_size
from .hosting import App

# A damaged form is for its sender to hear of, and not for the server's log.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())

_WORKERS = 3  # while one has the network, the others decode and draw

Fields = dict[str, str]  # of the query and the form
Job = Callable[[bytes], Response]  # given a picture file


class Limits(NamedTuple):
    body_bytes: int = 32 << 20
    all_bodies_bytes: int = 256 << 20
    upload_seconds: float = 30
    pixels: int = 64_000_000
    queue: int = 64  # pictures that are waiting or being worked on


class Intake:
    """An upload has no place in the queue until it is whole, so one that stalls costs only its bytes."""

    def __init__(self, app: App, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._pool = ThreadPoolExecutor(_WORKERS, "darknet-serve")
        self._turns = asyncio.Semaphore(_WORKERS)
        self._held: dict[int, int] = {}  # the bytes of each request's body so far
        self.queued = 0

    async def answer(self, request: Request, plan: Callable[[Fields], Job]) -> Response:
        """`plan` checks the fields at once, and its job runs on another thread when its turn comes."""
        try:
            self._check_queue()
            picture, fields = await asyncio.wait_for(self._read(request), self._limits.upload_seconds)
            self._app.check_key(request, fields.get("api_key"))
            self._check_picture(picture)
            return await self._in_turn(request, plan(fields), picture)
        except DarknetError as error:
            raise HTTPException(400, str(error)) from None
        except (MultiPartException, FormParserError) as error:  # older Starlettes let the second through
            raise HTTPException(400, f"the form is damaged: {error}") from None
        except asyncio.TimeoutError:
            raise HTTPException(408, f"the body took over {self._limits.upload_seconds:g} seconds") from None
        except ClientDisconnect:
            return Response(status_code=400)
        finally:
            self._held.pop(id(request), None)

    async def _read(self, request: Request) -> tuple[bytes, Fields]:
        """The picture is a form's `image`, or else the whole body."""
        self._check_body(int(request.headers.get("content-length", 0)))
        fields = dict(request.query_params)
        if not request.headers.get("content-type", "").lower().startswith("multipart/"):
            return b"".join([chunk async for chunk in self._chunks(request)]), fields
        parser = MultiPartParser(request.headers, self._chunks(request), max_files=8, max_fields=32)
        parser.spool_max_size = self._limits.body_bytes  # so that nothing goes to disk
        form = await parser.parse()
        try:
            if (image := form.get("image")) is None or isinstance(image, str):
                raise DarknetError("the form has no file named image; with curl, write -F image=@dog.jpg")
            texts = {name: value for name, value in form.items() if isinstance(value, str)}
            return await image.read(), fields | texts
        finally:
            await form.close()

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        length = 0
        async for chunk in request.stream():
            self._held[id(request)] = length = length + len(chunk)
            self._check_body(length)
            if sum(self._held.values()) > self._limits.all_bodies_bytes:
                raise _busy(f"over {self._limits.all_bodies_bytes:,} bytes")
            yield chunk

    async def _in_turn(self, request: Request, job: Job, picture: bytes) -> Response:
        self._check_queue()
        self.queued += 1
        try:
            async with self._turns:
                # Frigate gives up after 0.1 s. Work for clients that have gone would make the next late too.
                if await request.is_disconnected():
                    raise ClientDisconnect
                return await asyncio.wrap_future(self._pool.submit(job, picture))
        finally:
            self.queued -= 1

    def _check_queue(self) -> None:
        if self.queued >= self._limits.queue:
            raise _busy(f"{self.queued} pictures")

    def _check_body(self, length: int) -> None:
        if length > self._limits.body_bytes:
            raise HTTPException(413, f"the body is over the limit of {self._limits.body_bytes:,} bytes")

    def _check_picture(self, picture: bytes) -> None:
        """A few bytes can decode to gigabytes, so only formats whose size we can read are let in."""
        if (size := declared_size(picture)) is None:
            raise DarknetError("the picture is damaged, or is not JPEG, PNG, WebP, BMP, GIF, TIFF or PNM")
        if size[0] * size[1] > self._limits.pixels:
            over = "the picture is {}x{}, over the limit of {:,} pixels"
            raise HTTPException(413, over.format(*size, self._limits.pixels))


def _busy(load: str) -> HTTPException:
    return HTTPException(503, f"the server has {load} in hand; try again", {"Retry-After": "1"})
