import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import declare
from .arguments import Files, Keywords, split_model
from .console import echo, load_and_report, log
from .runner import PictureRun

if TYPE_CHECKING:
    from ..network import Network
    from ..tasks.classifier import Classification, Classifier

_IMAGENET_DATA = "cfg/imagenet1k.data"
_IMAGENET_CLASSES = 1000

classify_options = declare.stacked(
    declare.top_option,
    declare.names_option,
    declare.flag("-json", "Print one line of JSON for each picture.", "as_json"),
    declare.batch_option,
    declare.reconnect_option,
    declare.network_options,
)


@declare.command("CFG WEIGHTS [INPUT]...")
@classify_options
def command(files: Files, top: int, names: str | None, options: Keywords, **flags: Any) -> None:
    """Print the five likeliest classes of each picture.

    Examples:
      darknet classify darknet19.cfg darknet19.weights data/dog.jpg -names imagenet.shortnames.list
      darknet classify mnist.cfg mnist.weights digits/ -t 1 -json
    """
    from ..tasks.classifier import Classifier

    cfg, weights, arguments = split_model(files)
    network = load_and_report(cfg, weights, **options)
    classifier = Classifier(network, names=names or _imagenet_names(network), top=top or 5)
    classify_pictures(classifier, arguments, **flags)


def _imagenet_names(network: "Network") -> str | None:
    """The C programs read ImageNet's names. So do we, for a model of 1000 classes that has no names."""
    has_names = network.task.names or (network.cfg_path and network.cfg_path.with_suffix(".names").exists())
    if network.task.classes == _IMAGENET_CLASSES and not has_names and os.path.isfile(_IMAGENET_DATA):
        return _IMAGENET_DATA
    return None


def classify_pictures(
    classifier: "Classifier", arguments: Sequence[str], as_json: bool, batch: int, reconnect: float
) -> None:
    from ..tasks.pipeline import local_workers

    with PictureRun(arguments, reconnect, may_prompt=not as_json) as run:
        for best in run.results(local_workers(classifier, batch)):
            echo(best.to_json() if as_json else _text(classifier, best))


def _text(classifier: "Classifier", best: "Classification") -> str:
    rows = list(zip(best.class_id.tolist(), best.names, best.confidence.tolist(), strict=True))
    if classifier.network.dialect == "pjreddie":
        log.info("%s: Predicted in %f seconds.", best.path, best.seconds)
        return "\n".join(f"{100 * score:5.2f}%: {name}" for _, name, score in rows)
    _, height, width = classifier.network.input_shape
    lines = [f"{width} {height}", f"{best.path}: Predicted in {1000 * best.seconds:f} milli-seconds."]
    parents = classifier.network.task.tree
    for class_id, name, score in rows:
        if parents:
            parent = "Root" if parents[class_id] < 0 else best.class_names[parents[class_id]]
            lines.append(f"{class_id}, {name}: {score:f}, parent: {parent} ")
        else:
            lines.append(f"{name}: {score:f}")
    return "\n".join(lines)
