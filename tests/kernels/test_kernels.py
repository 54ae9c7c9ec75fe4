"""The wrapper round the C extension: what it refuses, its arena, the gemms and resampling."""

from copy import copy
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.networks import assert_close, uniform

from darknet_py import DarknetError, kernels
from darknet_py.kernels import Target, operations
from darknet_py.kernels.arena import lay_out
from darknet_py.kernels.convolution import LINE, VARIANTS, Convolution, Depthwise, Im2colGemm, Stem, Winograd
from darknet_py.kernels.gemms import NaiveGemm, NativeGemm
from darknet_py.kernels.pictures import resample
from darknet_py.kernels.program import Layout, Pool, Program
from darknet_py.kernels.steps import LINEAR
from darknet_py.kernels.views import LINE_BYTES, Buffer, Storage, View
from darknet_py.vision import resize
from darknet_py.vision.resize import Taps
from darknet_py.window import Axis

if not kernels.available():
    pytest.skip(kernels.WHY_MISSING, allow_module_level=True)

ISA = kernels.isas()[0]
CPU = Target(ISA.features, 1, 1 << 20)
NHWC, NCHW = View.nhwc(8, 4, 6), View.dense(8, 4, 6, storage=Storage.CALLER)
THREE = Axis(3, 1, 1)


def replace(algorithm, **changes):
    changed = copy(algorithm)
    vars(changed).update(changes)
    return changed


def floats(*shape):
    return np.zeros(shape, np.float32)


def unaligned(*shape):
    return np.zeros(4 * np.prod(shape) + 1, np.uint8)[1:].view(np.float32).reshape(shape)


def read_only(array):
    array.flags.writeable = False
    return array


def program_of(*steps, threads=1):
    return Program(steps, Layout(steps, [step.views for step in steps], 1), Pool(threads))


def test_the_environment_chooses_among_the_instruction_sets(monkeypatch):
    assert kernels.host_target().isa == max(kernels.isas(), key=lambda isa: isa.lanes)
    monkeypatch.setenv("DARKNET_ISA", "Portable")
    assert kernels.host_target().isa.name == "portable"
    monkeypatch.setenv("DARKNET_ISA", "mmx")
    with pytest.raises(DarknetError, match=r"'mmx', but this CPU runs only .*portable"):
        kernels.host_target()


@given(
    st.lists(st.integers(1, 100), min_size=8, max_size=8), st.lists(st.sets(st.integers(0, 7)), max_size=20)
)
def test_buffers_alive_together_never_overlap(sizes, uses):
    buffers = [Buffer(size) for size in sizes]
    offsets, total = lay_out([buffers[index] for index in used] for used in uses)
    times = {buffers[i]: [t for t, used in enumerate(uses) if i in used] for i in set().union(*uses)}
    assert all(
        offsets[buffer] % LINE_BYTES == 0 and offsets[buffer] + buffer.nbytes <= total for buffer in times
    )
    for one, other in combinations(sorted(times, key=offsets.get), 2):
        together = times[one][0] <= times[other][-1] and times[other][0] <= times[one][-1]
        assert not together or offsets[one] + one.nbytes <= offsets[other]


def test_a_chain_of_layers_takes_two_buffers_of_room():
    buffers = [Buffer(LINE_BYTES) for _ in range(9)]
    assert lay_out(buffers[index : index + 2] for index in range(8))[1] == 2 * LINE_BYTES


def convolution_steps(algorithm, missing_weights=0, missing_biases=0, **changes):
    source = View.dense(3, 4, 6, storage=Storage.CALLER) if isinstance(algorithm, Stem) else NHWC
    conv = Convolution(source, View.nhwc(8, 4, 6), THREE, THREE)._replace(**changes)
    weights = View.dense(algorithm.weights_size(conv) - missing_weights)
    return algorithm.steps(
        conv, weights, View.dense(algorithm.panels(conv) * algorithm.panel - missing_biases)
    )


GEMM, STEM, DEPTHWISE = Im2colGemm(ISA, 1, 8), Stem(ISA, 1, 2), Depthwise(ISA, 1)
WINOGRAD = Winograd(ISA, VARIANTS[0], 1, 0)


@pytest.mark.parametrize("algorithm", [GEMM, STEM, DEPTHWISE, WINOGRAD, replace(WINOGRAD, depth=LINE)])
@pytest.mark.parametrize(
    "fault",
    [
        {"missing_weights": 1},
        {"missing_biases": 1},
        {"shortcut": View.nhwc(8, 4, 5)},
        {"shortcut": NCHW},
        {"target": NCHW},
        {"rows": Axis(3, -1)},
        {"shortcut": NHWC, "pooled": True},
    ],
)
def test_every_algorithm_refuses_views_that_do_not_fit(algorithm, fault):
    assert convolution_steps(algorithm)[1]
    with pytest.raises(ValueError):
        convolution_steps(algorithm, **fault)


@pytest.mark.parametrize(
    ("algorithm", "fault"),
    [
        (GEMM, {"pooled": True}),
        (GEMM, {"source": NCHW}),
        (GEMM, {"target": View.nhwc(8, 4, 7).sliced(range(8), range(4), range(6))}),
        (replace(GEMM, isa=kernels.isas()[-1], vectors=4), {}),
        (STEM, {"rows": Axis(3, 3), "columns": Axis(3, 3)}),
        (STEM, {"source": View.nhwc(3, 4, 6)}),
        (STEM, {"source": NCHW}),
        (STEM, {"rows": Axis(31), "columns": Axis(31)}),
        (replace(STEM, vectors=3), {}),
        (replace(STEM, block=3), {}),
        (DEPTHWISE, {"source": View.nhwc(7, 4, 6)}),
        (DEPTHWISE, {"source": NCHW}),
        (WINOGRAD, {"rows": Axis(5)}),
        (WINOGRAD, {"columns": Axis(3, 2)}),
        (WINOGRAD, {"source": NCHW}),
        (replace(WINOGRAD, blocks=0), {}),
        (replace(WINOGRAD, blocks=25), {}),
        (replace(WINOGRAD, depth=LINE + 1), {}),
    ],
)
def test_an_algorithm_refuses_what_its_kernel_cannot_do(algorithm, fault):
    with pytest.raises(ValueError):
        convolution_steps(algorithm, **fault)


NARROW, SHORT = View.nhwc(7, 4, 6), View.nhwc(8, 3, 6)
EIGHT, SEVEN = (View.dense(8),) * 2, (View.dense(7),) * 2


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        (operations.add, (NARROW, NHWC)),
        (operations.add, (SHORT, NHWC)),
        (operations.add, (NHWC, NHWC, SHORT)),
        (operations.add, (NHWC, NHWC, NCHW)),
        (operations.add, (NHWC, NHWC, None, SEVEN)),
        (operations.add, (NCHW, NHWC)),
        (operations.multiply, (NHWC, SHORT, NHWC, LINEAR)),
        (operations.pool, (NARROW, NHWC, THREE, THREE)),
        (operations.resize, (NARROW, NHWC)),
        (operations.normalize_groups, ((NHWC, NHWC, *EIGHT), 3, 1e-5, LINEAR)),
        (operations.normalize_groups, ((NHWC, NHWC, *SEVEN), 2, 1e-5, LINEAR)),
        (operations.from_nchw, (NCHW, SHORT)),
        (operations.to_nchw, (NCHW, NCHW)),
        (operations.to_nchw, (NHWC, NCHW, (*EIGHT, SEVEN[0]))),
    ],
)
def test_an_operation_refuses_views_that_do_not_fit(operation, arguments):
    with pytest.raises(ValueError):
        operation(CPU, *arguments)


@pytest.mark.parametrize(
    "change",
    [{"start": 4}, {"start": -4}, {"row_stride": -32}, {"pixel_stride": 31}, {"height": 5}, {"width": 0}],
)
def test_a_program_refuses_a_view_outside_its_buffer(change):
    with pytest.raises(ValueError, match="a view must"):
        program_of(operations.add(CPU, NHWC, NHWC)._replace(target=NHWC._replace(**change)))


def test_a_program_refuses_other_instructions_or_another_layout():
    copying, (gathering,) = operations.add(CPU, NHWC, NHWC), convolution_steps(GEMM)[1]
    with pytest.raises(ValueError, match="instructions"):
        program_of(copying._replace(isa=ISA._replace(number=77)))
    with pytest.raises(ValueError, match="layout"):
        Program([gathering], Layout([copying], [gathering.views], 1), Pool(1))
    with pytest.raises(ValueError, match="pool"):
        program_of(gathering, threads=2)


@pytest.mark.parametrize("threads", [0, -1, kernels.MAX_THREADS + 1])
def test_a_pool_refuses_a_senseless_size(threads):
    with pytest.raises(ValueError, match="threads"):
        Pool(threads)


@pytest.mark.parametrize("array", [floats(191), floats(193), np.zeros(192), floats(384)[::2], unaligned(192)])
def test_a_run_refuses_an_array_unlike_its_buffer(array):
    program = program_of(operations.from_nchw(CPU, NCHW, NHWC))
    program.run(range(1), {NCHW.buffer: floats(192)})
    with pytest.raises(ValueError, match="an array must"):
        program.run(range(1), {NCHW.buffer: array})


def test_a_run_reads_a_read_only_array_but_will_not_write_one():
    arrays = {NCHW.buffer: read_only(uniform(0)(8, 4, 6))}
    program = program_of(operations.from_nchw(CPU, NCHW, NHWC))
    program.run(range(1), arrays)
    np.testing.assert_array_equal(program.nhwc(NHWC), arrays[NCHW.buffer])
    with pytest.raises(ValueError, match="writeable"):
        program_of(operations.to_nchw(CPU, NHWC, NCHW)).run(range(1), arrays)


@pytest.mark.parametrize("steps", [range(3), range(-1, 1), range(2, 1), range(0, 2, 2)])
def test_a_run_refuses_steps_that_are_not_there(steps):
    with pytest.raises(ValueError, match="no such steps"):
        program_of(*[operations.add(CPU, NHWC, NHWC)] * 2).run(steps, {})


def assert_multiplies(gemm):
    draw = uniform(0)
    for m, n, k in product((1, 7, 9, 130), (1, 15, 17, 65, 200), (1, 33, 300)):
        a, b, guarded = draw(m, k), draw(k, n), np.full((m + 2, n), np.nan, np.float32)
        gemm(read_only(a), read_only(b), guarded[1:-1])
        assert_close(guarded[1:-1], a.astype(np.float64) @ b, 2e-6)
        assert np.isnan(guarded[[0, -1]]).all()


def test_the_naive_gemm_multiplies():
    assert_multiplies(NaiveGemm())


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("isa", [isa.name for isa in kernels.isas()])
def test_the_native_gemm_multiplies(monkeypatch, isa, threads):
    monkeypatch.setenv("DARKNET_ISA", isa)
    assert_multiplies(NativeGemm(threads))


SQUARE = floats(3, 3)


@pytest.mark.parametrize("gemm", [NaiveGemm, NativeGemm])
@pytest.mark.parametrize(
    "matrices",
    [
        (floats(3, 2), SQUARE, floats(3, 3)),
        (SQUARE, SQUARE, floats(3, 2)),
        (floats(3, 0), floats(0, 3), floats(3, 3)),
        (floats(3), SQUARE, floats(3, 3)),
        (SQUARE, np.zeros((3, 3)), floats(3, 3)),
        (SQUARE.astype(">f4"), SQUARE, floats(3, 3)),
        (SQUARE.T, SQUARE, floats(3, 3)),
        (SQUARE, SQUARE, unaligned(3, 3)),
        (SQUARE, SQUARE, read_only(floats(3, 3))),
        (floats(3, 3), SQUARE, SQUARE),
    ],
)
def test_a_gemm_refuses_matrices_outside_its_contract(gemm, matrices):
    with pytest.raises(ValueError, match=r"must|takes"):
        gemm()(*matrices)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "cover", "square"])
def test_resampling_matches_numpy(monkeypatch, fit, channels):
    generator = np.random.default_rng(0)
    for height, width, *size in [(1, 1, 1, 1), (1, 50, 9, 1), *generator.integers(1, 40, (40, 4)).tolist()]:
        picture = generator.integers(0, 256, (height, width, channels), np.uint8)[::-1]
        guarded = np.full((channels, size[1] + 2, size[0] + 2), np.nan, np.float32)
        found = resize.fit_picture(picture, *size, fit, guarded[:, 1:-1, 1:-1])
        with monkeypatch.context() as patch:
            patch.setattr(resize, "resample", resize.interpolate)
            assert_close(found, resize.fit_picture(picture, *size, fit), 1e-6)
        assert np.isnan(guarded).sum() == guarded.size - found.size


def taps(index=0, count=4, dtype=np.int32):
    return Taps(np.full((2, count), index, dtype), floats(2, count))


@pytest.mark.parametrize(
    "fault",
    [
        {"picture": floats(5, 6, 3)},
        {"picture": np.zeros((5, 6, 2), np.uint8), "out": floats(2, 4, 4)},
        {"picture": np.zeros((0, 6, 3), np.uint8)},
        {"rows": taps(5)},
        {"columns": taps(6)},
        {"columns": taps(-1)},
        {"rows": taps(count=3)},
        {"rows": taps(dtype=np.int64)},
        {"out": floats(1, 4, 4)},
        {"out": np.zeros((3, 4, 4))},
        {"out": floats(3, 4, 8)[:, :, ::2]},
        {"out": unaligned(3, 4, 4)},
        {"out": read_only(floats(3, 4, 4))},
    ],
)
def test_resampling_refuses_what_c_would_misread(fault):
    good = {
        "picture": np.zeros((5, 6, 3), np.uint8),
        "rows": taps(4),
        "columns": taps(5),
        "out": floats(3, 4, 4),
    }
    resample(**good)
    with pytest.raises(ValueError):
        resample(**good | fault)
