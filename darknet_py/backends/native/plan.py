"""A plan: everything about a network's pass that is the same for every picture."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ...graph.evaluator import numpy_function
from ...kernels import Target, default_threads
from ...kernels.program import CONSTANTS_SPACE, Layout, Location, MemorySizes, Program, assemble
from ...kernels.steps import Step
from ...kernels.views import LINE_BYTES, View, round_up
from ...kernels.workspace import allocate_constants, array_in
from .schedule import Action, Fallback, LayerLabel, Schedule

_MIN_VALUES_FOR_THREADS = 50_000  # in the mean layer; with fewer, packing threads only wait for the GIL


class KernelSegment(NamedTuple):
    """Consecutive steps, which C runs in one call."""

    program: Program
    layers: tuple[LayerLabel, ...]  # of each step


class NumPySegment(NamedTuple):
    """One operation that has no kernel. Its function holds its constants, and changes nothing."""

    function: Callable[..., NDArray[Any]]
    sources: tuple[Location, ...]
    target: Location
    layer: LayerLabel


Segment = KernelSegment | NumPySegment


@dataclass(frozen=True)
class Plan:
    """Code, packed constants, and named inputs and outputs. `Schedule` explains the body and the tail.

    Nothing in a plan ever changes, so any number of contexts can run it at once. Two plans are equal if they
    have the same code and the same constants, except that a NumPy segment equals only itself.
    A plan cannot be pickled: the C trusts its code, so that must never come from a file.
    """

    target: Target
    sizes: MemorySizes
    body: tuple[Segment, ...] = field(repr=False)
    tail: tuple[Segment, ...] = field(repr=False)
    constants: memoryview = field(repr=False)  # read-only
    inputs: Mapping[str, Location]
    outputs: Mapping[str, Location]
    body_outputs: Mapping[str, Location]


def make_plan(schedule: Schedule) -> Plan:
    """Encode a schedule's steps, and read and pack its weights. This machine need not be the target."""
    return Plan(
        target=schedule.target,
        sizes=schedule.layout.sizes,
        body=_segments(schedule.body, schedule.layout),
        tail=_segments(schedule.tail, schedule.layout),
        constants=_pack_constants(schedule),
        inputs=schedule.inputs,
        outputs=schedule.outputs,
        body_outputs=schedule.body_outputs,
    )


def _segments(actions: Sequence[Action], layout: Layout) -> tuple[Segment, ...]:
    segments: list[Segment] = []
    for has_kernels, group in groupby(actions, lambda action: isinstance(action.work, Step)):
        layers, works = zip(*group, strict=True)
        if has_kernels:
            segments.append(KernelSegment(assemble(works, layout), layers))
        else:
            segments += [_numpy_segment(*action, layout) for action in zip(works, layers, strict=True)]
    return tuple(segments)


def _numpy_segment(fallback: Fallback, layer: LayerLabel, layout: Layout) -> NumPySegment:
    node = fallback.node
    sources = zip(fallback.sources, node.inputs, strict=True)
    return NumPySegment(
        function=numpy_function(node),
        sources=tuple(layout.locate_dense(view, x.shape) for view, x in sources),
        target=layout.locate_dense(fallback.target, node.shape),
        layer=layer,
    )


def _pack_constants(schedule: Schedule) -> memoryview:
    """Weights are read and packed a layer at a time, so the whole model is never in memory twice."""
    layout = schedule.layout
    constants = allocate_constants(layout.sizes.constants)
    for buffer, (space, offset) in layout.places.items():
        if space == CONSTANTS_SPACE and buffer.nbytes % LINE_BYTES:  # clear the gap before the next buffer
            constants[offset + buffer.nbytes : offset + round_up(buffer.nbytes, LINE_BYTES)] = 0

    def memory_of(view: View) -> NDArray[Any]:
        return array_in(constants, layout.locate_dense(view, (view.size,)))

    packings = schedule.packings
    threads = schedule.target.threads
    if threads > 1 and sum(packing.size for packing in packings) > _MIN_VALUES_FOR_THREADS * len(packings):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(threads, default_threads())) as pool:
            list(pool.map(lambda packing: packing.pack(memory_of), packings))
    else:
        for packing in packings:
            packing.pack(memory_of)
    return constants.data.toreadonly()
