"""From what a user names to one run of numbered pictures, among which are the frames of videos."""

import dataclasses
import logging
from collections import deque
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
Sources = Iterable[Source | DarknetError]  # an error stands for one that could not be listed
Ready = Callable[[], bool]  # whether the next source can be had without waiting


class InputAfterLiveError(DarknetError):
    """Inputs are read in turn, and a live one never ends."""


class VideoError(DarknetError):
    """Among the outcomes it stands for no picture: a video did not open, or did not reach its end."""


class Item(NamedTuple):
    source: Source | DarknetError
    frame_id: int
    video: str | None = None
    time: float | None = None


def is_video(path: str) -> bool:
    """Whether it gives frames: a video file, a stream, a pipeline or a camera's device."""
    return is_video_name(path) or is_stream(path) or is_camera(path)


def expanded(sources: Iterable[Source]) -> Iterator[Source | DarknetError]:
    """With each folder, glob and list replaced by its paths."""
    for source in sources:
        try:
            yield from [source] if (path := path_of(source)) is None else expand(path)
        except DarknetError as error:
            yield error


def numbered(
    sources: Sources, ready: Ready, reconnect: float = RECONNECT_SECONDS
) -> Generator[Item, None, None]:
    """With each video replaced by its frames. Whatever fails keeps its number."""
    last, remaining = 0, iter(sources)
    for source in remaining:
        if not isinstance(source, DarknetError) and (path := path_of(source)) and is_video(path):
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
        yield Item(source, last := last + 1)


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
            yield Item(picture, after + number, video.name, time)


def stamped(
    work: Callable[[Sources], Generator[Result | DarknetError, None, None]],
    items: Generator[Item, None, None],
) -> Generator[Result | DarknetError, None, None]:
    """What `work` gives for the items' sources, one outcome for each, with the items' numbers and times."""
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
