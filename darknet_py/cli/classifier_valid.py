from typing import Any

import click

from .classifying import top_option
from .console import echo, load_and_report
from .options import batch_option, files_argument, network_options
from .runner import ValidationRun


@click.command(epilog="\b\nExample:\n  darknet classifier valid cifar.data cifar.cfg cifar.weights")
@files_argument("DATA CFG WEIGHTS")
@top_option
@batch_option
@network_options
def command(files: tuple[str, ...], *, top: int, batch: int, options: dict[str, Any]) -> None:
    """Measure top-1 and top-k accuracy on the pictures that `valid` in DATA lists.

    A picture's true class is the first line of `labels` that occurs in its path.
    """
    from ..tasks.evaluation import TopK

    with ValidationRun(files) as run:
        network = load_and_report(run.cfg, run.weights, **options)
        metric = TopK(run.valid, network, None, top)
        for number, best in run.results(metric.task, batch):
            if best is not None:
                metric.add(number, best)
                if network.dialect == "pjreddie":
                    leading = "".join(f"{score:f}, " for score in best.probabilities[:2])
                    echo(f"{best.path}, {metric.truths[number]}, {leading}")
            echo("{}: top 1: {top_1:f}, top {k}: {top_k:f}".format(number, **metric.report(run.count)))
