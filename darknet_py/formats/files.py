"""Finding, reading and writing files, with every failure turned into a DarknetError."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import DarknetError

PathLike = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parent.parent
# An installed package holds cfg/ and data/ in _bundled; a checkout has them beside the package.
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def locate(path: PathLike) -> Path:
    """The path itself, or the bundled cfg/NAME or data/NAME when there is no such file here."""
    path = Path(path)
    names_a_bundled_folder = len(path.parts) == 2 and path.parts[0] in ("cfg", "data")
    if names_a_bundled_folder and not os.path.exists(path) and os.path.isfile(BUNDLED / path):
        return BUNDLED / path
    return path


@contextmanager
def wrap_os_errors(path: PathLike, action: str = "read") -> Iterator[None]:
    """Report an operating-system failure in the block as a fault of `path`."""
    if "\0" in os.fspath(path):
        raise DarknetError(f"cannot {action} {os.fspath(path)!r}: a path cannot hold a NUL character")
    try:
        yield
    except OSError as error:
        raise DarknetError(f"cannot {action} {path}: {error.strerror or error}") from error


def read_text(path: PathLike, max_bytes: int, errors: str = "strict") -> str:
    """A UTF-8 file's text, without its byte-order mark. `errors` is as for `bytes.decode`."""
    with wrap_os_errors(path), open(path, "rb") as file:
        data = file.read(max_bytes + 1)
    if b"\0" in data:
        raise DarknetError(f"{path} is binary or UTF-16, not UTF-8 text; check the path, or save it as UTF-8")
    if len(data) > max_bytes:
        raise DarknetError(f"{path} is larger than the limit of {max_bytes >> 20} MiB for this kind of file")
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DarknetError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block succeeds.

    A link is followed. A pipe or a device, such as /dev/stdout, is written directly and never replaced.
    """
    with wrap_os_errors(path, "write"):
        if Path(path).is_fifo() or Path(path).is_char_device():
            yield Path(path)
            return
        target = Path(os.path.realpath(path))
        temporary = target.parent / f".{os.urandom(6).hex()}{Path(path).suffix}"
        try:
            yield temporary
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)


def make_folder(path: PathLike) -> None:
    with wrap_os_errors(path, "make the folder"):
        Path(path).mkdir(parents=True, exist_ok=True)


def refuse_to_replace(output: PathLike, *inputs: PathLike | None) -> None:
    """Raise if writing `output` would destroy one of the inputs, under any of its names."""
    if os.path.exists(output):
        for source in inputs:
            if source is not None and os.path.exists(source) and os.path.samefile(output, source):
                raise DarknetError(f"{output} is also an input; choose another name for the output")
