"""Receiving pictures within a memory budget, which no stalled or unauthorised client can use up."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from fastapi import Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from .access import Access, key_in
from .limits import Limits, busy

# A damaged form is reported to its sender, and not in the server's log.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())

Fields = dict[str, str]  # of the query and the form


class Upload:
    reading: asyncio.Task[None]

    def __init__(self, request: Request) -> None:
        self.request = request
        self.picture = b""  # a form's file named `image`, or else the whole body
        self.fields: Fields = dict(request.query_params)
        self.has_key = False
        self.length = 0  # of the body so far
        self.last_active = monotonic()


class Uploads:
    def __init__(self, access: Access, limits: Limits) -> None:
        self._access = access
        self._limits = limits
        self._held: set[Upload] = set()

    @asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[Upload]:
        """Yield a whole upload that has the key. Its bytes count against the budget until the block ends."""
        upload = Upload(request)
        upload.reading = asyncio.create_task(self._read(upload))
        self._held.add(upload)
        try:
            await asyncio.wait([upload.reading], timeout=self._limits.upload_seconds)
            if not upload.reading.done():
                raise HTTPException(408, f"the body took over {self._limits.upload_seconds:g} seconds")
            if upload.reading.cancelled():
                raise busy(f"over {self._limits.all_bodies_bytes:,} bytes")
            upload.reading.result()
            yield upload
        finally:
            self._held.discard(upload)
            upload.reading.cancel()
            # The task's error refers back to the upload, which would wait for the garbage collector.
            del upload.reading, upload.picture, upload.fields

    async def _read(self, upload: Upload) -> None:
        headers = upload.request.headers
        key = key_in(upload.request)
        is_form = headers.get("content-type", "").lower().startswith("multipart/")
        if key or not is_form:  # A form may have the key in one of its fields.
            self._access.check_key(upload.request, key)
        upload.has_key = self._access.is_key(key)
        self._check_length(int(headers.get("content-length", 0)))
        if is_form:
            await self._read_form(upload)
        else:
            upload.picture = b"".join([chunk async for chunk in self._chunks(upload)])

    async def _read_form(self, upload: Upload) -> None:
        async def chunks() -> AsyncGenerator[bytes, None]:
            """Frigate and Home Assistant send the key before the picture, so it can be judged early."""
            async for chunk in self._chunks(upload):
                yield chunk
                key = None if upload.has_key else dict(parser.items).get("api_key")
                if isinstance(key, str):
                    self._access.check_key(upload.request, key)
                    upload.has_key = True

        parser = MultiPartParser(upload.request.headers, chunks(), max_files=8, max_fields=32)
        parser.spool_max_size = self._limits.body_bytes  # Then nothing is written to disk.
        try:
            form = await parser.parse()
            upload.fields |= {name: value for name, value in form.items() if isinstance(value, str)}
            image = form.get("image")
            if isinstance(image, UploadFile):
                upload.picture = await image.read()
        except (MultiPartException, FormParserError) as error:  # Older Starlette raises the second.
            raise HTTPException(400, f"the form is damaged: {error}") from None
        finally:  # An error's traceback keeps the parser for as long as the client goes on sending.
            await FormData(parser.items).close()
            parser.items.clear()
        if not upload.has_key:
            self._access.check_key(upload.request, upload.fields.get("api_key"))

    async def _chunks(self, upload: Upload) -> AsyncGenerator[bytes, None]:
        async for chunk in upload.request.stream():
            upload.length += len(chunk)
            upload.last_active = monotonic()
            self._check_length(upload.length)
            self._make_room()
            yield chunk

    def _make_room(self) -> None:
        """Cancel unfinished uploads: first those that have shown no key, and then the longest silent."""
        while sum(upload.length for upload in self._held) > self._limits.all_bodies_bytes:
            unfinished = (upload for upload in self._held if upload.length and not upload.reading.done())
            dropped = min(unfinished, key=lambda upload: (upload.has_key, upload.last_active))
            dropped.reading.cancel()
            self._held.remove(dropped)

    def _check_length(self, length: int) -> None:
        if length > self._limits.body_bytes:
            raise HTTPException(413, f"the body is over the limit of {self._limits.body_bytes:,} bytes")
