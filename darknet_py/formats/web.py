"""Requests to addresses that may hold a login, which urllib would take for a part of the host's name."""

from collections.abc import Mapping
from http.client import HTTPResponse, InvalidURL
from urllib.parse import unquote, urlsplit
from urllib.request import (
    HTTPBasicAuthHandler,
    HTTPDigestAuthHandler,
    HTTPPasswordMgrWithPriorAuth,
    ProxyHandler,
    Request,
    build_opener,
)

from ..addresses import has_clear_host

_PORTS = {"http": 80, "https": 443}


def open_url(
    url: str,
    timeout: float,
    *,
    offer_login: bool = False,
    headers: Mapping[str, str] | None = None,
    proxies: dict[str, str] | None = None,
) -> HTTPResponse:
    """The login goes only to the host and port that it stands before, whatever the redirects.

    It is sent when the server asks for it, or with `offer_login` at once, as basic authentication.
    Without `proxies`, the system's are used. An InvalidURL's text may be a piece of the password.
    """
    try:
        parts = urlsplit(url)
        port = parts.port or _PORTS.get(parts.scheme)
    except ValueError:
        raise InvalidURL from None
    login, _, host = parts.netloc.rpartition("@")
    if not has_clear_host(url) or "@" in unquote(host):  # urllib unquotes the host.
        raise InvalidURL
    logins = HTTPPasswordMgrWithPriorAuth()
    if login and parts.scheme in _PORTS:
        url = parts._replace(netloc=host).geturl()
        # Without the port it would also match after a redirect from https to http.
        origin = host if parts.port else f"{host.rstrip(':')}:{port}"
        user, _, password = login.partition(":")
        logins.add_password(None, f"{parts.scheme}://{origin}/", unquote(user), unquote(password))
        logins.update_authenticated(f"{parts.scheme}://{origin}/", offer_login)
    opener = build_opener(ProxyHandler(proxies), HTTPBasicAuthHandler(logins), HTTPDigestAuthHandler(logins))
    request = Request(url, headers={"User-Agent": "darknet_py", **(headers or {})})
    response: HTTPResponse = opener.open(request, timeout=timeout)
    return response
