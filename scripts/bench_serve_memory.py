"""The peak memory of `darknet serve` on loopback, for the largest picture of each kind that it takes.

    python scripts/bench_serve_memory.py yolov4-tiny.cfg yolov4-tiny.weights

Each picture is sent three times at once: for DeepStack's answer, for a record, and to be drawn.
It needs Linux, the serve extra, Pillow and psutil.
"""

import argparse
import asyncio
import math
import re
from pathlib import Path

from bench_serve import DEEPSTACK, OURS, post, server
from benchmark.picture_files import PICTURE_FILES

from darknet_py.server.limits import Limits
from darknet_py.vision.headers import read_header
from darknet_py.vision.pictures import bytes_to_decode

TRIAL_SIDE = 3000


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def largest_side(make):
    limits, trial = Limits(), make(TRIAL_SIDE)
    memory = bytes_to_decode(trial, read_header(trial))
    growth = min(limits.decoded_bytes / memory, limits.body_bytes / len(trial))
    return min(int(0.99 * TRIAL_SIDE * math.sqrt(growth)), math.isqrt(limits.pixels))


async def statuses(port, picture):
    async def status(route):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(post(route, picture))
        line = await reader.readline()
        writer.transport.abort()
        return int(line.split()[1])

    return await asyncio.gather(*map(status, (DEEPSTACK, OURS, f"{OURS}?format=jpg")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cfg", "weights"):
        parser.add_argument(name)
    parser.add_argument("--side", type=int, help="of every picture, whether the server takes it or not")
    args = parser.parse_args()

    with server([args.cfg, args.weights]) as (process, port):
        print(f"{'picture':30}  side  file's MB  peak MB  answers")
        for name, make in PICTURE_FILES.items():
            picture = make(side := args.side or largest_side(make))
            reset_peak(process.pid)
            answers = asyncio.run(statuses(port, picture))
            peak = peak_bytes(process.pid)
            print(f"{name:30}  {side:4}  {len(picture) / 1e6:9.1f}  {peak / 1e6:7.0f} ", *answers, flush=True)


if __name__ == "__main__":
    main()
