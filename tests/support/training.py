"""A detector that learns in a second or two, and generated pictures of coloured rectangles for it."""

import re
import signal
import struct
from itertools import count
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from darknet_py.importers.loading import open_model

from .command_line import darknet

NAMES = ["red", "blue"]
WIDTH, HEIGHT = 64, 48
LAST, BEST, FINAL = (Path(f"backup/job_{label}.weights") for label in ("last", "best", "final"))

_COLOURS = [(30, 30, 230), (230, 60, 30)]
_CONVOLUTION = "[convolutional]\nbatch_normalize=1\nfilters={}\nsize=3\nstride=2\npad=1\nactivation=leaky\n{}"
_NET = {"batch": 4, "width": 32, "height": 32, "channels": 3, "learning_rate": 0.01, "max_batches": 6}


def cfg_text(head="", first="", second="", classes=2, **net):
    """`first` and `second` are more lines for those layers, and `net` more keys."""
    keys = "".join(f"{key}={value}\n" for key, value in (_NET | net).items() if value is not None)
    layers = "\n".join(_CONVOLUTION.format(*layer) for layer in ((8, first), (16, second), (16, "")))
    feeder = f"[convolutional]\nfilters={2 * (5 + classes)}\nsize=1\nactivation=linear\n"
    return (
        f"[net]\n{keys}\n{layers}\n{feeder}\n[yolo]\nclasses={classes}\nnum=2\nanchors=8,8, 14,14\n{head}\n"
    )


def write_scene(path, seed):
    """One rectangle. Returns its class and its corners in pixels."""
    rng = np.random.default_rng(seed)
    picture = rng.integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8)
    left, top, width, height = rng.integers((0, 0, 18, 14), (36, 26, 28, 22)).tolist()
    picture[top : top + height, left : left + width] = _COLOURS[seed % 2]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    return seed % 2, (left, top, left + width, top + height)


def label_line(class_id, corners):
    left, top, right, bottom = np.divide(corners, (WIDTH, HEIGHT) * 2)
    return f"{class_id} {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}\n"


def write_job(pictures=8, **keys):
    """Pictures, labels, job.data and job.cfg, in the working directory. Returns the command that trains."""
    for number in range(pictures):
        Path(f"{number}.txt").write_text(label_line(*write_scene(f"{number}.png", number)))
    Path("all.list").write_text("".join(f"{number}.png\n" for number in range(pictures)))
    Path("job.data").write_text("classes=2\ntrain=all.list\nvalid=all.list\nbackup=backup\n")
    Path("job.cfg").write_text(cfg_text(**keys))
    return "detector", "train", "job.data", "job.cfg", "-threads", "1", "-device", "cpu"


def arrays(weights, cfg="job.cfg"):
    """By (layer, name)."""
    layers = open_model(cfg, weights).layers
    return {(layer.index, name): array for layer in layers for name, array in layer.parameters.items()}


def iterations(run):
    return [int(number) for number in re.findall(r"^ (\d+): .* avg loss", run.out, re.MULTILINE)]


def header(path):
    return struct.unpack("<3iQ", Path(path).read_bytes()[:20])


def signal_inside(method, at, how=signal.SIGINT):
    """In the block, a signal comes as training begins that method for the iteration number `at`."""
    from darknet_py.training.trainer import Trainer

    original = getattr(Trainer, method)
    calls = count(1)

    def signalling(*arguments):
        if next(calls) == at:
            signal.raise_signal(how)
        return original(*arguments)

    return mock.patch.object(Trainer, method, signalling)


def stopped(*command, at=3, how=signal.SIGINT, inside="update"):
    """Run a command that a signal stops."""
    with signal_inside(inside, at, how):
        return darknet(*command)


def contents(folder="."):
    """Those of all the files below a folder."""
    return {path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
