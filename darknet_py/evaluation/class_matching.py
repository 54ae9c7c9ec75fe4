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
    dataset: PathLike, unknown: Sequence[str], model_names: Sequence[str], other_remedy: str
) -> DarknetError:
    """Describe the set's classes for which `find_class` has found nothing."""
    for name in unknown:
        alike = [known for known in model_names if comparable_name(known) == comparable_name(name)]
        if alike:
            return DarknetError(
                f"the class '{name}' in {dataset} could be any of the model's {list_names(alike)}; "
                "give -names FILE with a different name for each of the model's classes"
            )
    return DarknetError(
        f"{dataset} has classes that the model does not have: {list_names(unknown)}. "
        f"The model has {list_names(model_names)}.\n"
        "If they are the model's classes under other names, copy the model's list of names, change those "
        f"lines to the set's words, and give it as -names FILE. Or {other_remedy}."
    )


def count_classes(count: int) -> str:
    return "1 class" if count == 1 else f"{count} classes"


def list_names(names: Iterable[str]) -> str:
    """List the first few names for a message."""
    quoted = [f"'{name}'" for name in names]
    listed = ", ".join(quoted[:_MOST_NAMED])
    return f"{listed} and {len(quoted) - _MOST_NAMED} more" if len(quoted) > _MOST_NAMED else listed
