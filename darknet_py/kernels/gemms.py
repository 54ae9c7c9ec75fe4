"""The compiled gemms that the plain path can plug in."""

import numpy as np

from ..errors import DarknetError
from . import WHY_MISSING, _native, available, host_target
from .choice import im2col_gemm
from .convolution import Convolution
from .program import Floats, Layout, Pool, Program
from .steps import require
from .views import FLOAT, Storage, View, round_up


def _sizes(a: Floats, b: Floats, out: Floats) -> tuple[int, int, int]:
    for matrix in (a, b, out):
        require(matrix.ndim == 2 and matrix.size and matrix.dtype == FLOAT, "a gemm takes float32 matrices")
        require(matrix.flags.c_contiguous and matrix.flags.aligned, "a gemm's matrices must be dense")
    require(a.shape[1] == len(b) and out.shape == (len(a), b.shape[1]), "a gemm's shapes must agree")
    require(out.flags.writeable and not any(np.may_share_memory(out, x) for x in (a, b)), "out must be free")
    return len(a), b.shape[1], len(b)


class NaiveGemm:
    """The textbook triple loop on one thread, as in C Darknet."""

    def __init__(self) -> None:
        if not available():
            raise DarknetError(WHY_MISSING)

    def __call__(self, a: Floats, b: Floats, out: Floats) -> None:
        _native.naive_gemm(*_sizes(a, b, out), a.ctypes.data, b.ctypes.data, out.ctypes.data)


class NativeGemm:
    """Our register-tiled kernel, as a 1x1 convolution in which a's rows are pixels and b is the weights."""

    def __init__(self, threads: int | None = None) -> None:
        self._cpu = host_target(threads)
        self._pool = Pool(self._cpu.threads)

    def __call__(self, a: Floats, b: Floats, out: Floats) -> None:
        m, n, k = _sizes(a, b, out)
        conv = Convolution(View.dense(k, 1, m, storage=Storage.CALLER), View.dense(n, 1, m))
        algorithm = im2col_gemm(conv, self._cpu)
        weights, biases = View.dense(algorithm.weights_size(conv)), View.dense(round_up(n, algorithm.panel))
        _, steps = algorithm.steps(conv, weights, biases)
        program = Program(steps, Layout(steps, [step.views for step in steps], self._cpu.threads), self._pool)
        algorithm.pack(b.T, np.ones(n, np.float32), program.values(weights))
        program.values(biases)[:] = 0
        program.run(range(len(steps)), {conv.source.buffer: a})
        out[:] = program.values(conv.target).reshape(m, n)
