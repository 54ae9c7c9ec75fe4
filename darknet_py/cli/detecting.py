"""What the detection commands share: their flags, loading a Detector, and the C programs' text."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ..tasks.names import names_file_of
from .console import load_and_report, log
from .many import Job, Outputs, Runner, on_this_machine, output_options
from .options import FRACTION, PATH, Command, network_options, split_model, stacked

if TYPE_CHECKING:
    from ..tasks.detections import Detections
    from ..tasks.detector import Detector

_ALEXEYAB_FLAGS = ("ext_output", "dont_show", "save_labels", "out_filename", "json_file_output")


def _listed(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    if text is None:
        return None
    if not (words := [word.strip() for word in text.split(",") if word.strip()]):
        raise click.BadParameter("give names or numbers, such as dog,cat")
    return words


classes_option = click.option(
    "-classes", metavar="A,B", callback=_listed, help="Report only these classes, by name or number."
)
names_option = click.option("-names", type=PATH, metavar="FILE", help="Class names, one a line.")

_detector_flags = stacked(
    click.option("-thresh", type=FRACTION, help="Confidence to exceed.  [default: the dialect's]"),
    click.option(
        "-nms", type=FRACTION, help="Overlap that removes the weaker box; 0 for none.  [default: 0.45]"
    ),
    click.option("-hier", type=FRACTION, default=0.5, help="Threshold in a softmax tree.  [default: 0.5]"),
    click.option(
        "-letter_box", is_flag=True, help="Pad pictures to the network's shape; do not stretch them."
    ),
    names_option,
    classes_option,
)


def detector_options(function: Command) -> Command:
    """Add the flags that choose what is detected. They arrive as `settings`, keywords for Detector."""

    @functools.wraps(function)
    def gathered(*args: Any, letter_box: bool, **flags: Any) -> Any:
        settings = {name: flags.pop(name) for name in ("thresh", "nms", "hier", "names", "classes")}
        return function(*args, settings={**settings, "letter_box": letter_box or None}, **flags)

    return _detector_flags(gathered)


ext_output_option = click.option("-ext_output", is_flag=True, help="Print each box's position and size.")

picture_options = stacked(
    detector_options,
    ext_output_option,
    output_options,
    click.option("-dont_show", is_flag=True, help="Accepted; no window is ever opened."),
    click.option(
        "-batch", type=click.IntRange(1, 1024), default=1, metavar="N", help="Pictures in each forward pass."
    ),
    click.option("-cluster", metavar="ADDRESS|local", help="Spread the pictures over Dask workers."),
    network_options,
)


def load_detector(
    cfg: str, weights: str | None, settings: dict[str, Any], options: dict[str, Any]
) -> "Detector":
    from ..network import model_of
    from ..tasks.detector import Detector

    detector = Detector(load_and_report(cfg, weights, **options), **settings)
    flags = click.get_current_context().params
    given = [name for name in (*_ALEXEYAB_FLAGS, "letter_box") if flags.get(name)]
    if (flags.get("out") or "").lower().endswith(".json"):
        given.append("out FILE.json")
    if given and model_of(detector.network).dialect_inferred and detector.network.dialect == "pjreddie":
        log.info("hint: -%s is from AlexeyAB's program; for its numbers too, add -dialect alexeyab", given[0])
    return detector


def split_data(files: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Take the .data file off the front."""
    if not files or files[0].lower().endswith((".cfg", ".gguf")):
        raise click.UsageError("missing the .data file, which comes before the model")
    return files[0], files[1:]


def detect_pictures(
    data: str | None,
    files: Sequence[str],
    *,
    settings: dict[str, Any],
    outputs: Outputs,
    options: dict[str, Any],
    ext_output: bool,
    dont_show: bool,
    batch: int,
    cluster: str | None,
) -> None:
    """`detector test`, or without `data`, `detect`."""
    from ..network import model_of

    cfg, weights, arguments = split_model(files)
    if data and not settings["names"]:
        settings["names"] = names_file_of(data)
    job = Job(arguments, outputs, [data, cfg, weights, settings["names"]])
    # For a cluster, the model is loaded here only to check it; the device is the workers' affair.
    checked = {name: options[name] for name in ("dialect", "size", "force")} | {"backend": "reference"}
    detector = load_detector(cfg, weights, settings, checked if cluster else options)
    if data is None and settings["thresh"] is None:
        detector.thresh = model_of(detector.network).dialect.detect_thresh
    describe = functools.partial(_describe, detector, ext_output)
    if cluster is None:
        job.run(on_this_machine(detector, batch), describe)
        return
    from ..tasks.cluster import connected, spread

    settings |= {"thresh": detector.thresh, "names": detector.class_names}
    with connected(cluster) as client:
        runner: Runner = functools.partial(spread, client, detector, {**settings, **options}, batch)
        job.run(runner, describe)


def _describe(detector: "Detector", ext_output: bool, found: "Detections") -> str:
    from ..network import model_of

    model = model_of(detector.network)
    heads = [head for head in model.heads if head.type != "detection"]
    heading = model.dialect.pick(
        pjreddie=[f"{found.path}: Predicted in {found.seconds:f} seconds."],
        alexeyab=[
            *(f" Detection layer: {head.index} - type = {head.type_id} " for head in heads),
            f"{found.path}: Predicted in {1000 * found.seconds:f} milli-seconds.",
        ],
    )
    return "\n".join(heading + object_lines(found, model.dialect.name, ext_output))


def object_lines(found: "Detections", dialect: str, ext_output: bool) -> list[str]:
    """A line for each row: pjreddie's in the list's order, AlexeyAB's from left to right."""
    names, scores, boxes = found.names, found.confidence.tolist(), found.xywhn.tolist()
    rows: Sequence[int] = range(len(found))
    if dialect == "alexeyab":
        groups = sorted(found._by_box(), key=lambda rows: boxes[rows[0]][0] - boxes[rows[0]][2] / 2)
        rows = [row for group in groups for row in group]
    return [
        f"{names[row]}: {100 * scores[row]:.0f}%{_place(boxes[row], *found.size) if ext_output else ''}"
        for row in rows
    ]


def _place(box: Sequence[float], across: int, down: int) -> str:
    x, y, width, height = box
    pixels = (x - width / 2) * across, (y - height / 2) * down, width * across, height * down
    rounded = (math.copysign(math.floor(abs(value) + 0.5), value) for value in pixels)  # as C's round()
    return "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})".format(*rounded)
