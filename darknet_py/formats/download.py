"""Downloading published weights, and checking them."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from http.client import HTTPException, InvalidURL
from pathlib import Path

from ..addresses import public_name
from ..errors import DarknetError
from .files import PathLike, atomic_write, make_folder, protecting_inputs, wrap_os_errors
from .published import PUBLISHED, Published
from .web import open_url

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18

# This function is called with the size of each chunk. When an address fails, it gets minus their sum.
Progress = Callable[[int], object]


class _AddressError(Exception):
    """One address has failed, but the next may work. A fault of the disk is a DarknetError instead."""


@protecting_inputs()
def pull(
    name: str, outdir: PathLike, *, url: str | None, timeout: float, overwrite: bool, progress: Progress
) -> Path:
    """Download a model of `PUBLISHED` to NAME.weights, and return its path. `url` replaces its addresses."""
    published = PUBLISHED[name]
    if url:
        published = replace(published, urls=(url,))
    path = Path(outdir, f"{name}.weights")
    make_folder(outdir)
    download(published, path, timeout=timeout, overwrite=overwrite, progress=progress)
    return path


def download(
    published: Published, path: Path, *, timeout: float, overwrite: bool, progress: Progress
) -> None:
    """Make `path` hold the published file, unless it does already.

    An address fails if it is silent for `timeout` seconds, or sends anything but the expected bytes.
    """
    with wrap_os_errors(path):
        if path.exists() and _is_published_file(published, path):
            log.info("%s is already here, and its checksum is right", path)
            return
        if path.exists() and not overwrite:
            raise DarknetError(f"{path} exists and is not the published file; move it, or pass -overwrite")

    faults = []
    for url in published.urls:
        log.info("Downloading %s", public_name(url))
        received = 0
        try:
            with atomic_write(path) as temporary, temporary.open("wb") as file:
                for chunk in _checked_chunks(published, url, timeout):
                    received += file.write(chunk)
                    progress(len(chunk))
            return
        except _AddressError as fault:
            faults.append(f"{public_name(url)}: {fault}")
            progress(-received)
    raise DarknetError(
        f"cannot download {'; '.join(faults)}\nTry again, or name another copy with -url; nothing was saved."
    )


def _is_published_file(published: Published, path: Path) -> bool:
    if path.stat().st_size != published.size:
        return False
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest() == published.sha256


def _checked_chunks(published: Published, url: str, timeout: float) -> Iterator[bytes]:
    digest = hashlib.sha256()
    received = 0
    try:
        with open_url(url, timeout, offer_login=True) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                received += len(chunk)
                if received > published.size:
                    raise _AddressError(f"it sent more than the file's {published.size} bytes")
                digest.update(chunk)
                yield chunk
    except InvalidURL:  # The text of this error may contain a part of the password.
        raise _AddressError(
            "it has a space or a bad port, or a / ? # @ that must be written %2F %3F %23 %40"
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, TimeoutError):
            raise _AddressError(f"no answer for {timeout:g} seconds") from error
        raise _AddressError(str(reason if isinstance(reason, OSError) else error).strip()) from error
    if received < published.size:
        raise _AddressError(f"it sent only {received} of {published.size} bytes")
    if digest.hexdigest() != published.sha256:
        raise _AddressError("its SHA-256 checksum is not that of the published file")
