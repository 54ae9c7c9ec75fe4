"""What `dump` and `export-layer` share: the choice of layers, the picture and the tolerance."""

import re
from collections.abc import Sequence
from typing import Any

import click

from .options import FRACTION, Decorator, split_model


class _Layers(click.ParamType):
    """Gives a list of ranges. `all` is the empty list."""

    name = "layers"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[range]:
        if value.strip().lower() == "all":
            return []
        ranges = []
        for item in value.split(","):
            match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", item)
            if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
                self.fail(f"'{item}' is not a layer's number, a rising range such as 3-7, or all", param, ctx)
            ranges.append(span)
        return ranges


LAYERS = _Layers()


def tolerance_option(default: float) -> Decorator:
    meaning = "A value may be off by this times the sum of its size and its layer's RMS."
    return click.option("-tolerance", type=FRACTION, default=default, help=f"{meaning}  [default: {default}]")


def chosen_layers(choices: Sequence[list[range]], count: int) -> list[int]:
    """The indices that the -layer flags name, in order. No flag names them all."""
    spans = [span for choice in choices for span in choice or [range(count)]] or [range(count)]
    if (last := max(span[-1] for span in spans)) >= count:
        raise click.UsageError(f"there is no layer {last}; this network has layers 0 to {count - 1}")
    return sorted({index for span in spans for index in span})


def model_and_picture(files: Sequence[str]) -> tuple[str, str | None, str]:
    cfg, weights, rest = split_model(files)
    if len(rest) != 1:
        raise click.UsageError(f"give one IMAGE after the model, not {len(rest)}")
    return cfg, weights, rest[0]
