from . import declare
from .arguments import Files, Keywords
from .console import echo, load_and_report
from .runner import ValidationRun


@declare.command("DATA CFG WEIGHTS")
@declare.top_option
@declare.batch_option
@declare.network_options
def command(files: Files, top: int | None, batch: int, options: Keywords) -> None:
    """Measure top-1 and top-k accuracy on the pictures that `valid` in DATA lists.

    A picture's true class is the first line of `labels` that occurs in its path.

    Examples:
      darknet classifier valid cifar.data cifar.cfg cifar.weights
    """
    from ..evaluation.validation import TopK

    with ValidationRun(files) as run:
        network = load_and_report(run.cfg, run.weights, **options)
        metric = TopK(run.valid, network, None, top)
        tally = "{}: top 1: {top_1:f}, top {k}: {top_k:f}"
        run.after_each = lambda: echo(tally.format(run.count - 1, **metric.report(run.count)))
        for number, best in run.results(metric.task, batch):
            metric.add(number, best)
            if network.dialect == "pjreddie":
                leading = "".join(f"{score:f}, " for score in best.probabilities[:2])
                echo(f"{best.path}, {metric.truths[number]}, {leading}")
