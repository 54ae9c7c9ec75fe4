from time import perf_counter
from typing import Any

import click

from ..errors import DarknetError, suggestion
from ..tasks.names import names_file_of
from .console import load_and_report, log
from .detecting import names_option
from .measuring import ValidSet, batch_option
from .options import files_argument, network_options


@click.command(
    epilog="""\b
Examples:
  darknet detector valid voc.data voc.cfg voc.weights
  darknet detector valid coco.data cfg/yolov4.cfg yolov4.weights -out val2017
"""
)
@files_argument("DATA CFG WEIGHTS")
@click.option("-out", metavar="STEM", help="What the files' names start with.  [default: the format's]")
@click.option("-letter_box", is_flag=True, help="Pad pictures to the network's shape; do not stretch them.")
@names_option
@batch_option
@network_options
def command(
    files: tuple[str, ...],
    *,
    out: str | None,
    letter_box: bool,
    names: str | None,
    batch: int,
    options: dict[str, Any],
) -> None:
    """Write result files for the pictures that `valid` in DATA lists.

    In DATA, `eval` is the format (voc, coco, imagenet, kitti or bdd) and `results` is the folder.
    """
    from ..network import model_of
    from ..tasks.detector import Detector
    from ..tasks.result_files import FORMATS, suppressed_in_pixels

    valid = ValidSet(files)
    data = valid.data
    if (kind := data.values.get("eval", "voc").lower()) not in FORMATS:
        raise DarknetError(f"{data.place('eval')}: unknown eval '{kind}'; {suggestion(kind, FORMATS)}")
    network = load_and_report(valid.cfg, valid.weights, **options)
    dialect = model_of(network).dialect
    detector = Detector(
        network,
        names=names or names_file_of(data.path),
        thresh=dialect.valid_thresh,
        nms=0,  # it is done below, in pixels
        letter_box=letter_box or None,
    )
    if data.get("map") and any(getattr(head, "tree", None) for head in model_of(network).heads):
        log.warning("%s: `map` is not applied; the results have the tree's own classes", data.place("map"))

    folder = data.values.get("results", "results").replace("\\", "/")
    results = FORMATS[kind](folder, out, valid.pictures, detector.class_names, [*valid.inputs, names])
    exponent = model_of(network).heads[-1].nms_exponent
    started = perf_counter()
    for number, listing in enumerate(valid.run(detector, detector._listings, batch)):
        if listing is not None:
            results.add(number, suppressed_in_pixels(listing, dialect.valid_nms, exponent))
    log.info("Total Detection Time: %f Seconds", perf_counter() - started)
    first, *others = results.paths
    log.info("Wrote %s%s", first, f" and {len(others)} more" if others else "")
    valid.exit_if_any_failed()
