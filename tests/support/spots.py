"""A detector small enough to work out by hand: it finds the cells of a 4x4 grid that hold a colour."""

import math
import struct
from pathlib import Path

import cv2
import numpy as np

NAMES = ["red", "green", "blue"]
RED, GREEN, BLUE, YELLOW = (0, 0, 255), (0, 255, 0), (255, 0, 0), (0, 255, 255)

# For a pure colour, objectness and the class are each the logistic of 10 * 1 - 5.
CONFIDENCE = (1 / (1 + math.exp(-5))) ** 2

_CFG = """\
[net]
width=32
height=32
channels={channels}

[maxpool]
size=8
stride=8
padding=0

[convolutional]
filters=8
size=1
activation=linear

[yolo]
classes=3
num=1
anchors={side},{side}
"""


def write_model(folder, side=8, channels=3, version=(0, 2, 5), log_width=0):
    """spots.cfg, .weights, .names and .data. Each box is `side` of the input's 32 pixels across."""
    folder = Path(folder)
    biases = [0, 0, log_width, 0, -5, -5, -5, -5]
    weights = np.zeros((8, channels))
    weights[4, :3], weights[5:] = 10, 10 * np.eye(3, channels)
    parameters = np.concatenate([biases, weights.ravel()]).astype("<f4")
    (folder / "spots.cfg").write_text(_CFG.format(side=side, channels=channels))
    (folder / "spots.weights").write_bytes(struct.pack("<iiiq", *version, 0) + parameters.tobytes())
    (folder / "spots.names").write_text("\n".join(NAMES))
    (folder / "spots.data").write_text("classes = 3\nnames = spots.names\n")
    return folder / "spots.cfg", folder / "spots.weights"


def picture(*spots, size=(128, 128)):
    """Black, with the middle of each (column, row, colour) cell filled."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    across, down = size[0] // 16, size[1] // 16
    for column, row, colour in spots:
        left, top = (4 * column + 1) * across, (4 * row + 1) * down
        image[top : top + 2 * down, left : left + 2 * across] = colour
    return image


def write_picture(path, *spots, size=(128, 128)):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", picture(*spots, size=size))[1].tobytes())
    return path


def write_video(path, frames, fps=12):
    """Frame N has a red spot in column N mod 4."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, (128, 96))
    for number in range(frames):
        writer.write(picture((number % 4, 1, RED), size=(128, 96)))
    writer.release()
    return path


def read_video(path):
    capture = cv2.VideoCapture(str(Path(path).absolute()))
    return [capture.retrieve()[1] for _ in iter(capture.grab, False)]
