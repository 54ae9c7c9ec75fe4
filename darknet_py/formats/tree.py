"""The .tree file: a hierarchy of classes, one `name parent` a line, with -1 as the parent of a root."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError
from .files import PathLike, read_text

MAX_TREE_BYTES = 16 << 20


@dataclass(frozen=True)
class Tree:
    parents: NDArray[np.intp]  # each class's parent is an earlier class, or -1
    text: str = ""  # the contents of the .tree file

    def __len__(self) -> int:
        return len(self.parents)

    @property
    def group_starts(self) -> NDArray[np.intp]:
        """The index at which each group of siblings begins. A group shares one softmax."""
        return np.flatnonzero(np.diff(self.parents, prepend=-2))

    @property
    def leaves(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(len(self)), self.parents)


def read_tree(path: PathLike) -> Tree:
    return parse_tree(read_text(path, MAX_TREE_BYTES), str(path))


def parse_tree(text: str, origin: str) -> Tree:
    parents: list[int] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"\s*\S.*\s(-1|\d{1,9})\s*", line)
        if not match or int(match[1]) >= len(parents):
            raise DarknetError(f"{origin}:{number}: expected a name, then an earlier class's index or -1")
        parents.append(int(match[1]))
    return Tree(np.array(parents, np.intp), text)
