"""Train the demo's QR-code detector on generated scenes, with `darknet_py.train`.

See docs/reference/qr-model.md.
"""

import argparse
import logging
from pathlib import Path

from make_qr_scenes import SIDE, write_scenes

import darknet_py
from darknet_py.formats.cfg import Edits, edit_cfg, parse_cfg

CFG = Path(__file__).resolve().parents[1] / "cfg/qr.cfg"

# These stay out of the bundled cfg, which has only keys that both C programs know.
NET: Edits = {
    "batch": 16,
    "adam": 1,
    "learning_rate": 0.005,
    "decay": 0.0005,
    "policy": "sgdr",
    "power": 1,
    "hue": 0.1,
    "saturation": 1.3,
    "exposure": 1.3,
}
HEAD: Edits = {"jitter": 0.1, "ignore_thresh": 0.7, "iou_thresh": 0.213, "iou_normalizer": 3}

# Each side of the input is used until this fraction of the first run. Small inputs teach small codes sooner.
STAGES = {192: 0.6, 256: 0.85, SIDE: 1}
# The rate is low by the time the size is full, so a short second run follows.
SECOND_STEPS = 0.1  # as a fraction of the first run's steps
SECOND_RATE = 0.002


def train(data: Path, name: str, side: int, schedule: Edits, start: Path | None = None) -> Path:
    """Return the final weights. If a run of this name is there already, it resumes."""
    text = CFG.read_text("utf-8")
    net, *layers = parse_cfg(text, CFG.name)
    edits = [(net, NET | schedule), *((layer, HEAD) for layer in layers if layer.name == "yolo")]
    cfg = data.with_name(f"{name}.cfg")
    cfg.write_text(edit_cfg(text, edits), "utf-8")
    result = darknet_py.train(
        data,
        cfg,
        start,
        clear=start is not None,
        size=(side, side),
        dialect="pjreddie",
        seed=0,
        threads=1,  # One step is too small to share among threads.
        on_progress=lambda state: print(f"{name} {state.iteration}: loss {state.average_loss:f}", flush=True),
    )
    return result.final_weights


def half_cosine(steps: int) -> Edits:
    return {"max_batches": steps, "sgdr_cycle": steps, "burn_in": steps // 50}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg backgrounds that show no QR code")
    parser.add_argument("out", type=Path, help="the folder for the scenes and qr_final.weights")
    parser.add_argument("--scenes", type=int, default=24_000)
    parser.add_argument("--steps", type=int, default=14_000)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    data = write_scenes(options.photos, options.out, options.scenes, for_training=True)
    for side, until in STAGES.items():
        stage = half_cosine(options.steps) | {"max_batches": round(until * options.steps)}
        weights = train(data, "first", side, stage)
    second = half_cosine(round(SECOND_STEPS * options.steps)) | {"learning_rate": SECOND_RATE}
    train(data, "qr", SIDE, second, weights)


if __name__ == "__main__":
    main()
