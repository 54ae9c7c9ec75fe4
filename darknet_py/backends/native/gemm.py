"""The register-tiled kernel as a gemm, which the reference backend can plug in."""

import numpy as np

from ...kernels import host_target
from ...kernels.convolution import Convolution, Filters
from ...kernels.naive_gemm import gemm_sizes
from ...kernels.program import FIRST_CALLER_SPACE, assemble
from ...kernels.views import Floats, Storage, View
from ...kernels.workspace import Pool, Workspace
from .candidates import im2col_gemm
from .memory import lay_out


class NativeGemm:
    """It computes a @ b as a 1x1 convolution, in which a's rows are the pixels and b is the weights."""

    def __init__(self, threads: int | None = None) -> None:
        self._cpu = host_target(threads)
        self._pool = Pool(self._cpu.threads)

    def __call__(self, a: Floats, b: Floats, out: Floats) -> None:
        m, n, k = gemm_sizes(a, b, out)
        conv = Convolution(source=View.dense(k, 1, m, storage=Storage.CALLER), target=View.dense(n, 1, m))
        algorithm = im2col_gemm(conv, self._cpu)
        # b is new at each call, so it is packed into the arena.
        weights = View.dense(algorithm.weights_size(conv))
        biases = View.dense(algorithm.biases_size(conv))
        step = algorithm.step(conv, weights, biases)
        layout = lay_out([step], [step.views])
        workspace = Workspace(layout.sizes, self._pool)

        def values(view: View) -> Floats:
            return workspace.array(layout.locate_dense(view, (view.size,)), {})

        filters = Filters(b.T[:, :, None, None], gains=np.ones(n, np.float32), biases=np.zeros(n, np.float32))
        algorithm.pack(conv, filters, values(weights), values(biases))
        workspace.run(assemble([step], layout), {FIRST_CALLER_SPACE: a})
        out[:] = values(conv.target).reshape(m, n)
