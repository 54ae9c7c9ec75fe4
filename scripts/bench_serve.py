"""`darknet serve` under load on loopback, beside `darknet detect` on the same pictures.

    python scripts/bench_serve.py yolov4-tiny.cfg yolov4-tiny.weights PICTURES [--requests 5000]

Each round is a folder run, less its start-up, and then as many requests from 16 clients, which share the
machine with the server. Among those come bad bodies and dropped connections, which do not count as pictures.
Exits 1 if an answer is not what `detect` gives. It needs the serve extra and psutil.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
from benchmark.clock import in_turn

from darknet_py.formats.lists import expand

DARKNET = [sys.executable, "-m", "darknet_py"]
CLIENTS = 16
TROUBLE_EVERY = 20  # requests
OURS, DEEPSTACK = "/v1/detect", "/v1/vision/detection"


def post(route, picture, length=None):
    """A request's bytes. `length` is what it claims for its body."""
    part = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="image"\r\n\r\n'
    body = part + picture + b"\r\n--edge--\r\n"
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n"
    return f"{head}Content-Type: multipart/form-data; boundary=edge\r\n\r\n".encode() + body


def troubles(picture):
    """Each with the status that it should get, or None if its client hangs up at once."""
    whole = post(OURS, picture)
    return [
        (post(OURS, b"not a picture"), 400),
        (post(DEEPSTACK, picture[:30]), 400),
        (whole.replace(b"boundary=edge", b"boundary=else"), 400),
        (post(OURS, b"", length=1 << 40), 413),
        (whole[: len(whole) // 2], None),
        (whole, None),
    ]


async def answer(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    return int(head.split()[1]), json.loads(body)


def agrees(route, said, objects):
    if route == OURS:
        return said["objects"] == objects
    found = sorted((each["label"], round(each["confidence"], 6)) for each in said["predictions"])
    return found == sorted((each["name"], each["confidence"]) for each in objects)


async def load(port, pictures, expected, count):
    """Send `count` of the pictures, by both routes. Returns the answers that were not as `expected`."""
    cases = [
        (route, post(route, picture), objects)
        for route in (OURS, DEEPSTACK)
        for picture, objects in zip(pictures, expected, strict=True)
    ]
    turns = zip(range(count), itertools.cycle(cases))
    bad, wrong = itertools.cycle(troubles(pictures[0])), []

    async def make_trouble(request, status):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        if status and (got := await answer(reader))[0] != status:
            wrong.append(got)
        writer.transport.abort()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number, (route, request, objects) in turns:
            writer.write(request)
            if number % TROUBLE_EVERY == 0:
                await make_trouble(*next(bad))
            status, said = await answer(reader)
            if status != 200 or not agrees(route, said, objects):
                wrong.append((status, said))
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return wrong


@contextmanager
def server(model):
    """Its process and its port."""
    with subprocess.Popen(
        [*DARKNET, "serve", *model, "-port", "0"], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            ports = (re.match(r"listening on .*:(\d+)", line) for line in child.stderr)
            port = next(filter(None, ports), None) or sys.exit("the server did not start")
            yield psutil.Process(child.pid), int(port[1])
        finally:
            child.terminate()
            child.communicate()


def detect(model, paths):
    """Each picture's objects."""
    with tempfile.TemporaryDirectory() as folder:
        listed, found = Path(folder, "list.txt"), Path(folder, "found.jsonl")
        listed.write_text("\n".join(map(os.path.abspath, paths)))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*DARKNET, "detect", *model, listed, "-out", found], check=True, **quiet)
        return [json.loads(line)["objects"] for line in found.read_text("utf-8").splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cfg", "weights", "pictures"):
        parser.add_argument(name)
    parser.add_argument("--requests", type=int, default=5000, help="over all the rounds")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads")
    args = parser.parse_args()

    model = [args.cfg, args.weights, *(["-threads", args.threads] if args.threads else [])]
    paths, count = expand(args.pictures), args.requests // args.rounds
    pictures, expected = [Path(path).read_bytes() for path in paths], detect(model, paths)
    ratios, wrong = [], []
    with server(model) as (process, port):
        runs = [
            lambda: detect(model, paths[:1]),
            lambda: detect(model, (paths * (count + 1))[: count + 1]),
            lambda: wrong.extend(asyncio.run(load(port, pictures, expected, count))),
        ]
        print("requests  folder/s  server/s  ratio  server's MB")
        for done in range(count, count * args.rounds + 1, count):
            start_up, whole, served = in_turn(runs).ravel()
            ratios.append((whole - start_up) / served)
            rates = f"{count / (whole - start_up):8.1f}  {count / served:8.1f}  {ratios[-1]:5.2f}"
            print(f"{done:8}  {rates}  {process.memory_info().rss / 1e6:11.0f}", flush=True)
    print(f"median ratio {median(ratios):.2f}; wrong answers: {len(wrong)}", *wrong[:3], sep="\n")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
