from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats.data import DataFile
from ..formats.files import read_text
from ..formats.lists import MAX_LIST_BYTES, read_names, split_lines
from .classifying import top_option
from .console import echo, load_and_report, log
from .measuring import ValidSet, batch_option
from .options import files_argument, network_options

if TYPE_CHECKING:
    from ..tasks.classifier import Classifier


@click.command(epilog="\b\nExample:\n  darknet classifier valid cifar.data cifar.cfg cifar.weights")
@files_argument("DATA CFG WEIGHTS")
@top_option
@batch_option
@network_options
def command(files: tuple[str, ...], *, top: int, batch: int, options: dict[str, Any]) -> None:
    """Measure top-1 and top-k accuracy on the pictures that `valid` in DATA lists.

    A picture's true class is the first line of `labels` that occurs in its path.
    """
    from ..network import model_of
    from ..tasks.classifier import Classifier

    valid = ValidSet(files)
    data = valid.data
    labels, top = data.file("labels", "names"), top or data.integer("top") or 1
    network = load_and_report(valid.cfg, valid.weights, **options)
    classifier = Classifier(network, names=labels, top=top, fit=model_of(network).dialect.valid_fit)
    _rank_only_leaves(classifier, data)
    truths = _truths(data, classifier.class_names)

    firsts = within_top = 0
    for number, best in enumerate(valid.run(classifier, classifier._infer, batch)):
        if best is not None:
            firsts += truths[number] == best.class_id[0]
            within_top += truths[number] in best.class_id
            if network.dialect == "pjreddie":
                leading = "".join(f"{score:f}, " for score in best.probabilities[:2])
                echo(f"{best.path}, {truths[number]}, {leading}")
        seen = number + 1
        echo(f"{number}: top 1: {firsts / seen:f}, top {classifier.top}: {within_top / seen:f}")
    valid.exit_if_any_failed()


def _rank_only_leaves(classifier: "Classifier", data: DataFile) -> None:
    import numpy as np

    if classifier._tree and data.get("leaves"):
        classifier._ranked = np.isin(classifier.class_names, read_names(data.file("leaves")))
        if not classifier._ranked.any():
            raise DarknetError(f"{data.place('leaves')}: none of these leaves is among the labels")
    elif classifier._tree:
        classifier._ranked = classifier._tree.leaves


def _truths(data: DataFile, labels: Sequence[str]) -> list[int]:
    """By each path as it is written, so that the folder that the set lies in cannot add a label."""
    paths = [line for line in split_lines(read_text(data.file("valid"), MAX_LIST_BYTES, "replace")) if line]
    found = [[at for at, label in enumerate(labels) if label in path] for path in paths]
    if not any(found):
        raise DarknetError(f"no path in {data.file('valid')} holds a label; put each picture's in its name")
    if without := [path for path, ids in zip(paths, found, strict=True) if not ids]:
        log.warning("paths with no label, which count as wrong: %d, such as %s", len(without), without[0])
    if several := [path for path, ids in zip(paths, found, strict=True) if len(ids) > 1]:
        log.warning(
            "paths with several labels, of which the first counts: %d, such as %s", len(several), several[0]
        )
    return [ids[0] if ids else -1 for ids in found]
