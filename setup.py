"""The C extension and the list of packages. Everything else is in setup.cfg.

The system's compiler builds the extension, except on Windows, where zig does. scripts/make_wheels.py has
zig build for any system, by naming zig's target in DARKNET_TARGET and its Python in DARKNET_TARGET_PYTHON.
"""

import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SOURCE = "darknet_py/kernels/src"
BUNDLED = ["darknet_py._bundled.cfg", "darknet_py._bundled.data"]  # setup.cfg says where they come from

STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Pythons have none
CROSS_TARGET = os.environ.get("DARKNET_TARGET")
USES_ZIG = CROSS_TARGET or (sysconfig.get_platform() == "win-amd64" and STABLE_ABI)


class BuildInParallel(build_ext):
    """setuptools builds extensions side by side, but the sources of each one in turn."""

    def build_extension(self, extension: Extension) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(self.parallel or os.cpu_count()) as pool:
                return list(pool.map(lambda source: compile_in_turn([source], **options)[0], sources))

        self.compiler.compile = compile_at_once
        super().build_extension(extension)


class BuildWithZig(build_ext):
    """The kernels use GNU C's vectors, which Microsoft's compiler lacks."""

    target = CROSS_TARGET or "x86_64-windows-gnu"
    python = Path(os.environ.get("DARKNET_TARGET_PYTHON", sys.base_prefix))

    def get_ext_filename(self, name: str) -> str:
        return os.path.join(*name.split(".")) + (".pyd" if "windows" in self.target else ".abi3.so")

    def build_extension(self, extension: Extension) -> None:
        library, scratch = Path(self.get_ext_fullpath(extension.name)), Path(self.build_temp)
        for folder in (library.parent, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        headers = next(self.python.glob("include/**/Python.h")).parent
        command = [sys.executable, "-m", "ziglang", "cc", "-target", self.target, "-shared", "-s"]
        command += [*extension.extra_compile_args, f"-I{headers}", *extension.sources, "-o", str(library)]
        if "windows" in self.target:  # the import library that zig also writes must stay out of the package
            command += [str(self.python / "libs/python3.lib"), f"-Wl,--out-implib={scratch / 'native.lib'}"]
        if "macos" in self.target:
            command += ["-undefined", "dynamic_lookup"]
        self.spawn(command)


# No -march: each instruction set's file names its own target, and the CPU picks at run time.
flags = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=fast", "-fno-wrapv", "-fvisibility=hidden"]
native = Extension(
    "darknet_py.kernels._native",
    sources=sorted(glob(f"{SOURCE}/*.c")),
    depends=sorted(glob(f"{SOURCE}/*.h")),
    extra_compile_args=[*flags, "-DPy_LIMITED_API=0x030A0000"] if STABLE_ABI else flags,
    libraries=["m", "pthread"],
    optional=not CROSS_TARGET,  # without a compiler the package still installs, and runs on NumPy
)

setup(
    packages=[*find_packages(include=["darknet_py", "darknet_py.*"]), *BUNDLED],
    ext_modules=[native],
    cmdclass={"build_ext": BuildWithZig if USES_ZIG else BuildInParallel},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if USES_ZIG else {},
)
