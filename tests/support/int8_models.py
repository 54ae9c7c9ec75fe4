"""Small models through `darknet quantize`."""

import json

import cv2
import numpy as np

from support.command_line import darknet


def write_pictures(folder, count=8, seed=0):
    """Smooth random colours, since neighbouring pixels of real pictures are alike."""
    folder.mkdir(exist_ok=True)
    generator = np.random.default_rng(seed)
    for number in range(count):
        coarse = generator.integers(0, 256, (5, 5, 3), np.uint8)
        cv2.imwrite(str(folder / f"{number}.png"), cv2.resize(coarse, (40, 30)))
    return folder


def quantized(cfg, weights, *flags, float_layers="none"):
    """The int8 file, beside the cfg, and the command's report."""
    out, pictures = cfg.with_suffix(".gguf"), write_pictures(cfg.parent / "calibration")
    flags = *flags, *(["-float_layers", float_layers] if float_layers else []), "-threads", 1
    run = darknet("quantize", cfg, weights, pictures, "-out", out, "-json", *flags)
    assert run.status == 0, run.err
    return out, json.loads(run.out)
