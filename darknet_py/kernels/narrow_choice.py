"""Which algorithm an int8 or bfloat16 convolution gets, and what it costs."""

from collections.abc import Iterator

from . import Isa, Target, isas
from .choice import TASKS_PER_THREAD
from .convolution import Algorithm, Convolution
from .narrow_convolution import CHUNK, BandGemm, ByteStem, IntegerWinograd
from .views import View, ceil_div, round_up

# Costs are in the time of one float multiply-add, as in choice.py. Those of AVX2 were measured on an AMD
# Zen 3; the other speeds are the instructions' published rates, less a margin.

# The multiply-adds of one lane in that time: of bytes or whatever BandGemm takes, and of 16-bit pairs.
_SPEEDS = {
    "amx_int8": (14.0, 0.0),
    "amx_bf16": (6.0, 0.0),
    "avx512_bf16": (1.8, 0.0),
    "avx512_vnni": (3.6, 1.8),
    "avx_vnni": (3.6, 1.8),
    "avx2_int8": (1.8, 1.8),
    "neon_i8mm": (5.0, 0.0),
    "neon_dotprod": (3.2, 0.0),
    "neon_int8": (0.9, 0.9),
    "portable_int8": (0.3, 0.3),
}
# The cost of one vector...
_FINISH = 8  # of sums, scaled and stored
_COPY = 3  # of operands, put into a band
_INPUT_TRANSFORM = 8
_WEIGHT_TRANSFORM = 2.5
_OUTPUT_TRANSFORM = 6

_LEAST_TILES = 64  # in a block, to repay transforming the weights for it, even if it then spills from L2


def byte_stem(conv: Convolution, cpu: Target) -> ByteStem | None:
    """Where there is one it is the quickest way, even beside AMX."""
    return next((ByteStem(isa) for isa in isas(cpu.features, "int8") if ByteStem.suits(conv, isa)), None)


def cheapest(conv: Convolution, cpu: Target, isa: Isa) -> tuple[Algorithm, float]:
    outputs = conv.size[0] * conv.size[1] * ceil_div(conv.target.channels, isa.lanes)
    way, cost = min(_ways(conv, cpu, isa), key=lambda pair: pair[1])
    return way, cost + _FINISH * outputs


def _ways(conv: Convolution, cpu: Target, isa: Isa) -> Iterator[tuple[Algorithm, float]]:
    unpooled = conv._replace(target=View.nhwc(conv.target.channels, *conv.size), pooled=False)
    gemm = BandGemm(isa, 1)
    height, panels = conv.size[0], gemm.panels(conv)
    # A band and its results stay in L2 while the panels pass over it.
    footprint = gemm.band_bytes(unpooled) + conv.target.nbytes
    for_balance = ceil_div(TASKS_PER_THREAD * cpu.threads, panels)
    bands = max(ceil_div(footprint, cpu.l2_bytes // 3), for_balance)
    gemm.bands = min(round_up(bands, cpu.threads) if bands > 1 else 1, height)
    gemm.streams = gemm.weights_size(conv) > cpu.l2_bytes // 4
    heights = [(height + band) // gemm.bands for band in range(gemm.bands)]
    positions = sum(round_up(rows * gemm.line(unpooled), isa.tile_rows[1]) for rows in heights)
    operands = gemm.weights_size(conv) // isa.packing.operand_bytes
    copied = gemm.bands * gemm.band_bytes(unpooled) / (4 * isa.lanes)
    yield gemm, positions * operands / (_SPEEDS[isa.name][0] * isa.lanes) + _COPY * copied

    if IntegerWinograd.suits(conv, isa):
        tiles = IntegerWinograd.tiles(conv)
        whole = IntegerWinograd(isa, 1).scratch(conv)
        room = max(cpu.l2_bytes * 3 // 4 - whole.weights, cpu.l2_bytes // 4)
        blocks = min(ceil_div(whole.inputs + whole.products, room), ceil_div(tiles, _LEAST_TILES))
        way = IntegerWinograd(isa, min(max(blocks, for_balance), tiles))
        yield way, _winograd_cost(conv, way, cpu.threads)


def _winograd_cost(conv: Convolution, way: IntegerWinograd, threads: int) -> float:
    tiles, depth, panels = way.tiles(conv), way.depth(conv.source.channels), way.panels(conv)
    products = tiles * depth * 2 * panels / _SPEEDS[way.isa.name][1]
    weights = way.blocks * depth * panels * _WEIGHT_TRANSFORM
    copies = max(1, min(threads / way.blocks, panels))  # threads that share a block each transform its inputs
    inputs = copies * tiles * ceil_div(depth, way.panel) * _INPUT_TRANSFORM
    outputs = ceil_div(depth, CHUNK) * tiles * 2 * panels * _OUTPUT_TRANSFORM
    each = way.positions(conv)
    return each.inputs * (products + inputs) + each.weights * weights + each.products * outputs
