"""The matrix products that the plain path can use.

A gemm is `gemm(a, b, out)`. It sets out = a @ b, and all three are C-contiguous float32 matrices.
"""

from collections.abc import Callable

import numpy as np

from ..timing import span
from . import Tensor

Gemm = Callable[[Tensor, Tensor, Tensor], object]


def blas(a: Tensor, b: Tensor, out: Tensor) -> None:
    np.matmul(a, b, out=out)


def multiply(gemm: Gemm, a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """Compute a @ b with `gemm`, with the arguments that its contract promises."""
    if out is None:
        out = np.empty((len(a), b.shape[1]), np.float32)
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    with span("gemm"):
        gemm(a, b, out)
    return out
