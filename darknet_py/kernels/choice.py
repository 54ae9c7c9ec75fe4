"""Which algorithm a convolution gets, from its shape and the CPU.

Costs are in the time of one vector multiply-add. The constants were measured on an AMD Zen 4 with
AVX-512, inside whole networks, since a layer looped alone keeps its weights in cache.
"""

from collections.abc import Callable, Iterator

from . import Isa, Target, isas
from .convolution import VARIANTS, Algorithm, Convolution, Depthwise, Im2colGemm, Stem, Winograd
from .operations import rows_per_task
from .pairs import Paired, PairedGemm, PairedStem
from .views import FLOAT, ceil_div, round_up

Choice = Callable[[Convolution, Target, int], Algorithm]  # as `dense` is

# The cost of one vector...
_GATHER = 3  # copied by im2col
_INPUT_TRANSFORM = 16
_OUTPUT_TRANSFORM = 10
_WEIGHT_TRANSFORM = 5
_FROM_MEMORY = 6  # of stored weights, the first time that a pass reads it
_FROM_L3 = 5  # and each later time; the multiply-adds on it hide this if there are enough
_POOLING = 8  # stored, and read back by a pooling layer that could not be fused
_LATENCY_ROWS = 4  # a register tile with fewer rows waits on its own sums

TASKS_PER_THREAD = 4
_USUAL_THREADS = 2  # as the costs were measured with
_STEM_ROWS = 4
_STORED_TILES = 7  # so few that a block's inputs and products stay near L1
# Stored Winograd weights are up to seven times the raw ones, and gain least on the widest layers.
_STORED_LAYER_BYTES = 5 << 20
_STORED_NETWORK_BYTES = 16 << 20


def depthwise(conv: Convolution, cpu: Target) -> Depthwise:
    return Depthwise(_fitting_isa(cpu, conv), rows_per_task(cpu, conv.target))


def stem(conv: Convolution, cpu: Target) -> Stem:
    if isa := _pairing_isa(cpu, conv, PairedStem):
        return PairedStem(isa, 1, _STEM_ROWS)
    isa = _fitting_isa(cpu, conv)
    return Stem(isa, 1 if conv.target.channels <= isa.lanes else 2, _STEM_ROWS)


def im2col_gemm(conv: Convolution, cpu: Target) -> Im2colGemm:
    pairing = _pairing_isa(cpu, conv, PairedGemm)
    isa, kind = (pairing, PairedGemm) if pairing else (_fitting_isa(cpu, conv), Im2colGemm)
    needed = ceil_div(conv.target.channels, isa.lanes)
    widths = [vectors for vectors, rows in enumerate(isa.tile_rows, 1) if rows]
    # A wider tile loads less for each multiply-add, unless its last panel is mostly padding.
    vectors = min(widths, key=lambda vectors: round_up(needed, vectors) * (1 + 0.2 / vectors))
    rows, pixels = isa.tile_rows[vectors - 1], conv.size[0] * conv.size[1]
    pixel_bytes = conv.source.channels * conv.source.dtype.itemsize
    fitting = max(4 * rows, cpu.l2_bytes // 4 // (conv.taps * pixel_bytes))  # a quarter of L2
    for_balance = ceil_div(TASKS_PER_THREAD * cpu.threads, ceil_div(needed, vectors))
    blocks = round_up(max(ceil_div(pixels, fitting), for_balance), cpu.threads)
    streams = conv.source.nbytes + (conv.target.nbytes << 2 * conv.pooled) > cpu.l2_bytes
    return kind(isa, vectors, round_up(ceil_div(pixels, blocks), rows), streams)


def dense(conv: Convolution, cpu: Target, stored_bytes: int) -> Algorithm:
    """The cheapest way. `stored_bytes` is what earlier layers' transformed weights already take."""
    if conv.precision != "f32":
        from .narrow_choice import byte_stem, cheapest

        return byte_stem(conv, cpu) or cheapest(conv, cpu, isas(cpu.features, conv.precision)[0])[0]
    if conv.taps != 9:
        return im2col_gemm(conv, cpu)
    costs = _costs(conv, cpu, stored_bytes)
    outputs = conv.size[0] * conv.size[1] * ceil_div(conv.target.channels, cpu.isa.lanes)
    return min(costs, key=lambda way: costs[way] + (conv.pooled and not way.can_pool) * _POOLING * outputs)


def repeatable(conv: Convolution, cpu: Target, stored_bytes: int) -> Algorithm:
    """As `dense`, but with the same bits on any number of threads, which decides only the blocks."""
    if conv.precision != "f32":
        return dense(conv, cpu, stored_bytes)  # all of these algorithms give the same sums
    usual = dense(conv, with_usual_threads(cpu), stored_bytes)
    if not isinstance(usual, Winograd):
        return im2col_gemm(conv, cpu)
    costs = _costs(conv, cpu, stored_bytes)
    winograds = [way for way in costs if isinstance(way, Winograd)]
    alike = [way for way in winograds if (way.variant, way.depth) == (usual.variant, usual.depth)]
    return min(alike, key=costs.__getitem__)


def with_usual_threads(cpu: Target) -> Target:
    """The target for a choice that changes results, since the number of threads must not."""
    return cpu._replace(threads=_USUAL_THREADS)


def dense_cost(conv: Convolution, cpu: Target) -> float:
    return min(_costs(conv, cpu, 0).values())


def _costs(conv: Convolution, cpu: Target, stored_bytes: int) -> dict[Algorithm, float]:
    room = min(_STORED_LAYER_BYTES, _STORED_NETWORK_BYTES - stored_bytes)
    costs: dict[Algorithm, float] = {(plain := im2col_gemm(conv, cpu)): _gemm_cost(conv, plain)}
    return costs | {way: _winograd_cost(conv, way, cpu.threads) for way in _winograds(conv, cpu, room)}


def _fitting_isa(cpu: Target, conv: Convolution) -> Isa:
    """AVX2 for a layer so narrow that half of each AVX-512 vector would be empty."""
    widest, *narrower = isas(cpu.features)
    return narrower[0] if widest.lanes == 16 and conv.target.channels <= 8 else widest


def _pairing_isa(cpu: Target, conv: Convolution, kind: type[Paired]) -> Isa | None:
    return next((isa for isa in (cpu.isa, _fitting_isa(cpu, conv)) if kind.can_pair(conv, isa)), None)


def _winograds(conv: Convolution, cpu: Target, room: int) -> Iterator[Winograd]:
    for variant in (variant for variant in VARIANTS if variant.suits(conv)):
        tiles = variant.tiles(conv)
        stored = Winograd(cpu.isa, variant, ceil_div(tiles, min(_STORED_TILES, cpu.isa.winograd_rows)), 0)
        if FLOAT.itemsize * stored.transformed_size(conv.source.channels) * stored.panels(conv) <= room:
            yield stored
        # A block's products take up to half of L2, and the weights transformed for them the rest.
        tile_bytes = FLOAT.itemsize * variant.points**2 * 2 * max(cpu.isa.lanes, 16)
        fitting = max(1, cpu.l2_bytes // 2 // tile_bytes)
        depth = 64 if cpu.l2_bytes >= 64 * 1024 * cpu.isa.lanes else 32
        for split in (1, 2, 4, 8):
            yield Winograd(cpu.isa, variant, min(tiles, split * ceil_div(tiles, fitting)), depth)


def _gemm_cost(conv: Convolution, way: Im2colGemm) -> float:
    channels, lanes = conv.source.channels, way.isa.lanes
    products = channels / 2 if isinstance(way, Paired) else channels * way.panels(conv) * way.vectors
    each_tap = products + _GATHER * ceil_div(channels, lanes)
    return conv.size[0] * conv.size[1] * conv.taps * each_tap


def _winograd_cost(conv: Convolution, way: Winograd, threads: int) -> float:
    positions, tiles, channels = way.variant.points**2, way.variant.tiles(conv), conv.source.channels
    vectors, block = 2 * way.panels(conv), tiles / way.blocks
    weights = way.variant.weights**2 * channels * vectors
    rows = max(block, _LATENCY_ROWS if way.depth else _FROM_L3)
    products = positions * channels * vectors * way.blocks * rows
    weighing = weights * (way.blocks * _WEIGHT_TRANSFORM if way.depth else _FROM_MEMORY)
    # Threads that share a block each transform its inputs, which is cheaper than waiting for one another.
    copies = max(1, min(threads / way.blocks, way.panels(conv)))
    inputs = copies * positions * tiles * ceil_div(channels, way.isa.lanes) * _INPUT_TRANSFORM
    outputs = positions * tiles * vectors * _OUTPUT_TRANSFORM
    tasks = way.blocks * way.panels(conv)
    return (products + weighing + inputs + outputs) * round_up(tasks, threads) / tasks
