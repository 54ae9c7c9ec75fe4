"""A program that runs one plan on two contexts at once, for a build of the extension under ThreadSanitizer.

With the argument `share-memory`, both contexts get the same arena, which is a race for the sanitizer to find.
"""

import sys
import threading

import numpy as np

from darknet_py import kernels
from darknet_py.backends.native.context import Context
from darknet_py.backends.native.plan import make_plan
from darknet_py.backends.planning import schedule_model
from darknet_py.graph.precision import int8_convolutions, quantize
from darknet_py.kernels.program import ARENA_SPACE
from support.low_precision_harness import quantized_model
from support.native_cases import HALVE, YOLO, conv
from support.native_harness import Case, model_of

SHAPE = 3, 32, 32
PASSES = 5


def float_plan():
    bottleneck = [conv(24, 1), conv(24, 3, "groups=24"), conv(16, 1)]
    layers = [
        conv(16),
        *bottleneck,
        conv(16),
        "shortcut from=-2",
        HALVE,
        "upsample stride=2",
        conv(16, 1),
        YOLO,
    ]
    model = model_of(SHAPE, layers)
    return make_plan(schedule_model(model, model.default_outputs, kernels.host_target(2)))


def int8_plan():
    model = quantized_model(Case(SHAPE, [conv(16), conv(32), HALVE, conv(8, 1)]), np.ones((1, *SHAPE), "f4"))

    def rewrite(graph, _):
        return quantize(graph, set(int8_convolutions(graph)))

    return make_plan(schedule_model(model, model.default_outputs, kernels.host_target(2), rewrite))


def run(context, x):
    ((name, place),) = context.plan.outputs.items()
    output = np.empty(place.shape, np.float32)
    context.run({"input": x}, {name: output})
    return output


def results_agree(plan):
    contexts = [Context(plan), Context(plan)]
    assert len({context.workspace.constants.ctypes.data for context in contexts}) == 1
    inputs = np.random.default_rng(0).random((2, *SHAPE), np.float32)
    expected = [run(contexts[0], x) for x in inputs]
    if "share-memory" in sys.argv:
        contexts[1].workspace._addresses[ARENA_SPACE] = contexts[0].workspace.memory.ctypes.data

    together = threading.Barrier(2)
    agreed = []

    def work(index):
        for _ in range(PASSES):
            together.wait()
            agreed.append(np.array_equal(run(contexts[index], inputs[index]), expected[index]))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return agreed == [True] * (2 * PASSES)


if __name__ == "__main__":
    print(
        [isa.name for isa in kernels.host_isas("f32")],
        results_agree(float_plan()),
        results_agree(int8_plan()),
    )
