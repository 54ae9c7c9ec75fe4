"""Write a source archive to dist/, and from it a wheel for each platform, all on this machine.

zig compiles for every target, against the headers of conda-forge's Python for it. `make wheels` runs this.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
OLDEST_PYTHON = "3.10"
SECONDS = 600  # for one download or build


class Platform(NamedTuple):
    """One platform, as three tools name it."""

    wheel: str
    zig: str  # with the oldest glibc or macOS to support
    conda: str


PLATFORMS = {
    "linux-x86_64": Platform("manylinux2014_x86_64", "x86_64-linux-gnu.2.17", "linux-64"),
    "linux-aarch64": Platform("manylinux2014_aarch64", "aarch64-linux-gnu.2.17", "linux-aarch64"),
    "windows-x86_64": Platform("win_amd64", "x86_64-windows-gnu", "win-64"),
    "macos-arm64": Platform("macosx_11_0_arm64", "aarch64-macos.11.0", "osx-arm64"),
    "macos-x86_64": Platform("macosx_11_0_x86_64", "x86_64-macos.11.0", "osx-64"),
}


def install_python(platform: Platform, version: str, prefix: Path, *options: str) -> None:
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--platform", platform.conda]
    command += ["--override-channels", "--channel", "conda-forge", *options, f"python={version}"]
    subprocess.run(command, check=True, timeout=SECONDS)


def build(source: Path, *options: str, **variables: str) -> None:
    command = [sys.executable, "-m", "build", "--quiet", "--no-isolation", "--outdir", DIST, *options, source]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=SECONDS)


def build_wheel(platform: Platform, archive: Path) -> None:
    with TemporaryDirectory() as scratch:
        install_python(platform, OLDEST_PYTHON, python := Path(scratch, "python"), "--no-deps")
        tag = f"--config-setting=--build-option=--plat-name={platform.wheel}"
        build(archive, "--wheel", tag, DARKNET_TARGET=platform.zig, DARKNET_TARGET_PYTHON=str(python))


def main() -> None:
    if not shutil.which("micromamba"):
        sys.exit("error: this needs micromamba on the PATH, to fetch each platform's Python headers")

    shutil.rmtree(DIST, ignore_errors=True)
    build(ROOT, "--sdist")
    [archive] = DIST.iterdir()
    for name, platform in PLATFORMS.items():
        print(f"building for {name}", flush=True)
        build_wheel(platform, archive)
    print(*sorted(DIST.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
