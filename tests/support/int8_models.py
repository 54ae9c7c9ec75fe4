"""Small models through `darknet quantize`."""

import json

import cv2
import numpy as np

from darknet_py.export.weights import save_weights
from darknet_py.importers.loading import open_model
from darknet_py.layers.storage import seeded_reader
from support.command_line import darknet
from support.random_networks import write_random_network
from support.small_yolo import write_model


def write_pictures(folder, count=8, seed=0):
    """Smooth random colours, since neighbouring pixels of real pictures are alike."""
    folder.mkdir(exist_ok=True)
    generator = np.random.default_rng(seed)
    for number in range(count):
        coarse = generator.integers(0, 256, (5, 5, 3), np.uint8)
        cv2.imwrite(str(folder / f"{number}.png"), cv2.resize(coarse, (40, 30)))
    return folder


def write_pruned_network(folder, seed):
    """A random network with the channels that pruning and training leave: constant, dead and zero ones."""
    return write_random_network(folder, seed, dialect_of(seed), (1, 3), _pruned_reader)[:2]


def write_with_constant_channel(folder, activation, bias):
    """Three convolutions. The second one's first filter is only its bias, and the third ignores it."""
    layers = [f"conv filters=16 size=3 pad=1 activation={name}" for name in ("leaky", activation, "linear")]
    cfg, weights, _ = write_model(folder, layers)

    def read(layer):
        parameters = {name: array.copy() for name, array in layer.read_parameters().items()}
        if layer.index == 1:
            parameters["weights"][0], parameters["biases"][0] = 0, bias
        if layer.index == 2:
            parameters["weights"][:, 0] = 0
        return parameters

    save_weights(folder / "constant.weights", open_model(cfg, weights).with_parameters(read), {})
    return cfg, folder / "constant.weights"


def dialect_of(seed):
    return "alexeyab" if seed % 2 else "pjreddie"


def _pruned_reader(seed):
    def read(layer):
        parameters, generator = seeded_reader(seed)(layer), np.random.default_rng([seed, layer.index, 1])
        if layer.type not in ("convolutional", "connected"):
            return parameters
        for kind in generator.choice(["constant", "dead", "zero", "faint"], 2):
            share = generator.choice([0.2, 0.5, 1], p=[0.6, 0.3, 0.1])
            picked = generator.random(len(parameters["biases"])) < share
            gains = parameters.get("scales", parameters["weights"])
            gains[picked] *= {"constant": 0, "dead": 1, "zero": 0, "faint": 1e-12}[kind]
            parameters["biases"][picked] = {"constant": 1.7, "dead": -4, "zero": 0, "faint": 0.3}[kind]
        return parameters

    return read


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def quantized(cfg, weights, *flags, float_layers="none"):
    """The int8 file, beside the cfg, and the command's report."""
    out, pictures = cfg.with_suffix(".gguf"), write_pictures(cfg.parent / "calibration")
    flags = *flags, *(["-float_layers", float_layers] if float_layers else []), "-threads", 1
    run = darknet("quantize", cfg, weights, pictures, "-out", out, "-json", *flags)
    assert run.status == 0, run.err
    return out, json.loads(run.out)
