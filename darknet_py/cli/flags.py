"""Darknet's way with flags: whole words after one dash (or two), anywhere on the line.

Left alone, click would read `-tresh 0.3` as `-t resh`. So every line is sorted here first, and
click sees only flags that the command declares, spelt as it declares them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from ..errors import near_miss

HELP_FLAGS = ["-h", "--help"]

# The C programs' flags that every command accepts, with the number of values that each takes.
# They are dropped unless the command declares them.
_MEANINGLESS = {"nogpu": 0, "fullscreen": 0, "dont_show": 0, "cuda_debug_sync": 0, "gpus": 1, "i": 1}

_FLAG = re.compile(r"--?[^\W\d]")  # so neither a lone dash nor a negative number


class SortedLine(NamedTuple):
    flags: list[str]  # declared flags, each followed by its values
    words: list[int]  # where the positional arguments stand on the line
    faults: list[str]


def sort_line(command: click.Command, args: Sequence[str]) -> SortedLine:
    """Tell `command`'s flags and their values from its positional arguments."""
    declared = {_key(spelling): (spelling, option) for spelling, option in _spellings(command)}
    line = SortedLine([], [], [])
    at = 0
    while at < len(args):
        arg = args[at]
        at += 1
        if arg == "--":
            line.words.extend(range(at, len(args)))
            break
        if not _FLAG.match(arg):
            line.words.append(at - 1)
            continue
        typed, equals, attached = arg.partition("=")
        if (key := _key(typed)) in declared:
            spelling, option = declared[key]
            wanted = 0 if option.is_flag or option.count else option.nargs
            values = [attached] if equals else list(args[at : at + wanted])
            if len(values) != wanted or (not equals and any(_is_among(v, declared) for v in values)):
                line.faults.append(f"{typed} {'needs a value' if wanted else 'takes no value'}")
            line.flags.extend([spelling, *values])
        elif key in _MEANINGLESS:
            wanted = _MEANINGLESS[key]
        else:
            wanted = 0
            meant = near_miss(key, [*declared, *_MEANINGLESS])
            hint = (
                f"; did you mean {declared[meant][0] if meant in declared else '-' + meant}?" if meant else ""
            )
            line.faults.append(f"unknown flag {typed}{hint}")
        at += 0 if equals else wanted
    return line


def for_click(context: click.Context, args: Sequence[str]) -> list[str]:
    """The line in a form that click cannot misread."""
    line = sort_line(context.command, args)
    if line.faults:
        raise click.UsageError(line.faults[0], context)
    return [*line.flags, "--", *(args[at] for at in line.words)]


def _key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _is_among(arg: str, declared: dict[str, tuple[str, click.Option]]) -> bool:
    return arg.startswith("-") and (_key(arg) in declared or _key(arg) in _MEANINGLESS)


def _spellings(command: click.Command) -> Iterator[tuple[str, click.Option]]:
    for parameter in [click.Option(HELP_FLAGS, is_flag=True), *command.params]:
        if isinstance(parameter, click.Option):
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                yield spelling, parameter
