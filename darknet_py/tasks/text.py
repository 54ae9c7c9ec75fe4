"""Text from a recurrent network, a symbol at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import DarknetError
from ..network import Network, model_of, tempered_network
from ..ops import Tensor

_LEAST_CHANCE = 1e-4  # C Darknet never draws a symbol that is less likely


def symbol_count(network: Network) -> int:
    """How many symbols the network knows. Its input is one of them, and its output the chance of each."""
    model = model_of(network)
    inputs, last = math.prod(network.input_shape), model.layers[network.outputs[-1]]
    if last.outputs != inputs or model.heads:
        raise DarknetError(
            f"{model.cfg_path} does not predict text: it has {inputs} inputs but {last.outputs} outputs"
        )
    return inputs


def generate(network: Network, start: Sequence[int], temperature: float, seed: int | None) -> Iterator[int]:
    """The symbols that follow `start`, without end. `temperature` replaces that of the cfg's softmax."""
    symbols, generator = symbol_count(network), np.random.default_rng(seed)
    network = tempered_network(network, temperature)

    def chances_after(symbol: int) -> Tensor:
        one_hot = np.zeros((1, symbols), np.float32)
        one_hot[0, symbol] = 1
        return network.forward(one_hot)[-1].ravel()

    *earlier, symbol = start or [0]
    for known in earlier:
        chances_after(known)
    while True:
        symbol = _draw(chances_after(symbol), generator)
        yield symbol


def _draw(chances: Tensor, generator: np.random.Generator) -> int:
    if not (np.isfinite(chances).all() and chances.max() > 0):
        raise DarknetError("the network's output is not a set of probabilities; try a higher temperature")
    kept = np.where(chances < min(_LEAST_CHANCE, chances.max()), 0, chances).astype(float)
    return int(generator.choice(len(kept), p=kept / kept.sum()))
