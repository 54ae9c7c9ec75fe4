import json
import logging
import struct
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, spots
from support.command_line import darknet
from support.every_layer import (
    FEED_FORWARD,
    RECURRENT,
    TREE,
    assert_close,
    conv,
    inputs,
    write_cfg,
    write_weights,
)

from darknet_py import DarknetError, Detector, load_network
from darknet_py.network import model_of

gguf = pytest.importorskip("gguf")

NETWORKS = {**FEED_FORWARD, **RECURRENT, "partly-loaded": conv(4, 3, "numload=2") + conv(4, 1, "dontload=1")}


def convert(*args):
    run = darknet("convert", *args)
    assert run.status == 0, run.err
    return run


def write_foreign(path, tensors, architecture="yolov3-tiny", **strings):
    """A file from another program: the package's writer alone."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in strings.items():
        (writer.add_string if isinstance(value, str) else writer.add_uint32)(f"darknet.{key}", value)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def spots_tensors(folder):
    values = np.fromfile(spots.write_model(folder)[1], "<f4", offset=20)
    return {"l0_biases": values[:8].reshape(1, 8, 1, 1), "l0_weights": values[8:].reshape(8, 3, 1, 1)}


@pytest.fixture
def spots_gguf(tmp_path):
    (tmp_path / "alone").mkdir()
    convert(*spots.write_model(tmp_path), path := tmp_path / "alone/model.gguf")
    return path


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
@pytest.mark.parametrize("name", NETWORKS)
def test_f32_is_the_same_model_and_converts_back_to_the_same_bytes(tmp_path, name, dialect):
    cfg = write_cfg(tmp_path, NETWORKS[name])
    weights = write_weights(cfg, dialect)
    original = load_network(cfg, weights, dialect=dialect, backend="reference")
    convert(cfg, weights, tmp_path / "one.gguf", "-dtype", "f32", "-dialect", dialect)
    (tmp_path / "classes.tree").unlink()
    convert(tmp_path / "one.gguf", tmp_path / "back.weights")
    assert (tmp_path / "back.weights").read_bytes() == weights.read_bytes()

    x = inputs(original, 1)
    expected = original.forward(x)
    assert_close(load_network(tmp_path / "one.gguf", backend="reference").forward(x), expected, 0)
    back = load_network(
        tmp_path / "back.cfg", tmp_path / "back.weights", dialect=dialect, backend="reference"
    )
    assert_close(back.forward(x), expected, 0)
    assert max((len(t.shape) for t in gguf.GGUFReader(tmp_path / "one.gguf").tensors), default=0) <= 4


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<3iI", 0, 1, 0, 2**32 - 1),
        struct.pack("<3iQ", 0, 2, 5, 2**33 + 7),
        struct.pack("<3iI", 0, 2, 0, 9),  # the count is narrower than the version says
        struct.pack("<3iI", 1001, 0, -1, 0),  # connected layers are transposed
    ],
)
def test_the_header_survives(tmp_path, header):
    cfg = write_cfg(tmp_path, FEED_FORWARD["connected"])
    weights = write_weights(cfg, header=header)
    convert(cfg, weights, tmp_path / "one.gguf", "-dtype", "f32", "-dialect", "pjreddie")
    convert(tmp_path / "one.gguf", tmp_path / "back.weights")
    assert (tmp_path / "back.weights").read_bytes() == weights.read_bytes()


def test_tensors_are_named_shaped_and_typed_as_ggml_expects(tmp_path):
    layers = conv(5, 3, "batch_normalize=1") + "[maxpool]" + conv(2, 1) + "[connected] output=3"
    cfg = write_cfg(tmp_path, layers)
    convert(cfg, write_weights(cfg), tmp_path / "one.gguf")
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "one.gguf").tensors}
    assert [(name, array.dtype, array.shape) for name, array in tensors.items()] == [
        *(
            (f"l0_{name}", "f4", (1, 5, 1, 1))
            for name in ("biases", "scales", "rolling_mean", "rolling_variance")
        ),
        ("l0_weights", "f2", (5, 4, 3, 3)),
        ("l1_biases", "f4", (1, 2, 1, 1)),
        ("l1_weights", "f2", (2, 5, 1, 1)),
        ("layer3_biases", "f4", (3,)),
        ("layer3_weights", "f2", (3, 240)),
    ]
    stored = np.fromfile(tmp_path / "net.weights", "<f4", offset=20)
    np.testing.assert_array_equal(tensors["l0_weights"].ravel(), stored[20:200].astype(np.float16))


def test_one_file_is_the_model_in_commands_and_the_api(tmp_path, spots_gguf):
    picture = spots.picture((1, 2, spots.BLUE))
    cv2.imwrite(str(tmp_path / "a.png"), picture)
    for model in ([spots_gguf], [tmp_path / "spots.cfg", spots_gguf]):
        run = darknet("detect", *model, tmp_path / "a.png", "-out", tmp_path / "a.json")
        assert "blue: 99%" in run.out and "dialect: alexeyab (the model's file says so)" in run.err
        assert Detector(*model)(picture).confidence == pytest.approx([spots.CONFIDENCE], abs=1e-6)


def test_names_cfg_and_size_travel(tmp_path):
    cfg, weights = spots.write_model(tmp_path)
    text = "# café\r\n" + cfg.read_text().replace("\n", "\r\n")
    cfg.write_bytes(text.encode())
    (tmp_path / "other.names").write_text('红\n"green", ish\nblå\n', "utf-8", newline="\n")
    convert(cfg, weights, tmp_path / "one.gguf", "-names", tmp_path / "other.names", "-size", "64x32")
    run = convert(tmp_path / "one.gguf", tmp_path / "back.weights")
    assert [Path(line).name for line in run.out.splitlines()] == ["back.weights", "back.cfg", "back.names"]
    assert (tmp_path / "back.cfg").read_bytes() == text.replace("width=32", "width=64").encode()
    assert (tmp_path / "back.names").read_bytes() == (tmp_path / "other.names").read_bytes()


def test_a_tree_is_written_beside_the_cfg_that_names_it(tmp_path):
    cfg = write_cfg(tmp_path, FEED_FORWARD["softmax-tree"])
    convert(cfg, write_weights(cfg), tmp_path / "one.gguf")
    convert(tmp_path / "one.gguf", tmp_path / "back.weights")
    assert (tmp_path / "back.tree").read_text() == TREE
    assert "tree=back.tree" in (tmp_path / "back.cfg").read_text()


def test_a_dialect_that_the_weights_cannot_record_is_reported(tmp_path):
    convert(*spots.write_model(tmp_path), tmp_path / "one.gguf", "-dialect", "pjreddie")
    assert "run this one with -dialect pjreddie" in convert(tmp_path / "one.gguf", tmp_path / "b.weights").err


def test_a_solov2_checkpoint_converts_to_either(tmp_path):
    checkpoint = DATA / "solov2/shapes.pth"
    convert(checkpoint, tmp_path / "one.gguf", "-dtype", "f32")
    assert "warning" not in convert(checkpoint, tmp_path / "two.weights").err
    models = [checkpoint], [tmp_path / "one.gguf"], [tmp_path / "two.cfg", tmp_path / "two.weights"]
    original, *converted = (load_network(*files, size=(64, 64), backend="reference") for files in models)
    x = inputs(original, 1)
    for network in converted:
        assert_close(network.forward(x), original.forward(x), 0)
    assert (
        model_of(converted[0]).names
        == (tmp_path / "two.names").read_text().split()
        == model_of(original).names
    )


def test_yolov3_tiny_in_f16_with_and_without_our_metadata(shared, tmp_path):
    model = shared / "models/yolov3-tiny.cfg", shared / "models/yolov3-tiny.weights"
    convert(*model, tmp_path / "ours.gguf")
    reader = gguf.GGUFReader(tmp_path / "ours.gguf")
    assert reader.fields["general.architecture"].contents() == "yolov3-tiny"
    bare = write_foreign(tmp_path / "bare.gguf", {tensor.name: tensor.data for tensor in reader.tensors})
    expected = Detector(*model)(shared / "images/dog.jpg")
    assert len(expected) == 5
    for files in ([tmp_path / "ours.gguf"], [bare], [model[0], bare]):
        found = Detector(*files)(shared / "images/dog.jpg")
        assert [found.class_names[n] for n in found.class_id] == ["dog", "car", "truck", "car", "bicycle"]
        assert found.confidence == pytest.approx(expected.confidence, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"l0_biases": None}, r"has no tensor l0_biases, which layer 1 \[convolutional\] needs"),
        (
            {"l0_weights": np.ones((3, 8, 1, 1), "f4")},
            r"l0_weights has shape \[3, 8, 1, 1\], but .* \[8, 3, 1, 1\]",
        ),
        ({"l0_weights": np.ones((8, 3, 1, 1), "i1")}, "l0_weights has type I8"),
        ({"l0_scales": np.ones(8, "f4")}, "no use for tensor l0_scales"),
        ({"l0_biases": np.full(8, np.nan, "f4")}, "biases of layer 1 .* hold NaN"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(tmp_path, changes, message):
    tensors = {
        name: array for name, array in (spots_tensors(tmp_path) | changes).items() if array is not None
    }
    with pytest.raises(DarknetError, match=message):
        load_network(tmp_path / "spots.cfg", write_foreign(tmp_path / "bad.gguf", tensors))


def test_tensors_of_layers_that_the_cfg_lacks_are_reported(tmp_path, caplog):
    path = write_foreign(tmp_path / "more.gguf", spots_tensors(tmp_path) | {"l1_biases": np.ones(2, "f4")})
    with caplog.at_level(logging.WARNING):
        load_network(tmp_path / "spots.cfg", path)
    assert "no layer for 1 of its tensors, such as l1_biases" in caplog.text


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"architecture": "llama"}, "does not describe its network; give its cfg before it"),
        ({"format_version": 3}, "format version 3, and this program reads up to 2"),
        ({"dialect": "klingon"}, "darknet.dialect is not valid"),
        ({"cfg": 7}, "darknet.cfg is not valid"),
    ],
)
def test_unusable_metadata_is_refused(tmp_path, metadata, message):
    with pytest.raises(DarknetError, match=message):
        load_network(write_foreign(tmp_path / "odd.gguf", spots_tensors(tmp_path), **metadata))


def test_a_damaged_file_loads_or_is_refused(spots_gguf):
    whole = spots_gguf.read_bytes()

    @settings(max_examples=400)
    @given(st.integers(0, len(whole) - 1), st.sampled_from([b"\xff", b"\x7f" * 8, b"\0", b"\x09", b"\x01"]))
    def damage(at, junk):
        spots_gguf.write_bytes(whole[:at] + junk + whole[at + len(junk) :])
        try:
            load_network(spots_gguf, backend="reference")
        except DarknetError as error:
            assert str(spots_gguf) in str(error)

    damage()
    for length in range(0, len(whole) - 32, 23):
        spots_gguf.write_bytes(whole[:length])
        with pytest.raises(DarknetError, match=r"is damaged|not a GGUF file"):
            load_network(spots_gguf)


def test_an_endless_list_is_refused(tmp_path):
    header = b"GGUF" + struct.pack("<IQQQ1sIIQ", 3, 0, 1, 1, b"k", 9, 0, 2**62)
    (tmp_path / "long.gguf").write_bytes(header + bytes(1 << 20))
    with pytest.raises(DarknetError, match="more than the limit"):
        load_network(tmp_path / "long.gguf")


def test_weights_past_float16_leave_the_old_file_in_place(tmp_path, spots_gguf):
    before = spots_gguf.read_bytes()
    weights = tmp_path / "spots.weights"
    weights.write_bytes(weights.read_bytes()[:-4] + struct.pack("<f", 1e5))
    run = darknet("convert", tmp_path / "spots.cfg", weights, spots_gguf, "-overwrite")
    assert run.status == 1 and "too large for float16; add -dtype f32" in run.err
    assert spots_gguf.read_bytes() == before and list(spots_gguf.parent.iterdir()) == [spots_gguf]


@pytest.mark.parametrize("existing", ["back.weights", "back.cfg", "back.names"])
def test_no_file_is_replaced_without_overwrite(spots_gguf, existing):
    folder = spots_gguf.parent
    (folder / existing).write_text("mine")
    run = darknet("convert", spots_gguf, folder / "back.weights")
    assert run.status == 1 and f"{existing} exists" in run.err and "-overwrite" in run.err
    assert {path.name for path in folder.iterdir()} == {existing, "model.gguf"}
    assert (folder / existing).read_text() == "mine"
    convert(spots_gguf, folder / "back.weights", "-overwrite")
    assert (folder / existing).read_bytes() != b"mine"


def test_an_input_is_never_replaced(tmp_path, spots_gguf):
    for args in ([spots_gguf, spots_gguf], [*spots.write_model(tmp_path), tmp_path / "spots.weights"]):
        run = darknet("convert", *args, "-overwrite")
        assert run.status == 1 and "is also an input" in run.err


def test_a_missing_package_gives_the_install_command(tmp_path, spots_gguf, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    for args in ([spots_gguf, tmp_path / "a.weights"], [*spots.write_model(tmp_path), tmp_path / "a.gguf"]):
        run = darknet("convert", *args)
        assert run.status == 1 and "pip install gguf" in run.err


def test_weights_info_lists_tensors_types_and_offsets(spots_gguf):
    listed = json.dumps(json.loads(darknet("weights-info", spots_gguf, "-json").out))
    for tensor in gguf.GGUFReader(spots_gguf).tensors:
        assert all(word in listed for word in (tensor.name, tensor.tensor_type.name, str(tensor.data_offset)))
