"""Streams' addresses and GStreamer pipelines: telling them from paths, and naming them without passwords.

Cameras take a password in the user-info, the query or the path, under any key. So a name keeps only what is
known to be harmless.
"""

import os
import re

RECONNECT_SECONDS = 600  # A video recorder's reboot or update takes several minutes.

_HIDDEN = "***"

_SCHEME = re.compile(r"[a-zA-Z][\w+]+://")

# Most runs never need the patterns below, and compiling them takes 3 ms. So `re` does that on first use.
_AUTHORITY = r"[^/?#]*"
_HOST_AND_PORT = r"(\[[\w:.%]+\]|[\w.-]*)(:\d*)?"
# Unlike a bare word, these are not plausible as a user's name or a piece of a password.
_UNMISTAKABLE_HOST = (
    r"(?:^|(?<=@))(?:\d+(?:\.\d+){3}|\[[\da-f:]+\]|localhost|(?:[a-z\d-]+\.)+[a-z]{2,})(?::\d+)?(?=[/?#]|$)"
)
# A path may hold a password from here on: /live?pwd=x, /user=me_password=x, /0/me:x/main, /password/x
_PARAMETERS = r"(?i)[?#;]|(?<=/)(?:[^/?#;]*(?:[=:@]|%3[adf])|(?:pass(?:word|wd)?|pwd|token|key|auth|secret)/)"
# The parameters that choose among a device's pictures, and so tell its streams apart.
_SELECTOR_KEY = (
    "(?:action|cam|camera|ch|channel|chn|endtime|file|fps|id|monitor|profile|resolution|src|starttime|stream"
    "|subtype)="
)
_END_OF_VALUE = "(?=$|[&;?#]|_[a-z]+=)"
_SELECTOR_IN_QUERY = rf"(?i)(?<![^&]){_SELECTOR_KEY}[\w.-]+?{_END_OF_VALUE}"
# An _ may as well be inside a password, so after one only a small number is taken for a selector.
_SELECTOR_IN_PATH = (
    rf"(?i)(?:(?<![^&;/]){_SELECTOR_KEY}[\w.-]+?|(?<=_){_SELECTOR_KEY}\d\d?(?:\.sdp)?){_END_OF_VALUE}"
)

_ADDRESS_IN_TEXT = r"""(?ix)
    (?<![a-z\d+]) (?P<scheme>
        [a-z][a-z\d+]+://
        | (?:rtsp|rtmp|http)s?(?::[/\\]+|//)              # mistyped, or tidied as a path is
        | (?<![\w/\\:.-])(?=[a-z][\w.-]+:[^\s/\\]\S*@\d+\.\d)  # left out
    )
    (?P<rest>
        (?:[^\s/]*:(?!\d+[/\s])(?:(?!://).)*@)?           # a password may hold spaces
        \S*?
    )
    (?=['"):;,.]*(?:\s|$))                                # the sentence's own punctuation
    """
_PASSWORD_IN_TEXT = r"""(?ix)
    ((?:\bpass|pass(?:word|wd|phrase)|pwd|-pw|token)=)    # the key, which stays
    (?: "[^"]*" | '[^']*' | \S+?(?=['"):;,.]*(?:\s|$)) )  # its value, quoted or not
    """


def is_address(text: str) -> bool:
    return bool(_SCHEME.match(text))


def is_pipeline(text: str) -> bool:
    return "!" in text and "appsink" in text and not is_address(text) and not os.path.exists(text)


def is_stream(text: str) -> bool:
    return is_address(text) or is_pipeline(text)


def has_clear_host(address: str) -> bool:
    """False where a / ? or # in a password may make a piece of the login look like the host."""
    location = address.partition("://")[2]
    return _start_of_host(location) == _split_authority(location)[0].rfind("@") + 1


def public_name(source: str) -> str:
    """What to call a source in messages, records and file names. A file's path is its name."""
    if scheme := _SCHEME.match(source):
        return scheme[0] + _public_location(source[scheme.end() :])
    if is_pipeline(source):
        element = re.match(r"\s*(\w+)[\s!]", source)
        return f"{element[1] if element else '...'} ! ... ! appsink"
    return source


def without_passwords(message: str) -> str:
    """Replace each address in a message by its public name. For one whole address, use `public_name`."""
    message = re.sub(
        _ADDRESS_IN_TEXT, lambda found: found["scheme"] + _public_location(found["rest"]), message
    )
    return re.sub(_PASSWORD_IN_TEXT, rf"\1{_HIDDEN}", message)


def _public_location(location: str) -> str:
    """From the text after the scheme, keep the host, the plain part of the path, and the selectors."""
    start = _start_of_host(location)
    if start is None:
        return _HIDDEN
    host, path = _split_authority(location[start:])
    if not re.fullmatch(_HOST_AND_PORT, host):  # This may be me:secret, if a shell has cut off the rest.
        return _HIDDEN
    if not (parameters := re.search(_PARAMETERS, path)):
        return host + path
    plain = path[: parameters.start()]
    rest_of_path, _, query = path[parameters.start() :].partition("?")
    selectors = re.findall(_SELECTOR_IN_PATH, rest_of_path) + re.findall(_SELECTOR_IN_QUERY, query)
    if not selectors:
        return host + plain
    return f"{host}{plain}?{'&'.join(selectors)}"


def _split_authority(location: str) -> tuple[str, str]:
    authority = re.findall(_AUTHORITY, location)[0]
    return authority, location[len(authority) :]


def _start_of_host(location: str) -> int | None:
    """Return None if in doubt: an @ after a /, ? or # may end a password, or be inside one."""
    authority, path = _split_authority(location)
    if "@" not in path or ":" not in authority:
        return authority.rfind("@") + 1
    hosts = [
        host for host in re.finditer(_UNMISTAKABLE_HOST, location) if "=" not in location[: host.start()]
    ]
    return hosts[0].start() if len(hosts) == 1 else None
