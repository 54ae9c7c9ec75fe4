"""HTML and SVG in which text stays text: whatever is not already `Markup` is escaped."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """A child may be a list of them. In an attribute's name _ stands for -, or ends a word of Python's."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    end = "" if name == "meta" else f"</{name}>"
    return Markup(f"<{name}{listed}>{_joined(children)}{end}")


def _joined(child: object) -> str:
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_joined, child))
    return child if isinstance(child, Markup) else escape(str(child))
