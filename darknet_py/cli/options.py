"""Flags and arguments that several commands share."""

import functools
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from ..dialects import DIALECTS
from ..formats.lists import is_picture_name
from ..importers import is_archive
from .console import log

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class _Size(click.ParamType):
    name = "WxH"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, tuple):
            return value
        if not (match := re.fullmatch(r"([1-9]\d{0,8})(?:[xX]([1-9]\d{0,8}))?", value)):
            self.fail(f"'{value}' is not a width and a height, such as 416x416", param, ctx)
        return int(match[1]), int(match[2] or match[1])


class _Fraction(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number from 0 to 1", param, ctx)
        return number


SIZE = _Size()  # (width, height)
FRACTION = _Fraction(0, 1)
PATH = click.Path(readable=False)  # completes in the shell; the code that opens it reports faults


def stacked(*decorators: Decorator) -> Decorator:
    """Several click decorators as one, listed in the order that --help shows them."""
    return lambda function: functools.reduce(lambda inner, outer: outer(inner), decorators[::-1], function)


def gathered(name: str, build: Callable[..., object], *options: Decorator) -> Decorator:
    """Add some flags. The command receives them as one argument, `name`, which `build` makes of them."""
    keys = [str(option.name) for option in click.command(name)(stacked(*options)(lambda: None)).params]

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def wrapper(**flags: Any) -> Any:
            built = build(**{key: flags.pop(key) for key in keys})
            return function(**flags, **{name: built})

        return stacked(*options)(wrapper)

    return decorate


def files_argument(usage: str) -> Decorator:
    """Give the command all its positional arguments as `files`, for `split_model` to divide."""
    return click.argument("files", nargs=-1, type=PATH, metavar=usage)


def split_model(files: Sequence[str], needs_weights: bool = True) -> tuple[str, str | None, list[str]]:
    """Take `CFG WEIGHTS`, or one file that is both, off the front: (cfg, weights, the rest).

    Unless `needs_weights`, they may be left out before a number, a picture or the end of the line.
    """
    if not files:
        raise click.UsageError("missing the model: give CFG and WEIGHTS, or a .gguf file")
    cfg, *rest = files
    if is_archive(cfg):
        return cfg, None, rest
    if rest and not is_picture_name(rest[0]) and (os.path.isfile(rest[0]) or not rest[0].isdigit()):
        return cfg, rest[0], rest[1:]
    if needs_weights:
        raise click.UsageError(f"missing the WEIGHTS file after {cfg}")
    return cfg, None, rest


def split_data(files: Sequence[str]) -> tuple[str, str, str | None, list[str]]:
    """As `split_model`, after a .data file: (data, cfg, weights, the rest)."""
    if not files or files[0].lower().endswith(".cfg") or is_archive(files[0]):
        raise click.UsageError("missing the .data file, which comes before the model")
    return files[0], *split_model(files[1:])


def reading(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a network's options that are for `open_model`."""
    return {name: options[name] for name in ("dialect", "size", "force")}


def _network_keywords(gpu: int | None, nogpu: bool, **options: Any) -> dict[str, Any]:
    if gpu is not None and gpu >= 0 and not nogpu and options["device"] is None:
        from ..backends.torch import has_cuda

        if has_cuda():
            options["device"] = f"cuda:{gpu}"
        else:
            log.warning("-i %d: no CUDA device (or no torch) was found, so this runs on the CPU", gpu)
            options["half"] = False
    return options


names_option = click.option("-names", type=PATH, metavar="FILE", help="Class names, one a line.")
batch_option = click.option(
    "-batch", type=click.IntRange(1, 1024), default=1, metavar="N", help="Pictures in each forward pass."
)
letter_box_option = click.option(
    "-letter_box",
    is_flag=True,
    callback=lambda _context, _option, given: given or None,  # without it, the model decides
    help="Pad pictures to the network's shape; do not stretch them.",
)
dialect_option = click.option(
    "-dialect",
    type=click.Choice([*DIALECTS, "auto"], case_sensitive=False),
    default="auto",
    envvar="DARKNET_DIALECT",
    help="Which C program's maths, defaults and text to follow.  [default: auto]",
)
size_option = click.option("-size", type=SIZE, metavar="WxH", help="Input size, in place of the cfg's.")
force_option = click.option("-force", is_flag=True, help="Accept a weights file with surplus bytes.")

network_options = gathered(
    "options",  # keywords for `load_network`
    _network_keywords,
    dialect_option,
    click.option(
        "-backend",
        type=click.Choice(["auto", "native", "reference", "torch"]),
        default="auto",
        help="What runs the network.  [default: auto]",
    ),
    click.option("-gemm", metavar="NAME", help="Matrix multiplication for the reference backend."),
    click.option("-threads", type=click.IntRange(min=1), metavar="N", help="Default: one for each core."),
    size_option,
    force_option,
    click.option("-device", metavar="cuda[:N]|mps|cpu", help="Run on this device, through torch."),
    click.option("-i", "gpu", type=int, metavar="N", help="Run on GPU N if there is one, else on the CPU."),
    click.option("-half", is_flag=True, help="Compute in float16 on the device."),
    click.option("-nogpu", is_flag=True, hidden=True),
)
