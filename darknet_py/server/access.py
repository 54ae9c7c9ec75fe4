"""Who may use a port. With a key, a client must send it. With none, only other sites' pages are refused."""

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
_NO_ORIGIN = "null"  # of a local file, and of a sandboxed frame, which any site can make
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

    def check_key(self, request: Request, given: str | None) -> None:
        if not self.is_key(given):
            raise HTTPException(401, "the API key is wrong or missing; send it as api_key or X-API-Key")
        # On a full port, the connections that have shown the key are the last to be closed.
        request.state.has_shown_key = bool(self.api_key)

    def allows_origin(self, origin: str) -> bool:
        return origin != _NO_ORIGIN and host_name(origin) in self._allowed_hosts

    def check_site(self, request: Request) -> None:
        """Refuse cross-site requests and DNS rebinding, by which any web page could use this port."""
        if self.api_key:
            return
        host = request.headers.get("host")
        origin = request.headers.get("origin")
        if host and not self._is_ours(host_name(host)):
            reason = f"the Host {host[:100]!a} is not a known name of this server"
            raise self._forbidden(f"{reason}; {_advice(host_name(host))} or -api_key")
        if origin == _NO_ORIGIN:
            raise self._forbidden(
                "the Origin is null, as it is for a page that was opened from a file; "
                "load the page from a web server, and give that server's name to -allow_host"
            )
        is_own_page = origin in (f"http://{host}", f"https://{host}")
        if origin and not is_own_page and not self.allows_origin(origin):
            reason = f"the Origin {origin[:100]!a} is another site"
            raise self._forbidden(f"{reason}; {_advice(host_name(origin))}")

    def _is_ours(self, name: str) -> bool:
        if name in self._own_names or name in self._allowed_hosts or name.endswith(".localhost"):
            return True
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return True
        is_local = name.endswith(_PRIVATE_DOMAINS) or (name != "" and "." not in name)
        # Only the local network gives out such names, as Docker does, and it can reach this port anyway.
        return self._is_on_network and is_local

    def _forbidden(self, message: str) -> HTTPException:
        # Frigate does not show a refusal's reason, so the person who runs both would never see it.
        if message not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(message)
            log.warning("refused a request: %s", message)
        return HTTPException(403, message)


def _advice(name: str) -> str:
    shown = name[:100] if name and name.isprintable() else "NAME"
    return f"if it is yours, start the server with -allow_host {shown}"


def host_name(address: str) -> str:
    """The host's name as a browser sends it, in lower-case ASCII. This is empty if there is none."""
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        return name.removesuffix(".").encode("idna").decode()
    except ValueError:
        return ""


def key_in(request: Request) -> str | None:
    """Find the key in the header or the query. curl sends headers in UTF-8, and Python in Latin-1."""
    if header := request.headers.get("x-api-key"):
        with suppress(UnicodeError):
            return header.encode("latin-1").decode()
    return header or request.query_params.get("api_key") or None
