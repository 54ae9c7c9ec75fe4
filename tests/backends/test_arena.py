"""Placing tensors in the arena by their lifetimes."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from darknet_py.backends.native.memory import lay_out_arena
from darknet_py.kernels.views import LINE_BYTES, Buffer


@given(
    st.lists(st.integers(1, 100), min_size=8, max_size=8), st.lists(st.sets(st.integers(0, 7)), max_size=20)
)
def test_buffers_alive_together_never_overlap(sizes, uses):
    buffers = [Buffer(size) for size in sizes]
    offsets, total = lay_out_arena([buffers[index] for index in used] for used in uses)
    times = {buffers[i]: [t for t, used in enumerate(uses) if i in used] for i in set().union(*uses)}
    assert all(
        offsets[buffer] % LINE_BYTES == 0 and offsets[buffer] + buffer.nbytes <= total for buffer in times
    )
    for one, other in combinations(sorted(times, key=offsets.get), 2):
        together = times[one][0] <= times[other][-1] and times[other][0] <= times[one][-1]
        assert not together or offsets[one] + one.nbytes <= offsets[other]


def test_a_chain_of_layers_takes_two_buffers_of_room():
    buffers = [Buffer(LINE_BYTES) for _ in range(9)]
    assert lay_out_arena(buffers[index : index + 2] for index in range(8))[1] == 2 * LINE_BYTES
