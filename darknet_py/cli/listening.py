"""The flags of the commands that listen on ports."""

from typing import TYPE_CHECKING, Any

import click

from . import declare

if TYPE_CHECKING:
    from ..server.access import Access

_ALLOWED_HOSTS = f"{__name__}.allowed_hosts"  # a key in click's `Context.meta`


def port_option(spelling: str, meaning: str, **more: Any) -> declare.Decorator:
    return declare.option(
        f"{spelling} N", click.IntRange(0, 65535), f"{meaning}; 0 for any free one.", **more
    )


def _note_allowed_hosts(context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> None:
    context.meta[_ALLOWED_HOSTS] = [name.strip() for names in given for name in names.split(",")]


def access_with(api_key: str | None) -> "Access":
    """Who may use the ports of the running command."""
    from ..server.access import Access, host_name

    names = [host_name(each) for each in click.get_current_context().meta[_ALLOWED_HOSTS]]
    if not all(names) or any("*" in name for name in names):
        raise click.UsageError("-allow_host takes whole names, such as camera.example.org")
    return Access(api_key, names)


host_options = declare.stacked(
    declare.option("-host ADDRESS", str, "Listen here; 0.0.0.0 lets other machines in.", default="127.0.0.1"),
    declare.option(
        "-api_key KEY", str, "What clients must send.  [default: $DARKNET_API_KEY]", envvar="DARKNET_API_KEY"
    ),
    declare.option(
        "-allow_host A,B",
        str,
        "With no key, also answer to these names, and to their web pages.",
        multiple=True,
        expose_value=False,
        callback=_note_allowed_hosts,
    ),
)
