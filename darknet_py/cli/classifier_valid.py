from typing import TYPE_CHECKING

from . import declare
from .arguments import Files, Keywords, refuse_surplus, split_data
from .console import echo, load_and_report
from .runner import CommandRun
from .stage_bars import StageBars

if TYPE_CHECKING:
    from ..tasks.classifier import Classification


@declare.command("DATA CFG WEIGHTS")
@declare.top_option
@declare.split_option
@declare.names_option
@declare.batch_option
@declare.network_options
def command(
    files: Files, top: int | None, split: str | None, names: str | None, batch: int, options: Keywords
) -> None:
    """Measure top-1 and top-k accuracy on labelled pictures.

    DATA is a .data file, whose `valid` pictures are scored: a picture's true class is the first line of
    `labels` that occurs in its path. Or it is a folder with a subfolder for each class.

    Examples:
      darknet classifier valid cifar.data cifar.cfg cifar.weights
      darknet classifier valid flowers/ flowers.cfg flowers.weights -t 3
    """
    from ..evaluation.ground_truth import open_labels
    from ..evaluation.scoring import ClassifierEvaluation

    data, cfg, weights, rest = split_data(files)
    refuse_surplus(rest, f"the pictures come from `valid` in {data}")
    source = open_labels(data, split=split)
    network = load_and_report(cfg, weights, **options)
    evaluation = ClassifierEvaluation(source, network, names=names, top=top)
    with CommandRun() as run:
        bars = run.enter_context(StageBars(run))

        def print_accuracy(stage: str, done: int, total: int) -> None:
            bars.update(stage, done, total)
            if done > 0:
                echo("{}: top 1: {top_1:f}, top {k}: {top_k:f}".format(done - 1, **evaluation.accuracy(done)))

        on_result = _print_scores if network.dialect == "pjreddie" else None
        evaluation.run(batch, on_error=run.fail, on_progress=print_accuracy, on_result=on_result)


def _print_scores(best: "Classification", true_class: int) -> None:
    """Print the line of pjreddie's program, which has the scores of the first two classes."""
    scores = "".join(f"{score:f}, " for score in best.probabilities[:2])
    echo(f"{best.path}, {true_class}, {scores}")
