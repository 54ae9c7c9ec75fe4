"""Values that are the same on any machine. The tests of SOLOv2 share them with record_solov2.py."""

import math
import zlib

import numpy as np

SAMPLES = 400  # values recorded from each head output


def seeded(name, shape):
    """Values that suit the tensor of that name, and keep a deep network's activations moderate."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) == 4:
        noise *= math.sqrt(3 / math.prod(shape[1:]))
    elif name.endswith((".weight", ".running_var")):
        noise = 1 + 0.3 * noise
    elif name != "input":
        noise *= 0.2
    return np.asarray(noise, np.float32)


def sampled(output):
    return output.ravel()[np.random.RandomState(0).randint(output.size, size=SAMPLES)]
