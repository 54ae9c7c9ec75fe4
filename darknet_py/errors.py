"""The one exception that users' mistakes raise, help with wording it, and checks of arguments."""

import math
import numbers
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

Size = tuple[int, int]  # width, height


class DarknetError(Exception):
    """A fault in a file or a setting. The message names the file, the place and the remedy."""


def near_miss(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(known), n=1, cutoff=cutoff)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The clause that ends a message about an unknown word: its near miss, or else every choice."""
    choices = sorted(known)
    meant = near_miss(word, choices)
    return f"did you mean '{meant}'?" if meant else f"choose from {', '.join(choices)}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a package that one of our extras installs, or say how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = {"PIL": "pillow"}.get(root := module.partition(".")[0], root)
        raise DarknetError(
            f"this needs the '{extra}' extra ({error}); install it with: pip install {package}"
        ) from error


def is_whole(value: object, low: int, high: float = math.inf) -> bool:
    """Whether an argument is an integer, Python's or NumPy's, from `low` to `high`."""
    return isinstance(value, numbers.Integral) and low <= int(value) <= high


def checked_size(size: object) -> Size | None:
    if size is None:
        return None
    if isinstance(size, tuple | list) and len(size) == 2 and all(is_whole(side, 1) for side in size):
        return int(size[0]), int(size[1])
    raise DarknetError(f"size must be (width, height), both whole numbers above 0, not {size!r}")


def checked_fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise DarknetError(f"{name} must be from 0 to 1, not {value}")
    return float(value)
