"""Clean Pythons for each platform that x86-64 Linux can run: its own, Windows by wine, and ARM by QEMU."""

import os
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

from make_wheels import PLATFORMS, install_python

VERSION = "3.11"  # later ones call functions that wine 8 lacks
SECONDS = 300

WINE_SETTINGS = {
    "LC_ALL": "C.UTF-8",
    "WINEDEBUG": "-all",
    # No offers to download .NET or to debug; and Microsoft's C library, since NumPy needs its crealf.
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b",
}


class Python(NamedTuple):
    """The words that start the interpreter and its `darknet`, and the environment for them."""

    interpreter: list
    darknet: list
    variables: dict

    def through(self, *emulator):
        return self._replace(interpreter=[*emulator, *self.interpreter], darknet=[*emulator, *self.darknet])

    def run(self, *command):
        """All that it prints, which must fit a pipe: wine's services may hold that open after it ends."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=environment | self.variables, **streams) as process:
            try:
                status = process.wait(SECONDS)
            finally:
                process.kill()
            os.set_blocking(process.stdout.fileno(), False)
            printed = (process.stdout.read() or b"").decode(errors="replace").replace("\r\n", "\n")
        assert status == 0, printed
        return printed


def linux_python(name, prefix, packages):
    platform = PLATFORMS[name]
    install_python(platform, VERSION, prefix)
    tags = [platform.wheel, platform.wheel.replace("2014", "_2_28")]
    _add_packages(prefix / f"lib/python{VERSION}/site-packages", tags, packages)
    interpreter = prefix / "bin/python"
    return Python([interpreter], [interpreter, prefix / "bin/darknet"], {})


@contextmanager
def windows_python(prefix, packages):
    platform = PLATFORMS["windows-x86_64"]
    install_python(platform, VERSION, prefix)
    # pip reads markers as for this system, and micromamba puts pip where Windows does not look.
    _add_packages(prefix / "Lib/site-packages", [platform.wheel], [*packages, "colorama", "pip"])
    variables = WINE_SETTINGS | {"WINEPREFIX": str(prefix / "wine")}
    python = Python([prefix / "python.exe"], [prefix / "Scripts/darknet.exe"], variables).through("wine")
    try:
        python.run("wine", "winecfg", "-v", "win10")
        yield python
    finally:
        subprocess.run(["wineserver", "--kill"], env=os.environ | variables, timeout=SECONDS)


def _add_packages(folder, tags, packages):
    """With this machine's pip, which unpacks far faster than an emulated one."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "--only-binary=:all:"]
    command += [f"--python-version={VERSION}", *(f"--platform={tag}" for tag in tags), *packages]
    subprocess.run(command, check=True, timeout=SECONDS)
