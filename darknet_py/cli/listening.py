"""The flags of the commands that listen on ports."""

from typing import Any

import click

from . import declare


def port_option(spelling: str, meaning: str, **more: Any) -> declare.Decorator:
    return declare.option(
        f"{spelling} N", click.IntRange(0, 65535), f"{meaning}; 0 for any free one.", **more
    )


host_options = declare.stacked(
    declare.option("-host ADDRESS", str, "Listen here; 0.0.0.0 lets other machines in.", default="127.0.0.1"),
    declare.option(
        "-api_key KEY", str, "What clients must send.  [default: $DARKNET_API_KEY]", envvar="DARKNET_API_KEY"
    ),
)
