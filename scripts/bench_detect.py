"""What a detection costs beyond its forward pass: for one array, and for a whole run over a folder.

    python scripts/bench_detect.py yolov4-tiny.cfg yolov4-tiny.weights PICTURES [--copies 4] [--memory]

Each ratio compares times taken in turn, so that a busy machine slows both alike.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from benchmark.clock import in_turn

from darknet_py import Detector
from darknet_py.formats.lists import expand
from darknet_py.vision.pictures import as_picture


def one_array(detector, x, calls=300):
    picture = as_picture("data/dog.jpg")
    times = in_turn([partial(detector.network.forward, x), partial(detector, picture)], calls)
    forward, whole = np.median(times, axis=1)
    print(
        f"forward {1000 * forward:.2f} ms, Detector on an array {1000 * whole:.2f} ms: {whole / forward:.3f}x"
    )


def run_command(args, paths):
    """The peak memory, in MB, of `darknet detect` with JSON output."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "list.txt").write_text("\n".join(map(os.path.abspath, paths)))
        line = [sys.executable, "-m", "darknet_py", "detect", args.cfg, args.weights, f"{folder}/list.txt"]
        line += ["-out", f"{folder}/found.json", *(["-threads", str(args.threads)] if args.threads else [])]
        child = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"this failed: {' '.join(line)}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def whole_runs(args, detector, x, paths):
    ratios = []
    for _ in range(args.rounds):
        forwards = len(paths) * np.median(in_turn([partial(detector.network.forward, x)], len(paths)))
        whole = in_turn([partial(run_command, args, paths)]).item()
        ratios.append(whole / forwards)
        print(f"{len(paths)} forward passes {forwards:.2f} s, whole process {whole:.2f} s: {ratios[-1]:.3f}x")
    print(f"median {median(ratios):.3f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cfg", "weights", "pictures"):
        parser.add_argument(name)
    parser.add_argument("--copies", type=int, default=4, help="times that each picture is given")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--memory", action="store_true", help="compare peak memory for 500 and 10,000 pictures"
    )
    args = parser.parse_args()

    paths = expand(args.pictures)
    if args.memory:
        for count in (500, 10_000):
            print(f"{count} pictures: {run_command(args, (paths * count)[:count]):.0f} MB")
        return
    detector = Detector(args.cfg, args.weights, threads=args.threads)
    x = np.random.default_rng(0).random((1, *detector.network.input_shape), np.float32)
    one_array(detector, x)
    whole_runs(args, detector, x, paths * args.copies)


if __name__ == "__main__":
    main()
