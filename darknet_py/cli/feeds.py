"""Opening the ports of `detector demo`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeVar

from .console import log
from .listening import access_with

if TYPE_CHECKING:
    from ..server.feeds import Feed, PictureFeed, RecordFeed

AnyFeed = TypeVar("AnyFeed", bound="Feed")

_GRACE_SECONDS = 1  # for viewers to take the last frames


def open_feeds(
    run: ExitStack,
    mjpeg_port: int | None,
    json_port: int | None,
    host: str,
    api_key: str | None,
    allow_host: Sequence[str],
) -> tuple["PictureFeed | None", "RecordFeed | None"]:
    """Those that have a port. They end with the run."""
    if mjpeg_port is None and json_port is None:
        return None, None
    from ..server.feeds import PictureFeed, RecordFeed
    from ..server.hosting import serving

    access = access_with(api_key, allow_host)

    def opened(feed: AnyFeed, name: str, port: int) -> AnyFeed:
        log.info("%s on %s", name, run.enter_context(serving(feed.app, host, port, _GRACE_SECONDS)).url)
        run.callback(feed.close)
        return feed

    return (
        None if mjpeg_port is None else opened(PictureFeed(access), "MJPEG", mjpeg_port),
        None if json_port is None else opened(RecordFeed(access), "JSON", json_port),
    )
