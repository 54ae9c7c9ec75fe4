"""Downloading published weights, and checking them."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from http.client import HTTPException, InvalidURL
from pathlib import Path

from ..addresses import public_name
from ..errors import DarknetError
from ..formats.files import atomic_write, wrap_os_errors
from ..formats.published import Published
from ..formats.web import open_url

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18

Progress = Callable[[int], object]  # told of each gain in bytes, and of their loss when an address fails


class _AddressError(Exception):
    """One address has failed, and the next may do. A fault of the disk is a DarknetError."""


def download(
    published: Published, path: Path, *, timeout: float, overwrite: bool, progress: Progress
) -> None:
    """Make `path` hold the published file, unless it does already.

    An address fails if it is silent for `timeout` seconds, or sends anything but the expected bytes.
    """
    with wrap_os_errors(path):
        if path.exists() and _matches(published, path):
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


def _matches(published: Published, path: Path) -> bool:
    if path.stat().st_size != published.size:
        return False
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest() == published.sha256


def _checked_chunks(published: Published, url: str, timeout: float) -> Iterator[bytes]:
    digest, received = hashlib.sha256(), 0
    try:
        with open_url(url, timeout, offer_login=True) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                received += len(chunk)
                if received > published.size:
                    raise _AddressError(f"it sent more than the file's {published.size} bytes")
                digest.update(chunk)
                yield chunk
    except InvalidURL:  # whose text may be a piece of a password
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
