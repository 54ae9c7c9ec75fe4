"""Who may use a port: those who have its key or, where there is none, anyone but another site's web page."""

import ipaddress
import logging
import secrets
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import Request
from starlette.exceptions import HTTPException

log = logging.getLogger(__name__)

_THIS_MACHINE = "localhost", "host.docker.internal", "host.containers.internal"
_PRIVATE_DOMAINS = ".local", ".internal", ".home.arpa", ".lan"  # nobody can register a name in these
_MOST_WARNINGS = 10


class Access:
    def __init__(self, api_key: str | None = None, allowed_hosts: Iterable[str] = ()) -> None:
        self.api_key = api_key
        self._allowed_hosts = set(allowed_hosts)
        self._own_names = set(_THIS_MACHINE)
        self._is_on_network = False
        self._warned_of: set[str] = set()

    def listen_as(self, host: str, is_loopback: bool) -> None:
        self._own_names.add(host_name(host))
        self._is_on_network = not is_loopback

    def is_key(self, given: str | None) -> bool:
        return not self.api_key or secrets.compare_digest(ascii(given), ascii(self.api_key))

    def check_key(self, given: str | None) -> None:
        if not self.is_key(given):
            raise HTTPException(401, "the API key is wrong or missing; send it as api_key or X-API-Key")

    def check_site(self, request: Request) -> None:
        """Any page can make a browser call us. If it points its own name here, it can read the answer too."""
        if self.api_key:
            return
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host and not self._is_ours(name := host_name(host)):
            raise self._forbidden(f"the Host {host[:100]!a} is not a known name of this server", name)
        is_own_page = origin in (f"http://{host}", f"https://{host}")
        if origin and not is_own_page and (name := host_name(origin)) not in self._allowed_hosts:
            raise self._forbidden(f"the Origin {origin[:100]!a} is another site", name)

    def _is_ours(self, name: str) -> bool:
        if name in self._own_names or name in self._allowed_hosts or name.endswith(".localhost"):
            return True
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return True
        is_local = name.endswith(_PRIVATE_DOMAINS) or (name != "" and "." not in name)
        # Only the local network gives out such names, as Docker does, and it can reach this port anyway.
        return self._is_on_network and is_local

    def _forbidden(self, reason: str, name: str) -> HTTPException:
        shown = name if name and name != "null" and name.isprintable() else "NAME"
        message = f"{reason}; if it is yours, start the server with -allow_host {shown[:100]} or -api_key"
        # Frigate does not show a refusal's reason, so the person who runs both would never see it.
        if name not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(name)
            log.warning("refused a request: %s", message)
        return HTTPException(403, message)


def host_name(address: str) -> str:
    """Without a scheme, a port or capitals, and in ASCII as a browser sends it. Empty if there is none."""
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return name.removesuffix(".").encode("idna").decode()
    except ValueError:
        return ""


def key_in(request: Request) -> str | None:
    """From the header or else the query. curl sends a header in UTF-8, and Python's clients in Latin-1."""
    if header := request.headers.get("x-api-key"):
        with suppress(UnicodeError):
            return header.encode("latin-1").decode()
    return header or request.query_params.get("api_key") or None
