"""Train the demo's QR-code detector on generated scenes, with `darknet detector train`.

See docs/reference/qr-model.md.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from make_qr_scenes import SIDE, write_scenes

from darknet_py.formats.cfg import Edits, edited, parse_cfg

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

# The input's side, and how far through the first run it is used. Small inputs teach small codes sooner.
STAGES = {192: 0.6, 256: 0.85, SIDE: 1}
# The rate is low by the time the size is full, so a short second run follows: its share of steps, and rate.
SECOND_STEPS, SECOND_RATE = 0.1, 0.002


def train(data: Path, name: str, side: int, schedule: Edits, *start: str | Path) -> None:
    """Resumes the run of that name, if there is one."""
    net, *layers = parse_cfg(text := CFG.read_text("utf-8"), CFG.name)
    edits = [(net, NET | schedule), *((each, HEAD) for each in layers if each.name == "yolo")]
    (cfg := data.with_name(f"{name}.cfg")).write_text(edited(text, edits), "utf-8")
    command = [sys.executable, "-m", "darknet_py", "detector", "train", data, cfg, *start, "-size", str(side)]
    command += ["-dialect", "pjreddie", "-seed", "0", "-threads", "1"]  # a step is too small to share out
    subprocess.run(command, check=True)


def half_cosine(steps: int) -> Edits:
    return {"max_batches": steps, "sgdr_cycle": steps, "burn_in": steps // 50}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg backgrounds that show no QR code")
    parser.add_argument("out", type=Path, help="the folder for the scenes and qr_final.weights")
    parser.add_argument("--scenes", type=int, default=24_000)
    parser.add_argument("--steps", type=int, default=14_000)
    options = parser.parse_args()

    data = write_scenes(options.photos, options.out, options.scenes, for_training=True)
    for side, until in STAGES.items():
        train(data, "first", side, half_cosine(options.steps) | {"max_batches": round(until * options.steps)})
    second = half_cosine(round(SECOND_STEPS * options.steps)) | {"learning_rate": SECOND_RATE}
    train(data, "qr", SIDE, second, data.with_name("first_final.weights"), "-clear")


if __name__ == "__main__":
    main()
