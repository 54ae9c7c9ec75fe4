"""When each tensor is needed. Layers, graph nodes and buffers all get their answer here."""

from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def lifetimes(uses: Iterable[Iterable[T]]) -> dict[T, tuple[int, int]]:
    """Find the first and the last step that uses each tensor. `uses` lists the tensors of each step."""
    spans: dict[T, tuple[int, int]] = {}
    for time, tensors in enumerate(uses):
        for tensor in tensors:
            first, _ = spans.get(tensor, (time, time))
            spans[tensor] = first, time
    return spans


def releases(uses: Sequence[Iterable[T]], kept: Container[T]) -> list[list[T]]:
    """For each step, the tensors that can be freed after it."""
    released: list[list[T]] = [[] for _ in uses]
    for tensor, (_, last) in lifetimes(uses).items():
        if tensor not in kept:
            released[last].append(tensor)
    return released
