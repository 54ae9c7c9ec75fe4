"""Recognising the frames that a server sends again after a reconnection, as it does with a file."""

import zlib
from array import array

import cv2

from .pictures import Picture

_MOST_CHECKSUMS = 1 << 20  # This is about ten hours. If all those frames come again, so will the rest.
_ROW_STEP = 4
_THUMBNAIL_SIZE = 16, 16
_CODEC_NOISE = 12  # levels of 255, in a thumbnail


class FrameHistory:
    """A checksum of each frame so far, from the start of a connection."""

    def __init__(self) -> None:
        self.has_motion = False  # A still picture looks the same from a camera as from a file.
        self.repeats = 0  # how many of this connection's first frames had come before
        self._checksums = array("I")
        self._length = self._earlier_length = 0
        self._is_comparing = False
        self._first_thumbnail: Picture | None = None

    def rewind(self, compare: bool) -> None:
        """Start on a new connection. Without `compare`, all its frames count as new."""
        if not compare:
            self._keep(0)
        self.repeats = 0
        self._earlier_length = self._length
        self._is_comparing = compare

    @property
    def came_again(self) -> bool:
        """Whether this connection has given all the earlier frames, and no other."""
        return self._is_comparing and self.repeats == self._length

    @property
    def is_resumed(self) -> bool:
        """Whether most earlier frames came again. A few may be just the logo that a camera starts with."""
        return self.repeats > self._earlier_length / 2

    def add(self, picture: Picture) -> bool:
        """Return whether the picture is new."""
        checksum = zlib.crc32(picture[::_ROW_STEP].tobytes())
        if self._is_comparing:
            if self._is_next(checksum):
                self.repeats += 1
                return False
            self._is_comparing = False
            self._keep(self.repeats)
        if self._length < _MOST_CHECKSUMS:
            self._checksums.append(checksum)
        self._length += 1
        self.has_motion = self.has_motion or self._differs_from_first(picture)
        return True

    def _is_next(self, checksum: int) -> bool:
        if self.repeats == self._length:
            return False
        # The last frames before a drop may be damaged, so those are not compared.
        if self.is_resumed or self.repeats >= _MOST_CHECKSUMS:
            return True
        return self._checksums[self.repeats] == checksum

    def _keep(self, length: int) -> None:
        del self._checksums[length:]
        self._length = length
        if length == 0:
            self.has_motion = False
            self._first_thumbnail = None

    def _differs_from_first(self, picture: Picture) -> bool:
        thumbnail = cv2.resize(picture[::_ROW_STEP], _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if self._first_thumbnail is None:
            self._first_thumbnail = thumbnail
        return cv2.norm(thumbnail, self._first_thumbnail, cv2.NORM_INF) > _CODEC_NOISE
