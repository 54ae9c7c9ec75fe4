"""A small detector with every kind of layer that export-layer has C for, and seeded weights."""

import struct

import numpy as np

from darknet_py.importers.loading import open_model

LAYERS = [
    "convolutional filters=8 size=3 pad=1 batch_normalize=1 activation=leaky",
    "maxpool size=2 stride=2",
    "convolutional filters=8 size=1 activation=linear",
    "shortcut from=-2",
    "upsample stride=2",
    "route layers=-1,0",
    "convolutional filters=14 size=3 stride=2 pad=1 activation=linear",
    "yolo classes=2 num=2 anchors=3,4,8,6",
]


def write_model(folder, layers=LAYERS, net="width=14 height=10 channels=3"):
    """The cfg, the weights and a picture, as a command's first three arguments."""
    sections = [layer.split() for layer in [f"net {net}", *layers]]
    cfg, weights = folder / "small.cfg", folder / "small.weights"
    cfg.write_text("".join(f"[{name}]\n" + "\n".join(options) + "\n" for name, *options in sections))
    model = open_model(cfg, seed=1)
    arrays = [layer.parameters[spec.name].ravel() for layer in model.layers for spec in layer.specs]
    weights.write_bytes(
        struct.pack("<3iq", 0, 2, 0, 0) + np.concatenate([[], *arrays]).astype("<f4").tobytes()
    )
    return cfg, weights, "data/dog.jpg"
