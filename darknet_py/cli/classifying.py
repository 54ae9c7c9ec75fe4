"""What `classify` and `classifier predict` share: their flags, and the C programs' text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ..errors import DarknetError
from ..formats.lists import expand
from .console import for_each_picture, log, stdin_paths
from .detecting import names_option
from .options import network_options, stacked

if TYPE_CHECKING:
    from ..tasks.classifier import Classification, Classifier

top_option = click.option(
    "-t", "-top", "top", type=click.IntRange(min=0), default=0, metavar="N", help="How many classes count."
)
classify_options = stacked(
    top_option,
    names_option,
    click.option("-json", "as_json", is_flag=True, help="Print one line of JSON for each picture."),
    network_options,
)


def classify_pictures(classifier: "Classifier", arguments: Sequence[str], as_json: bool) -> None:
    """The pictures, folders, globs and lists; or with none, or `-`, the paths on standard input."""

    def classify(path: str) -> None:
        best = classifier(path)
        print(best.to_json() if as_json else _text(classifier, best), flush=True)

    paths: Any = [path for argument in arguments for path in expand(argument)]
    if paths == ["-"] or (as_json and not arguments):
        paths = stdin_paths(prompt=False)
    elif arguments and not paths:
        raise DarknetError(f"there are no pictures in {', '.join(arguments)}")
    for_each_picture(paths, classify)


def _text(classifier: "Classifier", best: "Classification") -> str:
    rows = list(zip(best.class_id.tolist(), best.names, best.confidence.tolist(), strict=True))
    if classifier.network.dialect == "pjreddie":
        log.info("%s: Predicted in %f seconds.", best.path, best.seconds)
        return "\n".join(f"{100 * score:5.2f}%: {name}" for _, name, score in rows)
    _, height, width = classifier.network.input_shape
    lines = [f"{width} {height}", f"{best.path}: Predicted in {1000 * best.seconds:f} milli-seconds."]
    for class_id, name, score in rows:
        if tree := classifier._tree:
            parent = (*best.class_names, "Root")[tree.parents[class_id]]
            lines.append(f"{class_id}, {name}: {score:f}, parent: {parent} ")
        else:
            lines.append(f"{name}: {score:f}")
    return "\n".join(lines)
