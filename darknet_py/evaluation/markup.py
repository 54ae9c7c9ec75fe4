"""A short way to build HTML and SVG with ElementTree, which escapes all text when it writes the tree."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element


def tag(name: str, /, *children: object, **attributes: object) -> Element:
    """Build an element. A child is an element, an iterable of elements, or else text.

    In an attribute's name, `_` stands for `-`. A final `_`, as in `class_`, is dropped.
    """
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            element.extend(list(child))
        elif len(element):
            element[-1].tail = str(child)
        else:
            element.text = str(child)
    return element
