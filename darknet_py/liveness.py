"""When each tensor is needed. Layers, graph nodes and buffers all get their answer here."""

from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def lifetimes(uses: Iterable[Iterable[T]]) -> dict[T, tuple[int, int]]:
    """The first and the last step to touch each tensor, given those that each step in turn touches."""
    spans: dict[T, tuple[int, int]] = {}
    for time, tensors in enumerate(uses):
        for tensor in tensors:
            spans[tensor] = spans.get(tensor, (time,))[0], time
    return spans


def releases(uses: Sequence[Iterable[T]], kept: Container[T]) -> list[list[T]]:
    """For each step, the tensors that can be freed after it."""
    released: list[list[T]] = [[] for _ in uses]
    for tensor, (_, last) in lifetimes(uses).items():
        if tensor not in kept:
            released[last].append(tensor)
    return released
