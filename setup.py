"""The C extension and the list of packages. Everything else is in setup.cfg."""

import sysconfig
from glob import glob

from setuptools import Extension, find_packages, setup

SOURCE = "darknet_py/kernels/src"
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Pythons have none

native = Extension(
    "darknet_py.kernels._native",
    sources=sorted(glob(f"{SOURCE}/*.c")),
    depends=sorted(glob(f"{SOURCE}/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030A0000")] if STABLE_ABI else [],
    # No -march: each instruction set's file names its own target, and the CPU picks at run time.
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-g0",
        "-ffp-contract=fast",
        "-fno-wrapv",
        "-fvisibility=hidden",
    ],
    libraries=["m", "pthread"],
    optional=True,  # without a compiler the package still installs, and runs on NumPy
)

BUNDLED = ["darknet_py._bundled.cfg", "darknet_py._bundled.data"]  # setup.cfg says where they come from

setup(packages=[*find_packages(include=["darknet_py", "darknet_py.*"]), *BUNDLED], ext_modules=[native])
