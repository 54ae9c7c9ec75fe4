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
    from ..analysis.costs import count_operations
    from ..analysis.speed import ForwardTimer

    cfg, weights, rest = split_model(files, needs_weights=False)
    passes = _parse_passes(rest)
    network = load_and_report(cfg, weights, seed=0, **options)
    timer = ForwardTimer(network)
    with progress(passes, "pass") as advance:
        seconds = timer.seconds_for(passes, advance)

    print(f"\n{passes} evals, {seconds:f} Seconds")
    if network.dialect == "pjreddie":  # AlexeyAB's program does not print these two lines
        billions = count_operations(network.layers) / 1e9
        print(f"Floating Point Operations: {billions:.2f} Bn")
        print(f"FLOPS: {billions * passes / seconds:.2f} Bn")
    print(f"Speed: {seconds / passes:f} sec/eval")
    print(f"Speed: {passes / seconds:f} Hz")


def _parse_passes(words: list[str]) -> int:
    """As in C Darknet, 0 means the default."""
    if not words:
        return _DEFAULT_PASSES
    if len(words) > 1 or not (words[0].isdecimal() and len(words[0]) < 10):
        raise click.UsageError(f"expected a number of passes, not {' '.join(words)}")
    return int(words[0]) or _DEFAULT_PASSES
