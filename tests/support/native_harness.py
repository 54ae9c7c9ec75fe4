"""The one comparison of the native backend with the reference, whatever runs its kernels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from darknet_py.backends.native import NativeBackend
from darknet_py.backends.reference import ReferenceBackend
from darknet_py.dialects import DIALECTS
from darknet_py.formats.cfg import parse_cfg
from darknet_py.kernels import Isa, Target, choice
from darknet_py.kernels.program import Program
from darknet_py.kernels.steps import Kernel
from darknet_py.layers.model import build_model
from darknet_py.layers.storage import seeded_reader
from support.networks import assert_close, cfg_text

TOLERANCE = 2e-5  # of an output's largest value
WINOGRAD_TOLERANCE = 1e-4  # its transforms cancel digits


class Case(NamedTuple):
    shape: tuple[int, ...]
    layers: list[str]  # as `cfg_text` takes them
    outputs: list[int] | None = None
    algorithm: Callable | None = None  # of a Convolution and an Isa; None leaves the choice to the planner
    planned: Callable | None = None  # of the steps: whether they are what the case is there to test
    dialect: str = "alexeyab"
    l2_bytes: int = 1 << 20  # a tiny cache gives small tensors the plans of large ones


class PoisonedProgram(Program):
    """Whatever nothing has written is all ones, which as a float is NaN."""

    passes = 2  # the second shows whether the first spoilt the constants

    def __init__(self, steps, layout, pool):
        super().__init__(steps, layout, pool)
        self.steps = steps
        self.memory[:] = 0xFF

    def forget_last_pass(self):
        self.memory[: self.layout.arena_size] = self.memory[self.layout.scratch_start :] = 0xFF


def model_of(shape, layers, dialect="alexeyab"):
    model = build_model(parse_cfg(cfg_text(shape, *layers), "case.cfg"), DIALECTS[dialect])
    model.bind(seeded_reader(0))
    return model


def compare(case: Case, isa: Isa, threads: int, program=PoisonedProgram):
    try:
        _compare(case, isa, threads, program)
    except Exception as error:
        raise AssertionError(f"{isa.name}, {threads} threads: {case}") from error


def compare_all(cases, isa, program=PoisonedProgram):
    """Each on 1, 2 or 3 threads."""
    cases = list(cases)
    assert cases
    for case, threads in zip(cases, np.random.default_rng(0).integers(1, 4, len(cases)), strict=True):
        compare(case, isa, threads, program)


def _compare(case, isa, threads, program):
    model = model_of(case.shape, case.layers, case.dialect)
    outputs = case.outputs or model.default_outputs

    def choose(conv, *more):
        return (case.algorithm and case.algorithm(conv, isa)) or choice.dense(conv, *more)

    backend_type = type("Checked", (NativeBackend,), {"program_type": staticmethod(program)})
    backend = backend_type(model, outputs, Target(isa.features, threads, case.l2_bytes), choose)
    reference, steps = ReferenceBackend(model, outputs), backend.program.steps
    assert not case.planned or case.planned(steps), "the plan is not the one that this case tests"
    tolerance = WINOGRAD_TOLERANCE if any(s.kernel == Kernel.CONVOLVE_WINOGRAD for s in steps) else TOLERANCE

    inputs = np.random.default_rng(1).normal(size=(backend.program.passes, 1, *model.input_shape))
    for x in inputs.astype(np.float32):
        backend.program.forget_last_pass()
        given = x.copy()
        for found, expected in zip(backend.forward(given), reference.forward(x), strict=True):
            assert_close(found, expected, tolerance)
        np.testing.assert_array_equal(given, x)
    if reference.heads:
        backend.program.forget_last_pass()
        with np.errstate(all="ignore"):  # no threshold, so that rounding cannot decide which boxes there are
            (found,), (expected,) = backend.candidates(x, 0, 0.5), reference.candidates(x, 0, 0.5)
        assert_close(found.objectness, expected.objectness, 10 * tolerance)
        assert_close(found.scores, expected.scores, 10 * tolerance)
        assert_close(np.arcsinh(found.boxes), np.arcsinh(expected.boxes), 10 * tolerance)  # sizes are e^x
