"""The int8 and bfloat16 kernels against the graph's NumPy evaluator, which defines their results."""

from itertools import product

import numpy as np

from darknet_py.backends.native.precision import low_precision_shape
from darknet_py.backends.reference import ReferenceBackend
from darknet_py.graph.evaluator import Evaluator
from darknet_py.graph.passes import fold_batch_norm
from darknet_py.graph.precision import in_bfloat16, int8_convolutions, quantize
from darknet_py.kernels.low_precision_convolution import BandGemm, IntegerWinograd
from darknet_py.kernels.steps import Kernel
from darknet_py.layers.base import INPUT
from darknet_py.low_precision import Quantization, quantize_filters
from support.native_cases import COPY, HALVE, around, conv, has, mixed
from support.native_harness import THIS_MACHINE, Case, model_of, start_case
from support.networks import assert_close


def quantized_model(case, x):
    """Every convolution in int8. One range serves all the tensors unless the case has a shortcut.

    The ranges are a little narrow, so that some values saturate.
    """
    model = model_of(case.shape, case.layers, case.dialect)
    indices = range(len(model.layers))
    tensors = dict(zip([INPUT, *indices], [x, *ReferenceBackend(model, indices).forward(x)], strict=True))
    ranges = {at: Quantization.covering(0.8 * y.min(), 0.8 * y.max()) for at, y in tensors.items()}
    if not any("shortcut" in layer for layer in case.layers):
        ranges |= dict.fromkeys(indices, max(ranges.values()))
    rounded = {layer.index for layer in model.layers if layer.type == "convolutional"}

    def read(layer):
        stored = layer.read_parameters()
        if layer.index in rounded:
            stored["weights"], stored["weight_scales"] = quantize_filters(stored["weights"])
            stored["scales"][::3] *= -1
        return stored

    int8_model = model.with_parameters(read)
    int8_model.declare_int8(rounded, ranges)
    return int8_model


def compare(case, isa, threads, machine=THIS_MACHINE, make_model=quantized_model, x=None):
    if x is None:
        x = np.random.default_rng(1).normal(size=(1, *case.shape)).astype(np.float32)
    is_int8 = isa.precision == "int8"
    model = make_model(case, x) if is_int8 else model_of(case.shape, case.layers)

    def rewrite(graph, _):
        candidates = int8_convolutions(graph) if is_int8 else graph.nodes
        return (quantize if is_int8 else in_bfloat16)(graph, set(filter(low_precision_shape, candidates)))

    backend, steps = start_case(case, model, isa, threads, machine, rewrite)
    assert any(step.isa == isa for step in steps), case
    expected = Evaluator(rewrite(fold_batch_norm(model.graph(backend.outputs)), None))([x[0]])
    for _ in range(machine.passes):
        backend.context.workspace.forget_last_pass()
        for found, wanted in zip(backend.forward(x), expected, strict=True):
            if is_int8 and not any(name in str(case.layers) for name in ("mish", "swish", "logistic")):
                np.testing.assert_array_equal(found[0], wanted, f"{isa.name}, {threads} threads: {case}")
            else:  # such cases have one layer, since a last bit may flip the next layer's rounding
                assert_close(found[0], wanted)


def compare_all(cases, isa, machine=THIS_MACHINE):
    cases = list(cases)
    for case, threads in zip(cases, np.random.default_rng(0).integers(1, 4, len(cases)), strict=True):
        compare(case, isa, int(threads), machine)


def in_bands(count):
    return lambda conv, isa: BandGemm(isa, min(count, conv.size[0]), streams=count % 2 == 0)


def in_winograd_blocks(count):
    def choose(conv, isa):
        return IntegerWinograd.suits(conv, isa) and IntegerWinograd(
            isa, min(count, IntegerWinograd.tiles(conv))
        )

    return choose


def algorithms(isa):
    return [in_bands(2), in_winograd_blocks(2)] if isa.winograd_rows else [in_bands(2)]


def gemm_tiles(isa):
    channels, filters = around(1, 4, 4 * isa.lanes, 64), around(1, isa.lanes, 2 * isa.lanes, 4 * isa.lanes)
    for size in (1, 3):
        for depth, height, width, count, bands in mixed(
            channels, (1, 2, 5), around(1, isa.tile_rows[1], 2 * isa.tile_rows[1]), filters, (1, 2, 9)
        ):
            yield Case((depth, height, width), [conv(count, size)], algorithm=in_bands(bands))


def windows(isa):
    for size, across, down, padding, bands in mixed(
        [*range(1, 8), 11], *[range(1, 5)] * 2, range(14), (1, 3)
    ):
        layer = conv(isa.lanes + 1, size, f"stride_x={across} stride_y={down} pad=0 padding={padding}")
        yield Case((5, 13, 15), [layer], algorithm=in_bands(bands))


def winograd_tiles(isa):
    if isa.winograd_rows:
        planned = has(Kernel.CONVOLVE_INTEGER_WINOGRAD)
        channels, filters = around(1, 8, 2 * isa.lanes, 128, 256), around(1, isa.lanes, 2 * isa.lanes)
        for stride, sides in enumerate([[*range(1, 8), 12, 13, 14], [*range(1, 11), *range(23, 29)]], 1):
            for *shape, count, blocks, padding in mixed(
                channels, sides, sides, filters, (1, 2, 99), (0, 1, 1, 2)
            ):
                layer = conv(count, 3, f"stride={stride} pad=0 padding={max(padding, min(shape[1:]) < 3):d}")
                yield Case(tuple(shape), [layer], None, in_winograd_blocks(blocks), planned)
        yield Case((5, 20, 28), [conv(9, 3, "stride=2"), HALVE], None, in_winograd_blocks(2), planned)
        for tiles in range(1, 2 * isa.winograd_rows + 2):
            yield Case((9, 2, 4 * tiles), [conv(3)], None, in_winograd_blocks(1), planned)


def stems(isa):
    if isa.stem_sums:
        planned, filters = has(Kernel.CONVOLVE_BYTE_STEM), around(1, isa.lanes, 2 * isa.lanes, 3 * isa.lanes)
        for *shape, count, size, stride, padding in mixed(
            (3, 4), around(8, 16), around(8, 16, 32), filters, (1, 2, 3, 7), (1, 2), (0, 1, 3)
        ):
            first = conv(count, size, f"stride={stride} pad=0 padding={padding}")
            for rest in ([], [HALVE], [HALVE, conv(3, 1)], [conv(3, 1)]):
                yield Case(tuple(shape), [first, *rest], planned=planned)
        yield Case((3, 4, 17), [conv(5)], planned=has(Kernel.QUANTIZE_PLANES))


def epilogues(isa):
    names = "linear", "relu", "relu6", "leaky", "logistic", "swish", "mish"
    for algorithm, name in product(algorithms(isa), names):
        yield Case((5, 6, 11), [conv(2 * isa.lanes + 3, 3, "", name)], algorithm=algorithm)
    for algorithm, count in product(algorithms(isa), (3, isa.lanes + 1, 2 * isa.lanes, 4 * isa.lanes + 5)):
        yield Case((5, 6, 10), [conv(count), HALVE], algorithm=algorithm)
        yield Case(
            (count, 6, 7), [COPY, conv(count), "shortcut from=0 activation=leaky"], algorithm=algorithm
        )


def chains(isa):
    """Bytes from layer to layer."""
    if isa.precision != "int8":
        return
    for algorithm, count in product([None, *algorithms(isa)], (2, isa.lanes + 2, 2 * isa.lanes, 70)):
        first, last, shape = conv(count), conv(5, 1), (5, 10, 14)
        block = [conv(3, 1), conv(count), "shortcut from=-3"]
        for layers, planned in [
            ([HALVE], None),
            (["maxpool size=5 stride=1", "maxpool size=2 stride=1"], has(Kernel.MAX_POOL_BYTES)),
            (["upsample stride=3"], has(Kernel.COPY_BYTES)),
            (
                ["route layers=0 groups=2 group_id=1", conv(count), "route layers=0,2,0"],
                has(Kernel.COPY_BYTES),
            ),
            (
                [*block, *block[:2], "shortcut from=-3 activation=leaky"],
                lambda steps: not has(Kernel.ADD)(steps),
            ),
            ([*block, "route layers=0,3"], None),
            (["crop crop_width=5 crop_height=3 noadjust=1"], None),
            (["reorg3d stride=2"], has(Kernel.QUANTIZE)),
        ]:
            yield Case(shape, [first, *layers, last], None, algorithm, planned, l2_bytes=16 << 10)
        yield Case(shape, [first, *block, last], [0, 2, 3, 4], algorithm, has(Kernel.DEQUANTIZE))


FAMILIES = gemm_tiles, windows, winograd_tiles, stems, epilogues, chains
