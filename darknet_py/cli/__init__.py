"""The `darknet` command. This package is the only one that prints or exits.

A command is a module here that exposes a click command named `command`, and has a row in
commands.py. It declares each flag once, in Darknet's spelling (see declare.py), and
imports NumPy and OpenCV inside its function, so that `--help` stays quick. It fails by raising a
DarknetError (exit status 1) or a click.UsageError (2), or calls `context.exit(1)` when it has
reported failed items itself.
"""

import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from ..addresses import public_name, without_passwords
from ..errors import DarknetError
from ..formats.files import protecting_inputs
from .commands import command_first, root
from .console import logging_to_stderr
from .signals import Stopped, stopping_on_signals

# A shell reports SIGINT and SIGPIPE with these statuses.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_NO_READER = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


def main(args: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Class and file names come in any script, and Windows would give a pipe a code page.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    args = list(sys.argv[1:] if args is None else args)
    try:
        with logging_to_stderr(), stopping_on_signals(), protecting_inputs():
            status = _run(args)
        sys.stdout.flush()
        return status
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "darknet"
        return _fail(f"{_with_public_names(error.format_message(), args)}\nSee '{path} --help'.", 2)
    except (DarknetError, click.ClickException) as error:
        return _fail(str(error))
    except (KeyboardInterrupt, click.Abort) as stop:
        with suppress(OSError):  # After SIGHUP, the terminal is gone.
            click.echo("\ninterrupted", err=True)
        return stop.status if isinstance(stop, Stopped) else _INTERRUPTED
    except OSError as error:
        _discard_stdout()  # Standard output may be the file that failed, as on a full disk.
        return _PIPE_CLOSED if error.errno in _NO_READER else _fail(str(error))
    except MemoryError:
        return _fail("out of memory; try a smaller -size or -batch")
    except ImportError as error:
        if not any(library in str(error) for library in ("libGL", "libglib", "libgthread", "libxcb")):
            raise
        return _fail(
            f"OpenCV cannot load a system library ({error})\n"
            "Install it (Debian, Ubuntu: apt install libgl1 libglib2.0-0), "
            "or replace opencv-python with opencv-python-headless."
        )


def _run(args: list[str]) -> int:
    if "_DARKNET_COMPLETE" in os.environ:
        root.main([], "darknet")  # This answers the shell, and exits.
    try:
        with root.make_context("darknet", command_first(args) or ["--help"]) as context:
            root.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    return 0 if args else 2


def _with_public_names(message: str, args: Sequence[str]) -> str:
    """Hide passwords in click's message. Only `args` show where an address that has spaces ends."""
    values = [arg.partition("=")[2] if arg.startswith("-") else arg for arg in args]
    for value in sorted(values, key=len, reverse=True):
        name = public_name(value)
        if name != value:
            message = message.replace(repr(value)[1:-1], name).replace(value, name)
    return message


def _fail(message: str, status: int = 1) -> int:
    click.echo(f"error: {without_passwords(message)}", err=True)
    return status


def _discard_stdout() -> None:
    """Keep Python's own flush at exit from failing a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
