"""The feed-forward layers on every backend, against their formulas."""

import math
from functools import partial

import numpy as np
import pytest
from support.formulas import batch_norm, convolution, pool, sigmoid, softmax
from support.networks import assert_close, load, run, uniform

from darknet_py.ops import im2col
from darknet_py.ops.activations import ACTIVATIONS, ALIASES

BOTH = pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])


@pytest.fixture
def draw():
    return uniform(0)


@pytest.fixture
def through(tmp_path, backend):
    """What some layers, with these arrays as their weights file, make of one input."""

    def output(x, layers, *arrays, **options):
        return run(load(tmp_path, x.shape, layers, arrays, backend=backend, **options), x)

    return output


def _sigmoid(x):
    return (1 + math.tanh(x / 2)) / 2


SCALAR_ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "leaky": lambda x: x if x > 0 else 0.1 * x,
    "revleaky": lambda x: x if x > 0 else 0.1 * x,
    "relie": lambda x: x if x > 0 else 0.01 * x,
    "ramp": lambda x: 1.1 * x if x > 0 else 0.1 * x,
    "logistic": _sigmoid,
    "loggy": lambda x: math.tanh(x / 2),
    "tanh": math.tanh,
    "hardtan": lambda x: min(max(x, -1), 1),
    "lhtan": lambda x: 0.001 * x if x < 0 else 0.001 * (x - 1) + 1 if x > 1 else x,
    "plse": lambda x: 0.01 * (x + 4) if x < -4 else 0.01 * (x - 4) + 1 if x > 4 else 0.125 * x + 0.5,
    "stair": lambda x: x // 2 + (x % 1 if math.floor(x) % 2 else 0),
    "elu": lambda x: x if x >= 0 else math.exp(x) - 1,
    "selu": lambda x: 1.0507 * (x if x >= 0 else 1.6732 * (math.exp(x) - 1)),
    "gelu": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "swish": lambda x: x * _sigmoid(x),
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * math.tanh(math.log(1 + math.exp(x))),
    "hard_mish": lambda x: x if x > 0 else x * x / 2 + x if x > -2 else 0,
}
CHANNEL_ACTIVATIONS = {
    "normalize_channels": lambda x: np.maximum(x, 0),
    "normalize_channels_softmax": np.exp,
    "normalize_channels_softmax_maxval": lambda x: np.exp(x - x.max(axis=0)),
}


def test_every_activation_has_a_formula_here():
    assert {*SCALAR_ACTIVATIONS, *CHANNEL_ACTIVATIONS} == {*ACTIVATIONS, *ALIASES}


@pytest.mark.parametrize("name", SCALAR_ACTIVATIONS)
def test_activations_alone_and_after_a_convolution(through, name):
    x = np.array([*np.arange(-8, 8, 0.125), -200, -90, -21, 21, 90, 200]).reshape(1, 2, -1)
    expected = np.vectorize(SCALAR_ACTIVATIONS[name], otypes=[float])(x)
    for y in through(x, f"activation activation={name}"), through(x, f"conv activation={name}", [0], [1]):
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", CHANNEL_ACTIVATIONS)
def test_activations_across_channels(through, draw, name):
    x = 3 * draw(4, 3, 5)
    parts = CHANNEL_ACTIVATIONS[name](x.astype(float))
    assert_close(through(x, f"activation activation={name}"), parts / (1e-4 + parts.sum(axis=0)))


@pytest.mark.parametrize(
    ("channels", "options", "shape", "geometry"),
    [
        (1, "size=3 pad=1", (5, 1, 3, 3), {"padding": 1}),
        (4, "size=3 pad=1 stride=2", (5, 4, 3, 3), {"padding": 1, "stride": (2, 2)}),
        (3, "size=1 stride=2", (4, 3, 1, 1), {"stride": (2, 2)}),
        (3, "size=1 padding=2", (4, 3, 1, 1), {"padding": 2}),
        (3, "size=1 dilation=3", (4, 3, 1, 1), {}),
        (3, "size=2 pad=1", (2, 3, 2, 2), {"padding": 1}),
        (3, "size=3 pad=1 padding=5", (2, 3, 3, 3), {"padding": 1}),
        (2, "size=5 padding=1 stride=3", (2, 2, 5, 5), {"padding": 1, "stride": (3, 3)}),
        (2, "size=9 pad=1", (1, 2, 9, 9), {"padding": 4}),
        (2, "size=3 pad=1 stride=3 stride_x=2", (2, 2, 3, 3), {"padding": 1, "stride": (3, 2)}),
        (2, "size=3 pad=1 dilation=2", (2, 2, 3, 3), {"padding": 1, "dilation": 2}),
        (2, "size=3 dilation=3 stride=2", (2, 2, 3, 3), {"stride": (2, 2), "dilation": 3}),
        (6, "size=3 pad=1 groups=2", (4, 3, 3, 3), {"padding": 1}),
        (3, "size=3 pad=1 groups=3", (6, 1, 3, 3), {"padding": 1}),
    ],
)
def test_convolution(through, draw, channels, options, shape, geometry):
    x, biases, weights = draw(channels, 7, 8), draw(shape[0]), draw(*shape)
    y = through(x, f"conv filters={shape[0]} activation=linear {options}", biases, weights)
    assert_close(y, convolution(x, weights, biases, **geometry))


def test_a_large_matrix_of_patches_is_built_in_bands(tmp_path, draw, monkeypatch):
    monkeypatch.setattr(im2col, "MAX_WORKSPACE_VALUES", 150)
    x, weights, widths = draw(2, 9, 8), draw(1, 2, 3, 3), []

    def gemm(a, b, out):
        widths.append(b.shape[1])
        out[:] = a @ b

    network = load(tmp_path, x.shape, "conv size=3 pad=1 stride=2", [[0], weights], gemm=gemm)
    assert_close(run(network, x), sigmoid(convolution(x, weights, stride=(2, 2), padding=1)))
    assert widths == [8, 8, 4]


@BOTH
def test_batch_norm_in_each_layer_that_has_it(through, draw, dialect):
    x, weights = draw(3, 4, 5), draw(3, 3, 1, 1)
    biases, *statistics = draw(3), draw(3), draw(3), draw(3, low=1e-5, high=1e-4)  # the dialects part here
    normalized = partial(batch_norm, dialect=dialect)

    layer = "conv filters=3 batch_normalize=1 activation=linear"
    y = through(x, layer, biases, *statistics, weights, dialect=dialect)
    assert_close(y, normalized(convolution(x, weights), biases, *statistics))

    layer, matrix = "connected output=3 batch_normalize=1 activation=linear", draw(3, 60)
    y = through(x, layer, biases, matrix, *statistics, dialect=dialect)
    assert_close(y, normalized(matrix @ x.ravel(), biases, *statistics))

    stored = [biases] if dialect == "alexeyab" else []
    y = through(x, "batchnorm", *stored, *statistics, dialect=dialect)
    assert_close(y, normalized(x, biases if stored else 0, *statistics))


def signs(weights):
    return np.stack([np.where(each > 0, 1, -1) * np.abs(each).mean() for each in weights])


def test_binary_keeps_only_the_signs_of_the_weights(through, draw):
    x, biases, weights = draw(3, 5, 6), draw(2), draw(2, 3, 3, 3)
    y = through(x, "conv filters=2 size=3 pad=1 binary=1 activation=linear", biases, weights)
    assert_close(y, convolution(x, signs(weights), biases, padding=1))


@pytest.mark.parametrize(("dialect", "border", "depth"), [("pjreddie", 0, 2), ("alexeyab", -1, 4)])
def test_xnor_keeps_only_the_signs_of_the_input_too(through, draw, dialect, border, depth):
    x, biases, weights = draw(4, 5, 6), draw(2), draw(2, depth, 3, 3)
    layer = "conv filters=2 size=3 pad=1 groups=2 xnor=1 activation=relu"
    expected = convolution(np.where(x > 0, 1, -1), signs(weights), biases, padding=1, border=border)
    assert_close(through(x, layer, biases, weights, dialect=dialect), np.maximum(expected, 0))


def test_bin_output_drops_the_activation_unless_a_route_reads_the_layer(through, draw):
    x, biases, weights = draw(3, 4, 4), draw(2), draw(2, 3, 1, 1)
    layer = "conv filters=2 xnor=1 bin_output=1 activation=logistic"
    raw = convolution(np.where(x > 0, 1, -1), signs(weights), biases)
    assert_close(through(x, layer, biases, weights), raw)
    assert_close(through(x, [layer, "route layers=-1"], biases, weights), sigmoid(raw))


@pytest.mark.parametrize(
    ("kind", "taps", "padding"), [(1, np.outer([1, 2, 1], [1, 2, 1]) / 16, 1), (2, np.ones((2, 2)) / 4, 0)]
)
def test_antialiasing_blurs_after_a_stride_of_one(through, draw, kind, taps, padding):
    x, biases, weights = draw(2, 7, 8), draw(2), draw(2, 2, 3, 3)
    blur = partial(convolution, weights=np.tile(taps, (2, 1, 1, 1)), stride=(2, 2), padding=padding)
    y = through(x, f"conv filters=2 size=3 pad=1 stride=2 antialiasing={kind}", biases, weights)
    assert_close(y, blur(sigmoid(convolution(x, weights, biases, padding=1))))
    y = through(x, f"maxpool size=2 stride=2 antialiasing={kind}")
    assert_close(y, blur(pool(x, np.max, 2, (1, 1), 1)))


@pytest.mark.parametrize("filters", [2, 5])
def test_coordconv_overwrites_the_first_planes(through, draw, filters):
    x, biases, weights = draw(2, 4, 5), draw(filters), draw(filters, 2, 1, 1)
    expected = sigmoid(convolution(x, weights, biases))
    for row, column in np.ndindex(4, 5):
        across, down = 2 * column / 5 - 1, 2 * row / 4 - 1
        expected[:3, row, column] = [across, down, math.hypot(across, down)][:filters]
    assert_close(through(x, f"conv filters={filters} coordconv=1", biases, weights), expected)


def test_share_index_reads_no_weights_of_its_own(through, draw):
    x, biases, weights = draw(2, 5, 5), draw(2), draw(2, 2, 3, 3)
    layer = "conv filters=2 size=3 pad=1 activation=linear"
    y = through(x, [layer, f"{layer} share_index=0", f"{layer} share_index=-1 dilation=2"], biases, weights)
    again = partial(convolution, weights=weights, biases=biases, padding=1)
    assert_close(y, again(again(again(x)), dilation=2))


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (4, 2, 1), (3, 1, 0), (1, 3, 0)]
)
def test_deconvolution_stamps_a_filter_for_each_input(through, draw, size, stride, padding):
    x, weights = draw(2, 3, 4), draw(2, 3, size, size)
    arrays = draw(3), draw(3), draw(3), draw(3, low=0.5)
    full = np.zeros((3, 2 * stride + size, 3 * stride + size))
    for channel, row, column in np.ndindex(x.shape):
        top, left = row * stride, column * stride
        full[:, top : top + size, left : left + size] += x[channel, row, column] * weights[channel]
    expected = full[:, padding : -padding or None, padding : -padding or None]
    layer = f"deconv filters=3 size={size} stride={stride} padding={padding} batch_normalize=1"
    assert_close(through(x, layer, *arrays, weights), sigmoid(batch_norm(expected, *arrays, "pjreddie")))


@pytest.mark.parametrize(("pad", "stride", "sides"), [(0, 1, (3, 4)), (1, 1, (5, 6)), (1, 2, (3, 3))])
def test_local_has_filters_for_each_position(through, draw, pad, stride, sides):
    x, biases, weights = draw(2, 5, 6), draw(3, *sides), draw(*sides, 3, 2, 3, 3)
    expected = biases.astype(float)
    for row, column in np.ndindex(sides):
        everywhere = convolution(x, weights[row, column], stride=(stride, stride), padding=pad)
        expected[:, row, column] += everywhere[:, row, column]
    y = through(x, f"local filters=3 size=3 pad={pad} stride={stride} activation=linear", biases, weights)
    assert_close(y, expected)


@pytest.mark.parametrize(("name", "reduce"), [("maxpool", np.max), ("local_avgpool", np.mean)])
@pytest.mark.parametrize(
    ("options", "geometry"),
    [
        ("stride=2", (2, (2, 2), 1)),
        ("size=2", (2, (1, 1), 1)),
        ("size=3 stride=2 padding=0", (3, (2, 2), 0)),
        ("size=3 stride_x=2 stride_y=3", (3, (3, 2), 2)),
        ("size=13", (13, (1, 1), 12)),
        ("size=1 stride=3", (1, (3, 3), 0)),
    ],
)
def test_pooling(through, draw, name, reduce, options, geometry):
    x = draw(3, 7, 10) - 2  # so that a border of zeros would win
    assert_close(through(x, f"{name} {options}"), pool(x, reduce, *geometry))


def test_pooling_across_channels_and_over_the_whole_map(through, draw):
    x = draw(7, 3, 4)
    expected = [x[first::3].max(axis=0) for first in range(3)]
    assert_close(through(x, "maxpool maxpool_depth=1 out_channels=3"), expected)
    assert_close(through(x, "avgpool"), x.sum(axis=(1, 2), keepdims=True) / 12)


def test_upsample_repeats_and_a_negative_stride_sums(through, draw):
    x = draw(2, 4, 6)
    assert_close(through(x, "upsample stride=3 scale=0.5"), np.kron(x, np.full((1, 3, 3), 0.5)))
    assert_close(through(x, "upsample stride=-2 scale=3"), 3 * pool(x, np.sum, 2, (2, 2), 0))


def space_to_depth(x):
    return np.concatenate([x[:, dy::2, dx::2] for dy, dx in np.ndindex(2, 2)])


def test_each_reorg_and_its_reverse(through, draw):
    x = draw(16, 4, 6)
    assert_close(through(x, "reorg3d stride=2"), space_to_depth(x))
    assert_close(through(x, "reorg stride=2"), space_to_depth(x.reshape(4, 8, 12)).reshape(64, 2, 3))
    assert_close(space_to_depth(through(x, "reorg stride=2 reverse=1")), x)
    y = through(x, "reorg3d stride=2 reverse=1")
    assert y.shape == (4, 8, 12)
    assert_close(space_to_depth(y.reshape(1, 16, 24)).ravel(), x.ravel())
    assert_close(through(x, "reorg flatten=1").ravel(), x.transpose(1, 2, 0).ravel())
    assert_close(through(x, "reorg extra=2"), [*x.ravel(), 0, 0])


def test_crop_takes_the_middle(through, draw):
    x = draw(2, 7, 8)
    assert_close(through(x, "crop crop_height=4 crop_width=5"), 2 * x[:, 1:5, 1:6] - 1)
    assert_close(through(x, "crop crop_height=7 crop_width=2 noadjust=1"), x[:, :, 3:5])


def test_route_joins_and_splits(through, draw):
    x, start = draw(4, 4, 6), ["empty", "activation activation=tanh"]
    assert_close(through(x, [*start, "route layers=-1,0,1"]), np.concatenate([np.tanh(x), x, np.tanh(x)]))
    y = through(x, [*start, "route layers=0,1 groups=2 group_id=1"])
    assert_close(y, np.concatenate([x[2:], np.tanh(x[2:])]))
    y = through(x, ["empty", "avgpool", "route layers=0,1"])
    assert_close(y, [*x.ravel(), *x.mean(axis=(1, 2))])


def test_shortcut_adds_where_the_maps_overlap(through, draw):
    x, start = draw(4, 4, 6), ["empty", "activation activation=tanh"]
    assert_close(through(x, [*start, "shortcut from=0,1 activation=logistic"]), sigmoid(x + 2 * np.tanh(x)))
    assert_close(through(x, [*start, "shortcut from=-2 alpha=2 beta=-3"]), 2 * np.tanh(x) - 3 * x)
    y = through(x, ["empty", "route layers=0 groups=2 group_id=1", "shortcut from=0"])
    assert_close(y, x[2:] + x[:2])
    y = through(x, ["empty", "maxpool stride=2", "shortcut from=0"])
    assert_close(y, pool(x, np.max, 2, (2, 2), 1) + x[:, ::2, ::2])


@pytest.mark.parametrize(("kind", "count"), [("per_feature", 1), ("per_layer", 1), ("per_channel", 3)])
@pytest.mark.parametrize("normalization", ["none", "relu", "softmax"])
def test_weighted_shortcut(through, draw, kind, count, normalization):
    x, weights = draw(3, 2, 4), np.array([[0.0005, -0.5, 0.7], [0.002, 0.4, 0.1]])[:, :count]
    gains = {"relu": np.maximum(weights, 0.001), "softmax": np.exp(weights - weights.max(axis=0))}
    gains = {name: gain / (1e-4 + gain.sum(axis=0)) for name, gain in gains.items()} | {"none": weights}
    previous, other = gains[normalization][:, :, None, None]
    layer = f"shortcut from=0 weights_type={kind} weights_normalization={normalization}"
    y = through(x, ["empty", "activation activation=tanh", layer], weights)
    assert_close(y, previous * np.tanh(x) + other * x)


def test_products_of_layers(through, draw):
    x, learned = draw(3, 4, 5), draw(3)
    assert_close(through(x, ["empty", "logistic", "sam from=0"]), x * sigmoid(x))
    y = through(x, ["empty", "avgpool", "scale_channels from=0 activation=tanh"])
    assert_close(y, np.tanh(x * x.mean(axis=(1, 2), keepdims=True)))
    y = through(x, ["empty", "maxpool maxpool_depth=1", "scale_channels from=0 scale_wh=1"])
    assert_close(y, x * x.max(axis=0))
    y = through(x, ["empty", "implicit filters=3", "scale_channels from=0"], learned)
    assert_close(y, x * learned[:, None, None])


def test_implicit_outputs_its_weights(through, draw):
    weights = draw(3, 2, 1)
    assert_close(through(draw(1, 2, 2), "implicit filters=3 atoms=2", weights), weights)


def test_normalising_layers(through, draw):
    x = draw(6, 2, 3)
    assert_close(through(x, "l2norm"), x / np.linalg.norm(x, axis=0))
    sums = np.array([np.sum(x[max(k - 2, 0) : k + 3] ** 2, axis=0) - x[2] ** 2 for k in range(6)])
    assert_close(through(x, "lrn alpha=0.3 beta=0.6 kappa=2"), x / (2 + 0.3 * sums) ** 0.6)
    assert_close(through(x, "iseg classes=2 ids=4"), np.concatenate([sigmoid(x[:2]), x[2:]]))


def test_softmax(through, draw):
    x = 4 * draw(4, 2, 3)
    assert_close(through(x, "softmax").ravel(), softmax(x.ravel()))
    halves = [softmax(half / 3) for half in x.reshape(2, -1)]
    assert_close(through(x, "softmax groups=2 temperature=3").reshape(2, -1), halves)
    assert_close(through(x, "softmax spatial=1"), softmax(x))
    assert_close(through(np.array([1000.0, 999.0]), "softmax"), softmax([1, 0]))


def test_a_softmax_tree_shares_among_siblings(tmp_path, through, draw):
    (tmp_path / "life.tree").write_bytes(
        b"animal -1\r\nplant -1\r\ncat 0\r\nwild dog 0\r\nfox 0\r\noak 1\r\n"
    )
    x = 3 * draw(6)
    expected = [*softmax(x[:2] / 2), *softmax(x[2:5] / 2), 1]
    assert_close(through(x, "softmax tree=life.tree temperature=2"), expected)


def test_training_layers_change_nothing(through, draw):
    x = draw(2, 3, 4)
    assert_close(through(x, ["dropout probability=.9", "silence", "cost type=sse", "contrastive"]), x)


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        *[("conv", "convolutional"), ("deconv", "deconvolutional"), ("conn", "connected")],
        *[("max", "maxpool"), ("avg", "avgpool"), ("local_avg", "local_avgpool")],
        *[("soft", "softmax"), ("lrn", "normalization"), ("silence", "empty")],
    ],
)
def test_aliases(tmp_path, alias, name):
    layers = [f"{alias} dontload=1", f"{name} dontload=1"]
    assert [layer.type for layer in load(tmp_path, (1, 2, 2), layers).layers] == [name, name]
