"""The .cfg file: a list of [sections], each with `key = value` options."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import DarknetError, suggestion
from .files import PathLike, read_text

MAX_CFG_BYTES = 4 << 20
MAX_LAYERS = 10_000
MAX_LIST_LENGTH = 8192
MAX_INTEGER = 2**31 - 1

_LINE_END = re.compile(r"\r\n|\r|\n")
_COMMENT = re.compile(r"[#;].*|(^|\s)//.*")
_HEADING = re.compile(r"\[([^\[\]]*)\]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)


Edits = dict[str, Any]  # new values, by key


class Option(NamedTuple):
    value: str
    line: int


@dataclass
class Section:
    """Options remember being asked for, so that those nobody asks for can be reported."""

    name: str
    origin: str  # the file, for messages
    line: int
    options: dict[str, Option] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set
    attached: Mapping[str, str] = field(default_factory=dict)  # texts that stand in for files it names

    def derived(self, name: str, **values: object) -> "Section":
        """A section for a part of this layer, whose faults are reported at this one's heading."""
        options = {key: Option(str(value), self.line) for key, value in values.items()}
        return Section(name, self.origin, self.line, options)

    def __contains__(self, key: str) -> bool:
        self.asked.add(key)
        return key in self.options

    def place(self, key: str | None = None) -> str:
        return f"{self.origin}:{self.options[key].line if key in self.options else self.line}"

    def fault(self, key: str | None, message: str) -> DarknetError:
        return DarknetError(f"{self.place(key)}: {message}")

    def warn(self, key: str | None, message: str) -> None:
        self.warnings[f"{self.place(key)}: {message}"] = None

    def text(self, key: str, default: str = "") -> str:
        return self.options[key].value if key in self else default

    def choice(self, key: str, default: str, choices: Collection[str]) -> str:
        word = self.text(key, default).rstrip(", \t").lower()
        if word not in choices:
            raise self.fault(key, f"unknown {key} '{word[:60]}'; {suggestion(word[:60], choices)}")
        return word

    def flag(self, key: str) -> bool:
        return key in self and self.integer(key, 0, low=-MAX_INTEGER) != 0

    def integer(self, key: str, default: int, low: int = 1, high: int = MAX_INTEGER) -> int:
        if key not in self:
            return default
        value = self._whole(key, self.text(key).rstrip(", \t"))
        if not low <= value <= high:
            bound = f"at least {low}" if value < low else f"at most {high}"
            raise self.fault(key, f"{key}={value} in [{self.name}] must be {bound}")
        return value

    def number(self, key: str, default: float) -> float:
        return self._real(key, self.text(key).rstrip(", \t")) if key in self else default

    def integers(self, key: str) -> list[int]:
        return [self._whole(key, item) for item in self._items(key)]

    def numbers(self, key: str) -> list[float]:
        return [self._real(key, item) for item in self._items(key)]

    def _items(self, key: str) -> list[str]:
        items = [item.strip() for item in self.text(key).split(",") if item.strip()]
        if len(items) > MAX_LIST_LENGTH:
            raise self.fault(key, f"{key} lists more than the limit of {MAX_LIST_LENGTH} numbers")
        return items

    def _whole(self, key: str, text: str) -> int:
        if len(text) < 10 and _INTEGER.fullmatch(text):  # as nearly all are
            return int(text)
        if re.fullmatch(r"[+-]?\d+\.0*", text):
            text = text.partition(".")[0]
        return int(self._real(key, text, _INTEGER))

    def _real(self, key: str, text: str, form: re.Pattern[str] = _NUMBER) -> float:
        written, text = text, "".join(text.split())
        if re.search(r"\d\s+\.?\d", written):
            raise self.fault(
                key,
                f"'{written[:60]}' in {key} is not one number; "
                f"add the missing comma, or write {text[:60]}, as C Darknet reads it",
            )
        if not (match := form.match(text)):
            raise self.fault(key, f"{key} must be a number, not '{text[:60]}'")
        value = float(match[0])
        if not math.isfinite(value) or abs(value) > 3e38:
            raise self.fault(key, f"{key} is too large")
        if match[0] != text:
            self.warn(key, f"'{text[:60]}' in {key} is read as {match[0]}, as C Darknet reads it")
        return value


def read_cfg_text(path: PathLike) -> str:
    # Only a comment can hold anything but ASCII, so its encoding does not matter.
    return read_text(path, MAX_CFG_BYTES, errors="replace")


def parse_cfg(text: str, origin: str) -> list[Section]:
    """The sections of a cfg, [net] first."""
    if text.lstrip().startswith(("<", "{", "version https://git-lfs")):
        raise DarknetError(f"{origin}:1: this is a web page or a link, not a cfg; download the raw file")
    sections: list[Section] = []
    for number, written in enumerate(_LINE_END.split(text), 1):
        if not (line := _COMMENT.sub("", written).strip().strip("\x1a\ufeff")):
            continue
        if heading := _HEADING.fullmatch(line):
            if len(sections) > MAX_LAYERS:
                raise DarknetError(f"{origin}:{number}: the cfg is past the limit of {MAX_LAYERS} layers")
            sections.append(Section("".join(heading[1].split()).lower(), origin, number))
        elif "=" in line and sections and line[0] != "[":
            _add_option(sections[-1], line, number)
        elif len(sections) == 1 and line.lower() in ("testing", "training"):
            continue  # labels in the stock [net], which get uncommented along with the lines below them
        else:
            expected = "[section] or key = value" if sections else "[net], the first section of a cfg"
            raise DarknetError(f"{origin}:{number}: expected {expected}, not {line[:60]!r}")
    if not sections or sections[0].name not in ("net", "network"):
        line_number = sections[0].line if sections else 1
        raise DarknetError(f"{origin}:{line_number}: a cfg must start with a [net] section")
    return sections


def edited(text: str, edits: Iterable[tuple[Section, Edits]]) -> str:
    """The cfg that these sections were parsed from, with new values. Its other lines stay as they are."""
    lines = _LINE_END.split(text)
    for section, values in edits:
        last = max((option.line for option in section.options.values()), default=section.line)
        for key in sorted(values, key=lambda key: key not in section.options):
            if key in section.options:
                lines[section.options[key].line - 1] = f"{key}={values[key]}"
            else:
                lines[last - 1] += f"\n{key}={values[key]}"
    return "\n".join(lines)


def _add_option(section: Section, line: str, number: int) -> None:
    key, _, value = line.partition("=")
    key, option = "".join(key.split()).lower(), Option(value.strip(), number)
    if not option.value:
        section.warnings[f"{section.origin}:{number}: '{key}' has no value, so its default applies"] = None
        return
    first = section.options.setdefault(key, option)
    if first is not option and "".join(first.value.split()) != "".join(option.value.split()):
        message = f"'{key}' is repeated; the first, on line {first.line}, wins"
        section.warnings[f"{section.origin}:{number}: {message}"] = None
