"""Text from a recurrent network, a symbol at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import DarknetError
from ..network import Network, network_with_temperature
from ..ops import Tensor

_LEAST_PROBABILITY = 1e-4  # C Darknet never draws a symbol that is less likely


def symbol_count(network: Network) -> int:
    """How many symbols the network knows. It takes one symbol, and gives a probability for each."""
    inputs = math.prod(network.input_shape)
    outputs = math.prod(network.layers[network.outputs[-1]].output_shape)
    if outputs != inputs or network.task.heads:
        raise DarknetError(
            f"{network.cfg_path} does not predict text: it has {inputs} inputs but {outputs} outputs"
        )
    return inputs


def generate(network: Network, start: Sequence[int], temperature: float, seed: int | None) -> Iterator[int]:
    """The symbols that follow `start`, without end. `temperature` replaces that of the cfg's softmax."""
    symbols = symbol_count(network)
    generator = np.random.default_rng(seed)
    network = network_with_temperature(network, temperature)

    def probabilities_after(symbol: int) -> Tensor:
        one_hot = np.zeros((1, symbols), np.float32)
        one_hot[0, symbol] = 1
        return network.forward(one_hot)[-1].ravel()

    *earlier, symbol = start or [0]
    for known in earlier:
        probabilities_after(known)
    while True:
        symbol = _draw(probabilities_after(symbol), generator)
        yield symbol


def _draw(probabilities: Tensor, generator: np.random.Generator) -> int:
    if not (np.isfinite(probabilities).all() and probabilities.max() > 0):
        raise DarknetError("the network's output is not a set of probabilities; try a higher temperature")
    kept = np.where(probabilities < min(_LEAST_PROBABILITY, probabilities.max()), 0, probabilities).astype(
        float
    )
    return int(generator.choice(len(kept), p=kept / kept.sum()))
