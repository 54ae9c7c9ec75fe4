"""The contract of a compiled gemm, and the slowest one."""

import numpy as np

from .extension import native, require_extension
from .steps import require
from .views import FLOAT, Floats


def gemm_sizes(a: Floats, b: Floats, out: Floats) -> tuple[int, int, int]:
    """Check the matrices of out = a @ b, and return m, n and k."""
    for matrix in (a, b, out):
        require(matrix.ndim == 2 and matrix.size and matrix.dtype == FLOAT, "a gemm takes float32 matrices")
        require(matrix.flags.c_contiguous and matrix.flags.aligned, "a gemm's matrices must be dense")
    require(a.shape[1] == len(b) and out.shape == (len(a), b.shape[1]), "a gemm's shapes must agree")
    require(out.flags.writeable and not any(np.may_share_memory(out, x) for x in (a, b)), "out must be free")
    return len(a), b.shape[1], len(b)


class NaiveGemm:
    """The textbook triple loop on one thread, as in C Darknet."""

    def __init__(self) -> None:
        require_extension()

    def __call__(self, a: Floats, b: Floats, out: Floats) -> None:
        native.naive_gemm(*gemm_sizes(a, b, out), a.ctypes.data, b.ctypes.data, out.ctypes.data)
