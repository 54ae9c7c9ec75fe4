import itertools
import os
from typing import Any

import click

from ..errors import DarknetError
from ..formats.files import read_text
from ..formats.lists import MAX_NAMES_BYTES, split_lines
from .console import load_and_report
from .options import PATH, files_argument, network_options, split_model


@click.command(
    epilog="\b\nExample:\n  darknet rnn generate rnn.cfg shakespeare.weights -seed 'ROMEO:' -len 500 -srand 0"
)
@files_argument("CFG WEIGHTS")
@click.option("-seed", default="\n\n", metavar="TEXT", help="The text to continue.  [default: two newlines]")
@click.option(
    "-len",
    "length",
    type=click.IntRange(0, 2**31),
    default=1000,
    metavar="N",
    help="Symbols to add.  [default: 1000]",
)
@click.option(
    "-temp",
    type=click.FloatRange(1e-6, 1e6),
    default=0.7,
    metavar="T",
    help="Lower is more cautious.  [default: 0.7]",
)
@click.option("-srand", type=int, metavar="N", help="The same number gives the same text.")
@click.option("-tokens", type=PATH, metavar="FILE", help="The word for each symbol, one a line.")
@network_options
def command(
    files: tuple[str, ...],
    *,
    seed: str,
    length: int,
    temp: float,
    srand: int | None,
    tokens: str | None,
    options: dict[str, Any],
) -> None:
    """Write text with a recurrent network. Its symbols are bytes, unless -tokens names them."""
    from ..tasks.text import generate, symbol_count

    cfg, weights, rest = split_model(files)
    if rest:
        raise click.UsageError(f"unexpected argument {rest[0]}; give the text to continue with -seed")
    network = load_and_report(cfg, weights, **options)
    spellings = _spellings(symbol_count(network), tokens)
    start = os.fsencode(seed)
    if start and max(start) >= len(spellings):
        raise DarknetError(
            f"-seed holds byte {max(start)}, but {cfg} knows only 0 to {len(spellings) - 1}; change it"
        )
    following = generate(network, start, temp, None if srand is None else srand % 2**32)
    for symbol in itertools.chain(start, itertools.islice(following, length)):
        click.echo(spellings[symbol], nl=False)
    click.echo(b"")


def _spellings(symbols: int, tokens: str | None) -> list[bytes]:
    if tokens is None:
        if symbols > 256:
            raise DarknetError(f"this network has {symbols} symbols, too many for bytes; give -tokens FILE")
        return [bytes([symbol]) for symbol in range(symbols)]
    words = split_lines(read_text(tokens, MAX_NAMES_BYTES).rstrip())
    if len(words) < symbols:
        raise DarknetError(f"{tokens} has {len(words)} lines, but the network has {symbols} symbols")
    return [("\n" if word == "<NEWLINE>" else word).encode() + b" " for word in words[:symbols]]
