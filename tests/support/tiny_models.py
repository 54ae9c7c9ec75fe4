"""Small classifiers and weights files whose every value is known."""

import struct
from pathlib import Path

import numpy as np

COLOURS = ["red", "green", "blue"]

_COLOUR_CFG = """\
[net]
width=8
height=8
channels=3

[avgpool]

[connected]
output={classes}
activation=linear

[softmax]
"""


def write_weights(path, *arrays, version=(0, 2, 0), seen=0):
    header = struct.pack("<3iq" if version >= (0, 2, 0) else "<4i", *version, seen)
    Path(path).write_bytes(header + b"".join(np.asarray(array, "<f4").tobytes() for array in arrays))
    return Path(path)


def write_colour_classifier(folder):
    """colour.cfg, .weights, .names and .data. The logits are 4 times the mean red, green and blue."""
    folder = Path(folder)
    (folder / "colour.cfg").write_text(_COLOUR_CFG.format(classes=3))
    (folder / "colour.names").write_text("\n".join(COLOURS) + "\n")
    (folder / "colour.data").write_text("classes=3\nlabels=colour.names\nvalid=valid.txt\ntop=2\n")
    return folder / "colour.cfg", write_weights(folder / "colour.weights", np.zeros(3), 4 * np.eye(3))


def write_tree_classifier(folder):
    """Whatever the picture: animal 0.6 (cat 0.25 and dog 0.75 of that) and plant 0.4."""
    folder = Path(folder)
    (folder / "life.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\n")
    (folder / "life.names").write_text("animal\nplant\ncat\ndog\n")
    (folder / "life.cfg").write_text(_COLOUR_CFG.format(classes=4) + "tree=life.tree\n")
    weights = write_weights(folder / "life.weights", np.log([0.6, 0.4, 0.25, 0.75]), np.zeros(12))
    return folder / "life.cfg", weights
