"""What the profiler's timing adds to a forward pass, when it is off and when it is on.

    python scripts/bench_timing.py cfg/yolov3-tiny.cfg [--passes 200]

On, it is the median ratio of passes taken in turn. Off, it is too small to see that way, so it is
the number of spans that a pass asks for times the cost of one that nobody records.
"""

import argparse
import cProfile
from functools import partial
from statistics import median
from timeit import timeit

import numpy as np
from benchmark.clock import with_and_without_spans

from darknet_py import load_network
from darknet_py.timing import current_span, span


def idle_span():
    with span("gemm"):
        pass


def spans_asked_for(network, x):
    with cProfile.Profile() as calls:
        network.forward(x)
    asking = span.__code__, current_span.__code__
    return sum(entry.callcount for entry in calls.getstats() if entry.code in asking)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cfg")
    parser.add_argument("--passes", type=int, default=200)
    args = parser.parse_args()
    idle_seconds = timeit(idle_span, number=100_000) / 100_000

    for backend in ("native", "reference"):
        network = load_network(args.cfg, seed=0, backend=backend)
        x = np.random.default_rng(0).random((1, *network.input_shape), np.float32)
        network.forward(x)
        on, off = with_and_without_spans(partial(network.forward, x), args.passes)
        spans = spans_asked_for(network, x)
        print(
            f"{backend:9}  {1000 * median(off):8.2f} ms  off +{spans * idle_seconds / median(off):.2%}"
            f"  on {median(on / off) - 1:+.2%}"
        )


if __name__ == "__main__":
    main()
