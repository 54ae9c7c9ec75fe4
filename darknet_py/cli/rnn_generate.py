import itertools
import os

import click

from ..errors import DarknetError
from ..formats.files import read_text
from ..formats.lists import MAX_NAMES_BYTES, split_lines
from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_model
from .console import load_and_report


@declare.command("CFG WEIGHTS")
@declare.option("-seed TEXT", str, "The text to continue.  [default: two newlines]", default="\n\n")
@declare.option("-len N", click.IntRange(0, 2**31), "Symbols to add.", "length", default=1000)
@declare.option("-temp T", click.FloatRange(1e-6, 1e6), "Lower is more cautious.", default=0.7)
@declare.option("-srand N", int, "The same number gives the same text.")
@declare.option("-tokens FILE", declare.PATH, "The word for each symbol, one a line.")
@declare.network_options
def command(
    files: Files,
    seed: str,
    length: int,
    temp: float,
    srand: int | None,
    tokens: str | None,
    options: Keywords,
) -> None:
    """Write text with a recurrent network. Its symbols are bytes, unless -tokens names them.

    Examples:
      darknet rnn generate rnn.cfg shakespeare.weights -seed 'ROMEO:' -len 500 -srand 0
    """
    from ..tasks.text import generate, symbol_count

    cfg, weights, rest = split_model(files)
    refuse_surplus(rest, "give the text to continue with -seed")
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
