"""Checks of the arguments that `init` and `train` both take."""

import math
from collections.abc import Callable
from typing import SupportsInt, cast

from ..errors import DarknetError, is_whole


def checked_whole(name: str, value: object, low: int, high: float = math.inf) -> int:
    if not is_whole(value, low, high):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise DarknetError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(cast(SupportsInt, value))


def checked_callback(name: str, value: object) -> Callable[..., object]:
    """None stands for a function that does nothing."""
    if value is None:
        return lambda *_: None
    if not callable(value):
        raise DarknetError(f"{name} must be a function or None, not {value!r}")
    return value
