from time import perf_counter

import click

from . import declare
from .arguments import Files, Keywords, split_model
from .console import load_and_report, progress

_DEFAULT_PASSES = 1000


@declare.command("CFG [WEIGHTS] [PASSES]")
@declare.network_options
def command(files: Files, options: Keywords) -> None:
    """Time 1000 forward passes, or PASSES, after one to warm up. Without WEIGHTS, they are random.

    Examples:
      darknet speed cfg/yolov3-tiny.cfg 100 -threads 1
    """
    import numpy as np

    from ..analysis.costs import operations
    from ..network import model_of

    cfg, weights, rest = split_model(files, needs_weights=False)
    if len(rest) > 1 or not all(word.isdecimal() and len(word) < 10 for word in rest):
        raise click.UsageError(f"expected a number of passes, not {' '.join(rest)}")
    passes = (int(rest[0]) if rest else 0) or _DEFAULT_PASSES
    network = load_and_report(cfg, weights, seed=0, **options)
    black = np.zeros((1, *network.input_shape), np.float32)
    network.forward(black)
    with progress(passes, "pass") as count:
        started = perf_counter()
        for _ in range(passes):
            network.forward(black)
            count()
        seconds = perf_counter() - started

    billions = operations(model_of(network)) / 1e9
    rates = [f"Floating Point Operations: {billions:.2f} Bn", f"FLOPS: {billions * passes / seconds:.2f} Bn"]
    print(
        f"\n{passes} evals, {seconds:f} Seconds",
        *model_of(network).dialect.pick(pjreddie=rates, alexeyab=[]),
        f"Speed: {seconds / passes:f} sec/eval",
        f"Speed: {passes / seconds:f} Hz",
        sep="\n",
    )
