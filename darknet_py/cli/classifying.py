"""What `classify` and `classifier predict` share: their flags, and the C programs' text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from .console import echo, log
from .options import batch_option, names_option, network_options, stacked
from .runner import PictureRun, on_this_machine

if TYPE_CHECKING:
    from ..tasks.classifier import Classification, Classifier

top_option = click.option(
    "-t", "-top", "top", type=click.IntRange(min=0), default=0, metavar="N", help="How many classes count."
)
classify_options = stacked(
    top_option,
    names_option,
    click.option("-json", "as_json", is_flag=True, help="Print one line of JSON for each picture."),
    batch_option,
    network_options,
)


def classify_pictures(classifier: "Classifier", arguments: Sequence[str], as_json: bool, batch: int) -> None:
    with PictureRun(arguments, may_prompt=not as_json) as run:
        for best in run.results(on_this_machine(classifier, batch)):
            echo(best.to_json() if as_json else _text(classifier, best))


def _text(classifier: "Classifier", best: "Classification") -> str:
    from ..tasks.classifier import class_tree

    rows = list(zip(best.class_id.tolist(), best.names, best.confidence.tolist(), strict=True))
    if classifier.network.dialect == "pjreddie":
        log.info("%s: Predicted in %f seconds.", best.path, best.seconds)
        return "\n".join(f"{100 * score:5.2f}%: {name}" for _, name, score in rows)
    _, height, width = classifier.network.input_shape
    lines = [f"{width} {height}", f"{best.path}: Predicted in {1000 * best.seconds:f} milli-seconds."]
    for class_id, name, score in rows:
        if tree := class_tree(classifier.network):
            parent = (*best.class_names, "Root")[tree.parents[class_id]]
            lines.append(f"{class_id}, {name}: {score:f}, parent: {parent} ")
        else:
            lines.append(f"{name}: {score:f}")
    return "\n".join(lines)
