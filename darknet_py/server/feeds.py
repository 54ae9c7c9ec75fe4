"""A running video as AlexeyAB's program sends it: drawn frames as MJPEG, and records as one JSON array."""

import asyncio
import functools
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, contextmanager
from typing import ClassVar

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from ..formats.records import JSON_ARRAY, FrameRecord, frame_json
from ..vision.pictures import Picture, encode
from .access import Access, key_in
from .app import App
from .hosting import serving

log = logging.getLogger(__name__)

_GRACE_SECONDS = 1  # for viewers to take the last frames

# A part makes its bytes only when a viewer is ready for them, and not on the sender's thread.
Part = Callable[[], bytes]


class Feed(ABC):
    """Sending never waits. All viewers read one short history, and a slow viewer skips older parts."""

    NAME: ClassVar[str]
    _MEDIA_TYPE: ClassVar[str]
    _HISTORY: ClassVar[int]  # the number of parts that are kept for slow viewers

    def __init__(self, access: Access) -> None:
        self.app = App(access)
        self.app.get("/{any_path:path}")(self._watch)
        self._loop: asyncio.AbstractEventLoop | None = None  # the server's, known from the first viewer on
        self._history: deque[Part] = deque(maxlen=self._HISTORY)
        self._sent = 0
        self._changed = asyncio.Event()
        self._is_closed = False

    def close(self) -> None:
        if self._loop:  # The end must come after the parts that are on their way to the event loop.
            self._loop.call_soon_threadsafe(self._end)
        else:
            self._is_closed = True

    def _send(self, part: Part) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._add, functools.cache(part))

    def _add(self, part: Part) -> None:
        self._history.append(part)
        self._sent += 1
        self._changed.set()

    def _end(self) -> None:
        self._is_closed = True
        self._changed.set()

    async def _watch(self, request: Request) -> Response:
        self.app.access.check_key(request, key_in(request))
        self._loop = asyncio.get_running_loop()
        body = self._body(self._parts(self._sent))
        return StreamingResponse(body, headers={"Cache-Control": "no-store"}, media_type=self._MEDIA_TYPE)

    async def _parts(self, seen: int) -> AsyncIterator[bytes]:
        while seen < self._sent or not self._is_closed:
            behind = min(self._sent - seen, self._HISTORY)
            if behind:
                seen = self._sent - behind + 1
                yield await asyncio.to_thread(self._history[-behind])
            else:
                self._changed.clear()
                await self._changed.wait()

    @abstractmethod
    def _body(self, parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield the whole body of the answer to one viewer."""


class PictureFeed(Feed):
    NAME = "MJPEG"
    _MEDIA_TYPE = "multipart/x-mixed-replace; boundary=mjpegstream"
    _HISTORY = 1

    def send(self, draw: Callable[[], Picture]) -> None:
        self._send(lambda: encode(draw(), ".jpg"))

    async def _body(self, parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield b"--mjpegstream\r\n"
        async for jpeg in parts:  # A browser shows a picture only when the boundary after it has come.
            headers = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            yield headers + jpeg + b"\r\n--mjpegstream\r\n"


class RecordFeed(Feed):
    NAME = "JSON"
    _MEDIA_TYPE = "application/json"
    _HISTORY = 1000

    def send(self, frame: FrameRecord) -> None:
        self._send(lambda: frame_json(frame, one_line=False).encode(errors=JSON_ARRAY.errors))

    async def _body(self, parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield JSON_ARRAY.opening.encode()
        separator = b""
        async for record in parts:
            yield separator + record
            separator = JSON_ARRAY.separator.encode()
        yield JSON_ARRAY.closing.encode()


@contextmanager
def serving_feed(feed: Feed, host: str, port: int) -> Iterator[None]:
    """Serve a feed until the end of the block, and then end each viewer's stream properly."""
    with serving(feed.app, host, port, _GRACE_SECONDS) as server, closing(feed):
        log.info("%s on %s", feed.NAME, server.url)
        yield
