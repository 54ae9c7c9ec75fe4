"""Reading flags as Darknet does: whole words after one dash (or two), anywhere on the line.

Left alone, click would read `-tresh 0.3` as `-t resh`. So every line is sorted here first, and
click sees only flags that the command declares, spelt as it declares them.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from ..addresses import is_stream
from ..errors import near_miss
from .c_flags import HARMLESS, ignored_by
from .console import log

HELP_FLAGS = ["-h", "--help"]

_FLAG = re.compile(r"--?[^\W\d]")  # A lone dash and a negative number are not flags.
_MAY_TAKE_AN_ADDRESS = ("url", "cluster", "allow_host", "seed", "api_key")  # The last two take any text.


class SortedLine(NamedTuple):
    flags: list[str]  # declared flags, each followed by its values
    words: list[int]  # where the positional arguments stand on the line
    errors: list[str]
    notes: list[str]


def sort_line(name: str, command: click.Command, args: Sequence[str]) -> SortedLine:
    """Tell `command`'s flags and their values from its positional arguments."""
    declared = {_key(spelling): (spelling, option) for spelling, option in _spellings(command)}
    ignored = ignored_by(name)
    line = SortedLine(flags=[], words=[], errors=[], notes=[])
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
        key = _key(typed)
        next_arg = args[at] if at < len(args) else ""
        is_height = arg == "-h" and "h" in ignored and next_arg.isdigit()  # Otherwise -h asks for help.
        if key in declared and not is_height:
            spelling, option = declared[key]
            wanted = 0 if option.is_flag or option.count else option.nargs
            if (option.metavar or "").startswith("[") and not equals:  # The value is optional: -tile [WxH]
                wanted = 1 if _is_size(next_arg) else 0
            values = [attached] if equals else list(args[at : at + wanted])
            if len(values) != wanted or (not equals and any(_is_known_flag(v, declared) for v in values)):
                line.errors.append(f"{typed} {'needs a value' if wanted else 'takes no value'}")
            elif key not in _MAY_TAKE_AN_ADDRESS and any(map(is_stream, values)):
                # The flag's own error would quote pieces of the value, and so of a password.
                line.errors.append(f"{typed} does not take an address")
            line.flags.extend([spelling, *values])
        elif key in ignored:
            wanted, note = ignored[key]
            if note:
                line.notes.append(note)
        else:
            wanted = 0
            line.errors.append(f"unknown flag {typed}{_spelling_hint(key, declared)}")
        if not equals:
            at += wanted
    return line


def for_click(name: str, context: click.Context, args: Sequence[str]) -> list[str]:
    """The line in a form that click cannot misread."""
    line = sort_line(name, context.command, args)
    if line.errors:
        raise click.UsageError(line.errors[0], context)
    for note in line.notes:
        log.warning("%s", note)
    return [*line.flags, "--", *(args[at] for at in line.words)]


def _spelling_hint(key: str, declared: dict[str, tuple[str, click.Option]]) -> str:
    meant = near_miss(key, [*declared, *HARMLESS])
    if not meant:
        return ""
    spelling = declared[meant][0] if meant in declared else f"-{meant}"
    return f"; did you mean {spelling}?"


def _is_size(arg: str) -> bool:
    return bool(re.fullmatch(r"\d+([xX]\d+)?", arg)) and not os.path.exists(arg)


def _key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _is_known_flag(arg: str, declared: dict[str, tuple[str, click.Option]]) -> bool:
    return arg.startswith("-") and (_key(arg) in declared or _key(arg) in HARMLESS)


def _spellings(command: click.Command) -> Iterator[tuple[str, click.Option]]:
    for parameter in [click.Option(HELP_FLAGS, is_flag=True), *command.params]:
        if isinstance(parameter, click.Option):
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                yield spelling, parameter
