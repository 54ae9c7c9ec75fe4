"""Write labelled scenes for `darknet detector map`, from seeds that training does not use."""

import argparse
from pathlib import Path

import cv2
import numpy as np
from qr import artwork
from qr.scenes import Scenes, read_photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg backgrounds that training did not see")
    parser.add_argument("out", type=Path, help="the folder for the scenes, their labels and qr.data")
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()

    rng = np.random.default_rng(1)
    scenes = Scenes(read_photos(options.photos), artwork.random_codes(rng, 200))
    folder = options.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:04}.jpg" for number in range(options.count)]
    for path in paths:
        picture, boxes = scenes.draw(rng, int(rng.integers(480, 1280)), input_side=320)
        cv2.imwrite(str(path), picture)
        np.savetxt(path.with_suffix(".txt"), boxes, "0 %f %f %f %f")
    (folder / "scenes.list").write_text("".join(f"{path}\n" for path in paths))
    (folder / "qr.data").write_text(f"classes = 1\nnames = cfg/qr.names\nvalid = {folder / 'scenes.list'}\n")


if __name__ == "__main__":
    main()
