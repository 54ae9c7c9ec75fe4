"""One block of memory for all of a pass's tensors."""

from bisect import insort
from collections.abc import Iterable

from ..liveness import lifetimes
from .views import LINE_BYTES, Buffer, Storage, round_up


def lay_out(uses: Iterable[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Offsets for the buffers that each step in turn touches, and the arena's size.

    The largest go first, each into the lowest gap that is free throughout its storage.
    """
    lives = lifetimes([b for b in buffers if b.storage == Storage.ARENA] for buffers in uses)
    offsets: dict[Buffer, int] = {}
    placed: list[tuple[int, int, int, int]] = []  # start, end, birth, death; by rising start
    for buffer in sorted(lives, key=lambda buffer: -buffer.nbytes):
        (birth, death), size, offset = lives[buffer], round_up(buffer.nbytes, LINE_BYTES), 0
        for start, end, other_birth, other_death in placed:
            if start >= offset + size:
                break
            if end > offset and birth <= other_death and other_birth <= death:
                offset = end
        offsets[buffer] = offset
        insort(placed, (offset, offset + size, birth, death))
    return offsets, max((end for _, end, _, _ in placed), default=0)
