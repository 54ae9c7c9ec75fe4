"""Closing the connections that do nothing, before they use up the process's files or its memory."""

import asyncio
import os
import sys
from collections.abc import Collection
from operator import attrgetter
from time import monotonic

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 10.0
MOST_CONNECTIONS = 512
MOST_UNSENT_BYTES = 256 << 20

_SHARE_FOR_NEW = 1 / 16  # This share of a port's connections is kept for those that have no request yet.


class Connection(H11Protocol):
    """Adds an idle time-out and a limit on the number of connections to uvicorn's protocol.

    uvicorn's own time-out runs only from an answer to the next byte. The base is the h11 protocol, since
    h11 limits the size of headers, and sends an HTTP/1.0 client no chunks. httptools does neither.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.is_open = True
        self.last_active = self._last_used = monotonic()
        self.unsent = 0  # bytes, when they were last counted
        connections = still_open(self.connections)
        if len(connections) > most_connections():
            waiting = [each for each in connections if each.awaits_client and each is not self]
            _least_needed(waiting or [self]).abort()

    def data_received(self, data: bytes) -> None:
        self.last_active = monotonic()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.last_active = self._last_used = monotonic()
        super().on_response_complete()

    @property
    def awaits_client(self) -> bool:
        """Whether the client has yet to send the rest of a request, or to read an answer."""
        is_receiving = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        return is_receiving or self.transport.get_write_buffer_size() > 0

    @property
    def has_request(self) -> bool:
        """Whether a request is being served, or an answer is still to be read."""
        return self._is_being_served or self.transport.get_write_buffer_size() > 0

    @property
    def has_shown_key(self) -> bool:
        return self.has_request and bool(self.scope and self.scope["state"].get("has_shown_key"))

    @property
    def _is_being_served(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete and not self.is_refused

    @property
    def is_refused(self) -> bool:
        """Whether the request has had its answer while its body is still to come."""
        return self.conn.their_state is h11.SEND_BODY and self.conn.our_state is not h11.SEND_RESPONSE

    def close_if_idle(self, now: float) -> None:
        """Receiving headers, or the body of a refused request, does not count as use."""
        unsent = self.transport.get_write_buffer_size()
        if unsent != self.unsent:
            self.unsent = unsent
            self.last_active = self._last_used = now
        if self._is_being_served:
            self._last_used = now
        elif now - self._last_used > IDLE_SECONDS:
            self.abort()

    def abort(self) -> None:
        self.is_open = False  # uvicorn lists the connection until the event loop's next turn.
        self.transport.abort()


def _least_needed(waiting: list[Connection]) -> Connection:
    """Choose a connection to close: one with no request, then one with no key, then the longest silent.

    If only a few have no request, those are not preferred. Every connection starts with no request, so on a
    port full of stalled requests each new client would replace the one before it.
    """
    unused = [each for each in waiting if not each.has_request]
    candidates = unused if len(unused) > most_connections() * _SHARE_FOR_NEW else waiting
    return min(candidates, key=attrgetter("has_shown_key", "last_active"))


def most_connections() -> int:
    """A third of the files that the process may open, since `detector demo` has two ports."""
    if sys.platform == "win32" or (files := os.sysconf("SC_OPEN_MAX")) < 0:
        return MOST_CONNECTIONS
    return min(files // 3, MOST_CONNECTIONS)


def close_stalled(connections: Collection[object]) -> None:
    """Close the connections that are idle, and the stalled readers whose answers take too much memory."""
    now = monotonic()
    for connection in still_open(connections):
        connection.close_if_idle(now)
    readers = sorted((each for each in still_open(connections) if each.unsent), key=attrgetter("last_active"))
    unsent = sum(reader.unsent for reader in readers)
    for reader in readers[:-1]:
        if unsent > MOST_UNSENT_BYTES:
            unsent -= reader.unsent
            reader.abort()


def still_open(connections: Collection[object]) -> list[Connection]:
    return [each for each in connections if isinstance(each, Connection) and each.is_open]
