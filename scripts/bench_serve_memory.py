"""The peak memory of `darknet serve` on loopback, for the largest picture of each kind that it takes.

    python scripts/bench_serve_memory.py yolov4-tiny.cfg yolov4-tiny.weights

Each picture is sent three times at once: for DeepStack's answer, for a record, and to be drawn. Meanwhile
unfinished uploads hold the rest of the bytes that uploads may take. Last, whole uploads take them all.
It needs Linux, the serve extra, Pillow and psutil.
"""

import argparse
import asyncio
import math
import re
import socket
from contextlib import ExitStack
from pathlib import Path

from bench_serve import DEEPSTACK, OURS, post, server
from benchmark.picture_files import PICTURE_FILES

from darknet_py.server.limits import Limits
from darknet_py.vision.headers import read_header
from darknet_py.vision.pictures import bytes_to_decode

LIMITS = Limits()
TRIAL_SIDE = 3000
ROUTES = DEEPSTACK, OURS, f"{OURS}?format=jpg"
FORM_BYTES = 1000  # more than a form adds to its picture


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def largest_side(make, padding=0):
    trial = make(TRIAL_SIDE)
    memory = bytes_to_decode(trial, read_header(trial))
    growth = min((LIMITS.decoded_bytes - padding) / memory, LIMITS.body_bytes / len(trial))
    return min(int(0.99 * TRIAL_SIDE * math.sqrt(growth)), math.isqrt(LIMITS.pixels))


async def statuses(port, picture, routes):
    async def status(route):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(post(route, picture))
        line = await reader.readline()
        writer.transport.abort()
        return int(line.split()[1])

    return await asyncio.gather(*map(status, routes))


def measure(pid, port, picture, routes):
    """The peak and the answers, with the uploads full."""
    reset_peak(pid)
    room = LIMITS.all_bodies_bytes - len(routes) * (len(picture) + FORM_BYTES)
    with ExitStack() as unfinished:
        while (length := min(room, LIMITS.body_bytes)) > FORM_BYTES:
            client = unfinished.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(post(OURS, bytes(length - FORM_BYTES))[:-1])
            room -= length
        answers = asyncio.run(statuses(port, picture, routes))
        return peak_bytes(pid), answers


def cases(given_side):
    """Each one's name, side, file and routes."""
    for name, make in PICTURE_FILES.items():
        side = given_side or largest_side(make)
        yield name, side, make(side), ROUTES
    make, length = PICTURE_FILES["JPEG, progressive"], LIMITS.body_bytes - FORM_BYTES
    side = given_side or largest_side(make, padding=length)
    routes = [f"{OURS}?format=png"] * (LIMITS.all_bodies_bytes // LIMITS.body_bytes)
    yield "JPEG, progressive, padded", side, make(side).ljust(length), routes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cfg", "weights"):
        parser.add_argument(name)
    parser.add_argument("--side", type=int, help="of every picture, whether the server takes it or not")
    args = parser.parse_args()

    with server([args.cfg, args.weights]) as (process, port):
        print(f"{'picture':30}  side  file's MB  peak MB  answers")
        for name, side, picture, routes in cases(args.side):
            peak, answers = measure(process.pid, port, picture, routes)
            print(f"{name:30}  {side:4}  {len(picture) / 1e6:9.1f}  {peak / 1e6:7.0f} ", *answers, flush=True)


if __name__ == "__main__":
    main()
