"""The limits that keep one client of `darknet serve` from harming the rest."""

from typing import NamedTuple

from starlette.exceptions import HTTPException


class Limits(NamedTuple):
    body_bytes: int = 32 << 20
    all_bodies_bytes: int = 256 << 20
    upload_seconds: float = 30
    pixels: int = 64_000_000
    decoded_bytes: int = 512 << 20  # of all the pictures that are being worked on
    queue: int = 64  # pictures that are waiting or being worked on


def busy(load: str) -> HTTPException:
    return HTTPException(503, f"the server has {load} in hand; try again", {"Retry-After": "1"})
