"""The layers with state, over several steps, against their formulas."""

import numpy as np
import pytest
from support.formulas import convolution, sigmoid
from support.networks import assert_close, load, run, uniform

STEPS = 3


class Sublayers:
    """Makes linear maps, and remembers their arrays in the order made, which is the file's."""

    def __init__(self):
        self.draw, self.arrays = uniform(1), []

    def connected(self, inputs, outputs):
        biases, weights = self.draw(outputs), self.draw(outputs, inputs)
        self.arrays += [biases, weights]
        return lambda x: weights @ x + biases

    def convolution(self, channels, filters):
        biases, weights = self.draw(filters), self.draw(filters, channels, 3, 3) / 2
        self.arrays += [biases, weights]
        return lambda x: convolution(x, weights, biases, padding=1)


@pytest.fixture
def make():
    return Sublayers()


@pytest.fixture
def check(tmp_path, backend, make):
    """Compare a layer with `step(x, state) -> (y, state)`, before and after a reset."""

    def compare(shape, layer, step, start, **options):
        network = load(tmp_path, shape, layer, make.arrays, backend=backend, **options)
        for _ in range(2):
            state = start
            for x in make.draw(STEPS, *shape):
                expected, state = step(x, state)
                assert_close(run(network, x), expected)
            network.reset()

    return compare


@pytest.mark.parametrize(
    ("dialect", "options", "width", "squash", "shortcut"),
    [
        ("pjreddie", "hidden=5", 3, np.tanh, 0),
        ("pjreddie", "shortcut=1", 3, np.tanh, 1),
        ("alexeyab", "hidden=5", 5, np.tanh, 0),
        ("alexeyab", "hidden=5 logistic=1", 5, sigmoid, 0),
        ("alexeyab", "hidden=5 logistic=2", 5, lambda x: 2 * sigmoid(x) - 1, 0),
    ],
)
def test_rnn(check, make, dialect, options, width, squash, shortcut):
    enter, recur, leave = make.connected(4, width), make.connected(width, width), make.connected(width, 3)

    def step(x, h):
        h = np.tanh(enter(x)) + squash(recur(h)) + shortcut * h
        return np.tanh(leave(h)), h

    check((4,), f"rnn output=3 activation=tanh {options}", step, np.zeros(width), dialect=dialect)


@pytest.mark.parametrize("options", ["hidden_filters=3 output_filters=2", "hidden=3 output=2 pad=1"])
def test_crnn_as_each_program_spells_it(check, make, options):
    enter, recur, leave = make.convolution(1, 3), make.convolution(3, 3), make.convolution(3, 2)

    def step(x, h):
        h = sigmoid(enter(x)) + sigmoid(recur(h))
        return sigmoid(leave(h)), h

    check((1, 3, 4), f"crnn {options}", step, np.zeros((3, 3, 4)))


@pytest.mark.parametrize(("dialect", "tanh"), [("pjreddie", 0), ("pjreddie", 1), ("alexeyab", 0)])
def test_gru(check, make, dialect, tanh):
    widths = {"h": 3, "x": 4} if dialect == "pjreddie" else {"x": 4, "h": 3}
    of = {side + gate: make.connected(width, 3) for side, width in widths.items() for gate in "zrc"}

    def step(x, h):
        z, r = sigmoid(of["xz"](x) + of["hz"](h)), sigmoid(of["xr"](x) + of["hr"](h))
        h = z * h + (1 - z) * (np.tanh if tanh else sigmoid)(of["xc"](x) + of["hc"](r * h))
        return h, h

    check((4,), f"gru output=3 tanh={tanh}", step, np.zeros(3), dialect=dialect)


@pytest.mark.parametrize(("dialect", "order"), [("pjreddie", "ifog"), ("alexeyab", "figo")])
def test_lstm(check, make, dialect, order):
    of = {side + gate: make.connected(width, 3) for side, width in (("h", 3), ("x", 4)) for gate in order}

    def step(x, state):
        h, c = state
        f, i, g, o = (of["x" + gate](x) + of["h" + gate](h) for gate in "figo")
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return (h := sigmoid(o) * np.tanh(c)), (h, c)

    check((4,), "lstm output=3", step, np.zeros((2, 3)), dialect=dialect)


def test_conv_lstm_with_peepholes_and_a_bounded_cell(check, make):
    sets = ("c", 2, "fio"), ("h", 2, "figo"), ("x", 1, "figo")
    of = {side + gate: make.convolution(channels, 2) for side, channels, gates in sets for gate in gates}
    cells = []

    def step(x, state):
        h, c = state
        f, i, g, o = (of["x" + gate](x) + of["h" + gate](h) for gate in "figo")
        c = sigmoid(f + of["cf"](c)) * c + sigmoid(i + of["ci"](c)) * np.maximum(g, 0)
        cells.append(c)
        return (h := sigmoid(o + of["co"](c)) * c), (h, np.minimum(c, 1))

    layer = "conv_lstm output=2 pad=1 peephole=1 state_constrain=1 lstm_activation=relu"
    check((1, 3, 4), layer, step, np.zeros((2, 2, 3, 4)))
    assert np.max(cells[:2] + cells[3:5]) > 1  # the bound came into play


@pytest.mark.parametrize("shortcut", [0, 1])
def test_conv_lstm_with_a_bottleneck(check, make, shortcut):
    narrow, gates = make.convolution(4, 2), [make.convolution(2, 2) for _ in "figo"]

    def step(x, state):
        h, c = state
        bottleneck = np.tanh(narrow(np.concatenate([h, x])))
        f, i, g, o = (gate(bottleneck) for gate in gates)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        return [h[0] + shortcut * bottleneck[0], h[1]], (h, c)

    check(
        (2, 3, 3), f"conv_lstm output=2 pad=1 bottleneck=1 shortcut={shortcut}", step, np.zeros((2, 2, 3, 3))
    )


@pytest.mark.parametrize("size", [1, 2, 4])
def test_history_stacks_the_newest_first(check, size):
    def step(x, frames):
        frames = [x, *frames][:size]
        return np.concatenate(frames), frames

    check((2, 2, 3), f"history history_size={size}", step, np.zeros((size, 2, 2, 3)))


def test_each_place_in_a_batch_has_its_own_state(tmp_path, backend):
    network = load(tmp_path, (1, 1, 1), "history history_size=2", backend=backend)
    network.forward(np.float32([[1], [2]]))
    assert network.forward(np.float32([[3], [4]]))[0].reshape(2, 2).tolist() == [[3, 1], [4, 2]]
