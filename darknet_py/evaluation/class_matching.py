"""Which of a model's classes each class of a data set is."""

from collections.abc import Iterable, Sequence

from ..datasets.class_lists import comparable_name
from ..errors import DarknetError
from ..formats.files import PathLike

_MOST_NAMED = 8


def find_class(name: str, model_names: Sequence[str]) -> int | None:
    """Return the number of the model's only class with this name, or else with another spelling of it."""
    matches = [number for number, known in enumerate(model_names) if known == name]
    if not matches:
        wanted = comparable_name(name)
        matches = [number for number, known in enumerate(model_names) if comparable_name(known) == wanted]
    return matches[0] if len(matches) == 1 else None


def mismatch_error(
    dataset: PathLike, unknown: Iterable[str], model_names: Sequence[str], other_remedy: str = ""
) -> DarknetError:
    return DarknetError(
        f"{dataset} has classes that match none of the model's, or several: {list_names(unknown)}. "
        f"The model has {list_names(model_names)}.\n"
        "Give -names FILE with the set's name for each of the model's classes, in the model's order"
        f"{other_remedy}."
    )


def list_names(names: Iterable[str]) -> str:
    """List the first few names for a message."""
    quoted = [f"'{name}'" for name in names]
    listed = ", ".join(quoted[:_MOST_NAMED])
    return f"{listed} and {len(quoted) - _MOST_NAMED} more" if len(quoted) > _MOST_NAMED else listed
