"""Small cfg and weights files, written without the package's help."""

import struct

import numpy as np

from darknet_py import load_network


def cfg_text(shape, *layers):
    """`shape` is (channels, height, width) or (inputs,), and a layer is "section key=value ..."."""
    net = "channels={} height={} width={}".format(*shape) if len(shape) == 3 else f"inputs={shape[0]}"
    sections = [section.split() for section in (f"net {net}", *layers)]
    return "".join("\n".join([f"[{name}]", *options, ""]) for name, *options in sections)


def weights_bytes(*arrays, version=(0, 2, 0), seen=0, wide=True):
    header = struct.pack("<3iQ" if wide else "<3iI", *version, seen)
    return header + b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)


def write(folder, cfg, weights):
    """Save a cfg's text or bytes, and a weights file's bytes, as net.cfg and net.weights."""
    (folder / "net.cfg").write_bytes(cfg if isinstance(cfg, bytes) else cfg.encode())
    (folder / "net.weights").write_bytes(weights)
    return folder / "net.cfg", folder / "net.weights"


def load(folder, shape, layers, arrays=(), **options):
    """A network of one layer, or of a list of them."""
    layers = [layers] if isinstance(layers, str) else layers
    return load_network(*write(folder, cfg_text(shape, *layers), weights_bytes(*arrays)), **options)


def run(network, x):
    """The first output for one input."""
    return network.forward(np.asarray(x, np.float32)[None])[0][0]


def uniform(seed):
    """A source of float32 arrays: `draw(2, 3)` lies in -1..1, or within `low` and `high`."""
    generator = np.random.default_rng(seed)
    return lambda *shape, low=-1, high=1: generator.uniform(low, high, shape).astype(np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    """The same shape, and no error above `tolerance` times the largest value (or times 1)."""
    assert np.shape(actual) == np.shape(expected)
    reach = tolerance * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=reach, equal_nan=False)
