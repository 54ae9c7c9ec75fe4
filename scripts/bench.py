"""Time forward passes beside other engines, in float32 and in fewer bits, and ours under strain.

    make bench
    make bench ARGS="yolov4-tiny path/to/obj.cfg --part compare --engines darknet ncnn --rounds 8"

docs/reference/performance.md has the method. The exit status is 1 if any engine gives a wrong answer.
"""

import argparse
import compileall
import itertools
import sys
from pathlib import Path

from benchmark import accuracy, chart, int8_files, measure, models, tables
from benchmark.engines import ENGINES, LOW_PRECISION, OURS, PEERS
from tqdm import tqdm

from darknet_py import DarknetError, kernels

LARGE_MODELS = ["yolov3", "yolov4"]
SMALL_MODELS = ["yolov3-tiny", "yolov4-tiny", "yolo-fastest-1.1"]  # the last is not bundled

PAGE = models.ROOT / "docs" / "reference" / "performance.md"
CHART = models.ROOT / "docs" / "images" / "performance.svg"
README = models.ROOT / "README.md"
PICTURES = models.ROOT.parent / "shared" / "coco64"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help="a name, or a cfg; weights beside it are used if they exist",
    )
    add("--part", choices=["compare", "precision", "strain"], help="run only this one")
    add("--engines", nargs="+", choices=ENGINES, metavar="ENGINE", help=", ".join(ENGINES))
    add("--threads", nargs="+", type=positive, default=[2, 1], metavar="N", help="default: 2 1")
    add("--rounds", type=positive, default=4, help="default: 4")
    add("--pictures", type=Path, default=PICTURES, help="a folder of JPEGs: half calibrate, and half judge")
    add("--write", action="store_true", help="put the results in the README and docs/, and redraw the chart")
    args = parser.parse_args()

    chosen = set(args.engines or ENGINES)
    if not args.engines and "avx2" not in (isa.name for isa in kernels.host_isas("f32")[1:]):
        chosen.remove("darknet-avx2")  # it is the default here, or cannot run
    # Without the instructions, every engine would run float32 under the name of bfloat16.
    without_bf16 = (
        set() if kernels.host_isas("bf16") else {name for name in ENGINES if name.endswith("-bf16")}
    )
    if not args.engines:
        chosen -= without_bf16
    args.engines = [engine for engine in ENGINES if engine in chosen]
    if args.write and args.part != "strain" and not chosen >= {OURS, *LOW_PRECISION, *PEERS} - without_bf16:
        parser.error("--write needs all the engines")
    return args


def prepare_models(names: list[str], defaults: list[str]) -> list[models.Files]:
    names = names or [name for name in defaults if models.find(f"{name}.cfg")]
    return [models.prepare(name) for name in tqdm(names, "converting", leave=False, disable=None)]


def contests_among(
    engines: list[str], files: list[models.Files], args: argparse.Namespace
) -> list[measure.Contest]:
    # As pip has for the others. Otherwise, where Python writes no bytecode, each start would compile ours.
    compileall.compile_dir(models.ROOT / "darknet_py", quiet=1)
    contests = []
    for model, threads in tqdm(list(itertools.product(files, set(args.threads))), leave=False, disable=None):
        is_reported = threads == max(args.threads) and not set(engines) & set(LOW_PRECISION)
        starts = min(3, args.rounds) if is_reported else 1
        contests.append(contest := measure.compare(model, engines, threads, args.rounds, starts))
        for engine, result in contest.results.items():
            if engine not in LOW_PRECISION and not result.error <= measure.TOLERANCE:
                sys.exit(f"{engine} and OpenCV disagree on {model.name}, by {result.error:.1e}")
    return contests


def compare(args: argparse.Namespace) -> None:
    if not (engines := [engine for engine in args.engines if engine not in LOW_PRECISION]):
        return
    contests = contests_among(engines, prepare_models(args.models, LARGE_MODELS + SMALL_MODELS), args)
    publish(tables.comparison_regions(contests, args.rounds), args.write)
    if args.write:
        CHART.write_text(chart.draw(contests))


def precision(args: argparse.Namespace) -> None:
    if not (engines := [engine for engine in args.engines if engine in LOW_PRECISION]):
        return
    if len(pictures := sorted(args.pictures.glob("*.jpg"))) < 2:
        print(f"int8 needs pictures, and {args.pictures} has too few; give --pictures", file=sys.stderr)
        return
    files, half = prepare_models(args.models, LARGE_MODELS + SMALL_MODELS), len(pictures) // 2
    for model in tqdm(files, "calibrating", leave=False, disable=None):
        int8_files.calibrate(model, pictures[:half])
    contests = contests_among([OURS, *engines], files, args)
    accuracies = {
        each.name: accuracy.measure(each, engines, pictures[half:]) for each in files if each.is_trained
    }
    publish(tables.precision_regions(contests, accuracies), args.write)
    if args.write:
        tables.replace_region(README, "headline", tables.headline(contests))


def strain(args: argparse.Namespace) -> None:
    threads = max(args.threads)
    cases = tqdm(prepare_models(args.models, SMALL_MODELS), "straining", leave=False, disable=None)
    strains = [measure.strain(model, threads, args.rounds) for model in cases]
    publish({"strain": tables.strain_table(strains, threads)}, args.write)


def publish(regions: dict[str, str], write: bool) -> None:
    for name, text in regions.items():
        print(f"## {name.capitalize()}\n\n{text}\n", flush=True)
        if write:
            tables.replace_region(PAGE, name, text)


def main() -> None:
    try:
        args = parse_arguments()
        for part in (compare, precision, strain):
            if args.part in (None, part.__name__):
                part(args)
    except (DarknetError, ChildProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
