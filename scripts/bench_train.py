"""Time training on the CPU beside a C Darknet, in pictures a second, on a folder that `darknet init` wrote.

Each program trains for a few iterations, in turn, several times. Its own log says how long each one took.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from darknet_py.formats.cfg import edit_cfg, parse_cfg
from darknet_py.training.schedule import LearningRateSchedule

ITERATION = re.compile(r"avg.*rate, ([\d.]+) seconds")


def iteration_seconds(command: list[str], threads: int, folder: str) -> list[float]:
    """Return the time of every iteration but the first, which warms up."""
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    run = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    seconds = ITERATION.findall(run.stdout)[1:]
    if not seconds:
        raise SystemExit(f"{command[0]} did not train:\n{run.stderr[-500:]}")
    return list(map(float, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the -outdir of `darknet init`")
    parser.add_argument("programs", type=Path, nargs="+", help="C programs; the first is the baseline")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--iterations", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    run = options.run.resolve()
    text = (run / "obj.cfg").read_text("utf-8")
    net = parse_cfg(text, "obj.cfg")[0]
    arguments = ["detector", "train", "obj.data", "obj.cfg", str(run / "start.weights"), "-dont_show"]
    ours = [sys.executable, "-m", "darknet_py", *arguments]
    ours += ["-device", "cpu", "-threads", str(options.threads)]
    commands = {str(program): [str(program.resolve()), *arguments] for program in options.programs}
    commands |= {"darknet": ours, "darknet -half": [*ours, "-half"]}

    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for name in [*commands] * options.rounds:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "obj.cfg").write_text(
                edit_cfg(text, [(net, {"max_batches": options.iterations})]), "utf-8"
            )
            Path(folder, "obj.data").write_text(f"train = {run / 'train.txt'}\nbackup = .\n", "utf-8")
            seconds[name] += iteration_seconds(commands[name], options.threads, folder)

    rates = {
        name: LearningRateSchedule(net).batch / statistics.median(times) for name, times in seconds.items()
    }
    print("| Program | Pictures a second | Speed |\n|-|-:|-:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.2f} | {rate / rates[str(options.programs[0])]:.1f}x |")


if __name__ == "__main__":
    main()
