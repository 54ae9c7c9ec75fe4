"""The weights that the models' authors publish, and a download that checks them."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import DarknetError
from .files import atomic_write, wrap_os_errors

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Published:
    size: int  # bytes
    sha256: str
    urls: tuple[str, ...]  # tried in order


PUBLISHED = {
    "yolov3": Published(
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        (
            "https://pjreddie.com/media/files/yolov3.weights",
            "https://github.com/hank-ai/darknet/releases/download/v2.0/yolov3.weights",
        ),
    ),
    "yolov3-tiny": Published(
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        ("https://pjreddie.com/media/files/yolov3-tiny.weights",),
    ),
    "yolov4": Published(
        257_717_640,
        "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
        ("https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal/yolov4.weights",),
    ),
    "yolov4-tiny": Published(
        24_251_276,
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        ("https://github.com/AlexeyAB/darknet/releases/download/yolov4/yolov4-tiny.weights",),
    ),
}

Progress = Callable[[int], object]  # told how many of the file's bytes have arrived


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
        log.info("Downloading %s", url)
        # The file has no name until it is checked, so that even a killed download leaves nothing.
        with wrap_os_errors(path, "write"), tempfile.TemporaryFile(dir=path.parent) as file:
            try:
                for chunk in _checked_chunks(published, url, timeout):
                    file.write(chunk)
                    progress(file.tell())
            except DarknetError as fault:
                faults.append(f"{url}: {fault}")
                continue
            file.seek(0)
            with atomic_write(path) as temporary, temporary.open("wb") as named:
                shutil.copyfileobj(file, named)
            return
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
    from http.client import HTTPException  # slow to import, and loading a model reads only the table
    from urllib.request import Request, urlopen

    digest, received = hashlib.sha256(), 0
    try:
        with urlopen(Request(url, headers={"User-Agent": "darknet_py"}), timeout=timeout) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                received += len(chunk)
                if received > published.size:
                    raise DarknetError(f"it sent more than the file's {published.size} bytes")
                digest.update(chunk)
                yield chunk
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, TimeoutError):
            raise DarknetError(f"no answer for {timeout:g} seconds") from error
        raise DarknetError(str(reason if isinstance(reason, OSError) else error).strip()) from error
    if received < published.size:
        raise DarknetError(f"it sent only {received} of {published.size} bytes")
    if digest.hexdigest() != published.sha256:
        raise DarknetError("its SHA-256 checksum is not that of the published file")
