"""Weights files: their headers, the options that skip parts of them, and their faults."""

import os
import re

import numpy as np
import pytest
from support.formulas import convolution
from support.networks import assert_close, cfg_text, load, run, uniform, weights_bytes, write
from support.system import NOT_FOUND, needs_posix

from darknet_py import DarknetError, load_network
from darknet_py.formats.files import atomic_write
from darknet_py.formats.weights import write_weights
from darknet_py.importers.loading import open_model
from darknet_py.layers.storage import to_stored

CFG = cfg_text((2,), "connected output=3 activation=linear")
BIASES, MATRIX = [10, 20, 30], [[1, 2], [3, 4], [5, 6]]
X, Y = [1, 100], [211, 423, 635]


@pytest.mark.parametrize("seen", [0, 64_000])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    "version", [(0, 0, 0), (0, 1, 0), (0, 2, 0), (0, 2, 5), (1, 0, 0), (20, 999, -7), (-1, 0, 0)]
)
def test_any_version_with_either_width_of_count(tmp_path, version, wide, seen):
    files = write(tmp_path, CFG, weights_bytes(BIASES, MATRIX, version=version, seen=seen, wide=wide))
    assert run(load_network(*files), X).tolist() == Y
    header = open_model(*files).header
    assert (header.version, header.seen, header.size) == (version, seen, 20 if wide else 16)


@pytest.mark.parametrize("version", [(0, 1, 0), (0, 2, 0)])
def test_a_count_past_32_bits(tmp_path, version):
    files = write(tmp_path, CFG, weights_bytes(BIASES, MATRIX, version=version, seen=2**33 + 5))
    assert open_model(*files).header.seen == 2**33 + 5


def test_a_first_bias_of_zero_is_not_taken_for_part_of_the_header(tmp_path):
    files = write(tmp_path, CFG, weights_bytes([0, 20, 30], MATRIX, version=(0, 1, 0), wide=False))
    assert run(load_network(*files), X).tolist() == [201, 423, 635]


def test_a_version_above_1000_means_transposed_matrices(tmp_path):
    files = write(
        tmp_path, CFG, weights_bytes(BIASES, np.transpose(MATRIX), version=(1001, 0, 0), wide=False)
    )
    assert run(load_network(*files), X).tolist() == Y


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("change", [-12, -4, -1, 1, 4, 400])
def test_a_file_of_the_wrong_size_is_refused_with_both_sizes(tmp_path, change, wide):
    whole = weights_bytes(BIASES, MATRIX, version=(0, 2 if wide else 1, 0), wide=wide)
    files = write(tmp_path, CFG, (whole + b"\x01" * 400)[: len(whole) + change])
    with pytest.raises(DarknetError) as caught:
        load_network(*files)
    assert {str(len(whole)), str(len(whole) + change)} <= set(re.findall(r"\d+", str(caught.value)))
    if change > 0:
        assert run(load_network(*files, force=True), X).tolist() == Y
    else:
        with pytest.raises(DarknetError):
            load_network(*files, force=True)


@pytest.mark.parametrize(
    ("at", "value", "words"),
    [
        (2, np.nan, r"the biases of layer 1 \[convolutional\] hold NaN or infinity"),
        (6, -np.inf, r"the weights of layer 1 \[convolutional\] hold NaN or infinity"),
        (5, -1, r"the rolling_variance of layer 1 \[convolutional\] are negative"),
    ],
)
def test_values_that_could_only_give_rubbish_fail_the_load(tmp_path, backend, at, value, words):
    values = np.ones(7)
    values[at] = value
    with pytest.raises(DarknetError, match=rf"net\.weights: {words}"):
        load(tmp_path, (1, 2, 2), ["conv", "conv batch_normalize=1"], [values], backend=backend)


def test_files_that_are_not_weights(tmp_path):
    cfg, empty = write(tmp_path, CFG, b"")
    for weights, words in [
        (empty, "has 0 bytes"),
        (tmp_path, "is a folder"),
        (tmp_path / "mine.weights", f"cannot read .*mine.weights: {NOT_FOUND}"),
        (tmp_path / "yolov4.weights", "darknet pull yolov4"),
        (None, "give a weights file, or a seed"),
    ]:
        with pytest.raises(DarknetError, match=words):
            load_network(cfg, weights)


def test_a_file_that_changes_after_it_is_opened_is_noticed(tmp_path):
    cfg, weights = write(tmp_path, CFG, weights_bytes(BIASES, MATRIX))
    model, network = open_model(cfg, weights), load_network(cfg, weights)
    weights.write_bytes(b"")
    assert run(network, X).tolist() == Y
    with pytest.raises(DarknetError, match="has changed since it was opened"):
        model.layers[0].read_parameters()


def test_dontloadscales_leaves_batch_norm_doing_nothing(tmp_path, backend, caplog):
    draw, layer = uniform(0), "conv filters=2 batch_normalize=1 dontloadscales=1 activation=linear"
    x, biases, weights = draw(3, 2, 2), draw(2), draw(2, 3, 1, 1)
    network = load(tmp_path, x.shape, layer, [biases, weights], backend=backend)
    assert_close(run(network, x), convolution(x, weights, biases))
    assert caplog.messages == [f"{tmp_path / 'net.cfg'}:5: the cfg leaves parameters of layer 0 unloaded"]


def test_a_batchnorm_layer_reads_its_scales_despite_dontloadscales(tmp_path):
    network = load(tmp_path, (1,), "batchnorm dontloadscales=1", [[6], [1], [4]], dialect="pjreddie")
    assert_close(run(network, [5]), [12])


def test_what_dontload_skips_is_the_same_each_time(tmp_path):
    first, second = (load(tmp_path, (9,), "connected output=9 dontload=1").layers[0].parameters for _ in "12")
    assert first["weights"].tolist() == second["weights"].tolist()
    assert (first["weights"].std() > 0.1, first["biases"].any()) == (True, False)


@pytest.mark.parametrize("version", [(0, 1, 0), (0, 1001, 0)])
def test_writing_a_models_parameters_gives_back_its_file(tmp_path, version):
    layers = "conv filters=3 size=2 flipped=1 numload=2", "conv filters=2 dontload=1", "connected output=3"
    original = weights_bytes(np.arange(1, 2 + 8 + 3 + 6 + 1), version=version, seen=9, wide=False)
    model = open_model(*write(tmp_path, cfg_text((1, 2, 2), *layers), original))
    arrays = [
        to_stored(spec, layer.parameters[spec.name], model.header)
        for layer in model.layers
        for spec in layer.specs
    ]
    write_weights(tmp_path / "copy.weights", model.header, arrays)
    assert (tmp_path / "copy.weights").read_bytes() == original


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (old := tmp_path / "old").write_text("kept")
    with pytest.raises(DarknetError, match=r"cannot write .*old: disk full"), atomic_write(old) as temporary:
        temporary.write_text("half")
        raise OSError("disk full")
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "kept")


@needs_posix("links and named pipes")
def test_a_link_or_a_pipe_is_written_through_not_replaced(tmp_path):
    (link := tmp_path / "link").symlink_to("real")
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for path in link, pipe:
            with atomic_write(path) as temporary:
                temporary.write_text("new")
        assert (reader.read(), (tmp_path / "real").read_text()) == ("new", "new")
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)


def test_a_variance_just_below_zero_runs_where_the_dialect_adds_an_epsilon(tmp_path, backend):
    network = tmp_path, (1, 1, 1), "conv batch_normalize=1 activation=linear", [[0, 1, -0.001, -1e-7, 0]]
    found = run(load(*network, dialect="alexeyab", backend=backend), [[[0]]])
    assert found.item() == pytest.approx(0.001 / (1e-5 - 1e-7) ** 0.5, rel=1e-5)
    with pytest.raises(DarknetError, match="-dialect alexeyab"):
        load(*network, dialect="pjreddie", backend=backend)


def test_parameters_that_are_kept_take_no_more_address_space_than_their_size(tmp_path):
    network = load(tmp_path, (1, 1, 512), "connected output=512", [np.zeros(513 * 512)], backend="reference")
    kept = [array if array.base is None else array.base for array in network.layers[0].parameters.values()]
    assert sum(array.nbytes for array in kept) == 4 * 513 * 512
