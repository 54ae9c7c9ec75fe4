"""`bytes_to_decode`, against what the system says that decoding took."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from darknet_py.vision.headers import read_header
from darknet_py.vision.pictures import bytes_to_decode

if sys.platform != "linux":
    pytest.skip("needs Linux's /proc", allow_module_level=True)
for module in ("PIL", "psutil", "fastapi", "uvicorn", "python_multipart"):
    pytest.importorskip(module)

SIDE = 1100
FEW_ROWS = 1 << 20  # bytes; less than one for each pixel
MEASURE = """
import contextlib, os, pathlib, sys
from bench_serve_memory import peak_bytes, reset_peak
from darknet_py import DarknetError
from darknet_py.vision.pictures import as_picture

for path in sys.argv[1:]:
    for data in (pathlib.Path(f"small {path}").read_bytes(), pathlib.Path(path).read_bytes()):
        reset_peak(os.getpid())
        before = peak_bytes(os.getpid())
        with contextlib.suppress(DarknetError):
            as_picture(data)
    print(peak_bytes(os.getpid()) - before)
"""


def test_no_kind_of_file_takes_more_memory_than_is_foreseen_nor_far_less():
    from benchmark.picture_files import PICTURE_FILES

    foreseen = {}
    for name, make in PICTURE_FILES.items():
        Path(f"small {name}").write_bytes(make(64))  # which loads the decoder's code
        Path(name).write_bytes(data := make(SIDE))
        foreseen[name] = bytes_to_decode(data, read_header(data))
    # With this threshold, glibc gives freed memory back, so that using it again shows.
    settings = {"MALLOC_MMAP_THRESHOLD_": "65536", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *foreseen], env=os.environ | settings)
    for (name, most), taken in zip(foreseen.items(), map(int, printed.split()), strict=True):
        assert most / 3 < taken < most + FEW_ROWS, name
