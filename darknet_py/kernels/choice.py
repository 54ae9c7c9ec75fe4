"""Which algorithm a convolution gets, from its shape and the CPU."""

from . import Isa, isas
from .convolution import VARIANTS, Algorithm, Convolution, Depthwise, Direct, Stem, Transform, Winograd
from .machine import l2_bytes
from .operations import rows_per_task
from .steps import Cores
from .views import ceil_div, round_up

_TASKS_PER_THREAD = 4


def _fitting_isa(isa: Isa, filters: int) -> Isa:
    if isa.name == "avx512" and filters <= isa.lanes // 2:
        return isas()[isa.number + 1]
    return isa


def depthwise(conv: Convolution, cores: Cores) -> Depthwise:
    return Depthwise(_fitting_isa(cores.isa, conv.target.channels), rows_per_task(cores, conv.target))


def stem(conv: Convolution, cores: Cores) -> Stem:
    isa = _fitting_isa(cores.isa, conv.target.channels)
    return Stem(isa, 1 if conv.target.channels <= isa.lanes else 2, 4)


def direct(conv: Convolution, cores: Cores) -> Direct:
    filters, depth = conv.target.channels, conv.taps * conv.source.channels
    isa = _fitting_isa(cores.isa, filters)
    needed = ceil_div(filters, isa.lanes)
    widths = [vectors for vectors, rows in enumerate(isa.tile_rows, 1) if rows]
    vectors = min(widths, key=lambda vectors: round_up(needed, vectors) * (1 + 0.2 / vectors))
    rows, pixels, panels = isa.tile_rows[vectors - 1], conv.size[0] * conv.size[1], ceil_div(needed, vectors)
    fitting = max(4 * rows, l2_bytes() // 4 // (4 * depth))
    blocks = max(ceil_div(pixels, fitting), ceil_div(_TASKS_PER_THREAD * cores.threads, panels))
    return Direct(isa, vectors, round_up(ceil_div(pixels, round_up(blocks, cores.threads)), rows))


def dense(conv: Convolution, cores: Cores, spare: int) -> Algorithm:
    variants = [v for v in VARIANTS if v.suits(conv)]
    if not variants or conv.source.channels < 8:
        return direct(conv, cores)
    variant = min(variants, key=lambda v: (v.tiles(conv) + 4) * v.points**2)
    tiles = variant.tiles(conv)
    if tiles > 100:
        return Winograd(cores.isa, variant, ceil_div(tiles, 14), Transform.AT_LOAD)
    return Winograd(cores.isa, variant, ceil_div(tiles, 56), Transform.BY_PANEL)
