"""Write labelled scenes of QR codes, and a qr.data that lists them. See docs/reference/qr-model.md."""

import argparse
from pathlib import Path

import cv2
import numpy as np
from qr import artwork
from qr.scenes import Scenes, read_photos

SIDE = 320  # of the network's input


def write_scenes(photos: Path, folder: Path, count: int, for_training: bool) -> Path:
    """Returns the .data file. Scenes for training have other codes, and are mostly as small as the input."""
    rng = np.random.default_rng(0 if for_training else 1)
    scenes = Scenes(read_photos(photos), artwork.random_codes(rng, 200))
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.jpg" for number in range(count)]
    for path in paths:
        longest = max(SIDE, rng.integers(-3 * SIDE, 2 * SIDE)) if for_training else rng.integers(480, 1280)
        picture, boxes = scenes.draw(rng, int(longest), SIDE)
        cv2.imwrite(str(path), picture)
        np.savetxt(path.with_suffix(".txt"), boxes, "0 %f %f %f %f")
    listed, data = folder / "scenes.list", folder / "qr.data"
    listed.write_text("".join(f"{path}\n" for path in paths), "utf-8")
    use = f"backup = {folder}\ntrain" if for_training else "valid"
    data.write_text(f"classes = 1\nnames = cfg/qr.names\n{use} = {listed}\n", "utf-8")
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg backgrounds that training did not see")
    parser.add_argument("out", type=Path, help="the folder for the scenes, their labels and qr.data")
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    write_scenes(options.photos, options.out, options.count, for_training=False)


if __name__ == "__main__":
    main()
