"""Turning pictures, folders, lists and videos into one sequence of numbered pictures."""

import dataclasses
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

from ..addresses import RECONNECT_SECONDS, is_stream
from ..errors import DarknetError
from ..formats.lists import expand, is_video_name
from ..vision.capture import is_camera
from ..vision.pictures import Source, path_of
from ..vision.video import Video
from .results import PictureResult

log = logging.getLogger(__name__)

Result = TypeVar("Result", bound=PictureResult)
Sources = Iterable[Source | DarknetError]  # An error stands for a source that could not be listed.
Ready = Callable[[], bool]  # whether the next source can be had without waiting


class InputAfterLiveError(DarknetError):
    """An input follows a live source. Inputs are read in turn, so it would never be read."""


class VideoError(DarknetError):
    """A video did not open, or did not reach its end. This error is not counted as a picture."""


class Item(NamedTuple):
    """A picture and its number. A frame also has its video's name, and its time in seconds."""

    source: Source | DarknetError
    frame_id: int
    video: str | None = None
    time: float | None = None


def is_video(path: str) -> bool:
    """Whether a path gives frames: a video file, a stream, a pipeline or a camera's device."""
    return is_video_name(path) or is_stream(path) or is_camera(path)


def expand_sources(sources: Iterable[Source]) -> Iterator[Source | DarknetError]:
    """Replace each folder, glob and list by its paths."""
    for source in sources:
        path = path_of(source)
        try:
            yield from [source] if path is None else expand(path)
        except DarknetError as error:
            yield error


def number_pictures(
    sources: Sources, ready: Ready, reconnect: float = RECONNECT_SECONDS
) -> Generator[Item, None, None]:
    """Replace each video by its frames, and number the pictures. An error takes a number too."""
    last = 0
    remaining = iter(sources)
    for source in remaining:
        path = None if isinstance(source, DarknetError) else path_of(source)
        if path and is_video(path):
            try:
                video = Video(path, reconnect)
                if video.live:
                    _check_nothing_follows(video, remaining, ready)
                with closing(frames_of(video, after=last)) as frames:
                    for item in frames:
                        last = item.frame_id
                        yield item
                continue
            except InputAfterLiveError:
                raise
            except DarknetError as error:
                source = VideoError(*error.args)
        last += 1
        yield Item(source=source, frame_id=last)


def skip_pictures(items: Generator[Item, None, None], paths: Iterable[str]) -> Generator[Item, None, None]:
    """Leave out each of `paths` once. A picture that is listed twice still comes the second time."""
    to_skip = Counter(map(os.path.abspath, paths))
    with closing(items):
        for item in items:
            path = os.path.abspath(item.source) if to_skip and isinstance(item.source, str) else None
            if path and to_skip[path]:
                to_skip[path] -= 1
            else:
                yield item


def _check_nothing_follows(video: Video, remaining: Iterator[object], ready: Ready) -> None:
    if not ready():
        log.warning("%s is live, so no later input is read unless it is lost", video.name)
    elif next(remaining, None) is not None:
        raise InputAfterLiveError(
            f"{video.name} is live and never ends, so the input after it would not be read; "
            "give each live source a run of its own"
        )


def frames_of(video: Video, after: int = 0, newest_only: bool = False) -> Generator[Item, None, None]:
    with closing(video.frames(newest_only)) as frames:
        for picture, number, time in frames:
            yield Item(source=picture, frame_id=after + number, video=video.name, time=time)


def process_items(
    work: Callable[[Sources], Generator[Result | DarknetError, None, None]],
    items: Generator[Item, None, None],
) -> Generator[Result | DarknetError, None, None]:
    """Run `work`, which gives one outcome for each source. Add each item's number and time to its result."""
    taken: deque[Item] = deque()

    def sources() -> Sources:
        for item in items:
            taken.append(item)
            yield item.source

    with closing(items), closing(work(sources())) as outcomes:
        for outcome in outcomes:
            _, frame_id, video, time = taken.popleft()
            if isinstance(outcome, DarknetError):
                yield outcome
            else:
                yield dataclasses.replace(outcome, frame_id=frame_id, time=time, path=video or outcome.path)
