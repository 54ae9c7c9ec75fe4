"""`darknet dump`."""

import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.small_yolo import write_model

from darknet_py.vision.pictures import save_picture


@pytest.fixture
def dump(tmp_path):
    """Runs the command in a folder where `theirs` already holds a faithful dump."""
    model = write_model(tmp_path)
    assert darknet("dump", *model, "-outdir", "theirs", "-backend", "reference").status == 0
    return lambda *flags: darknet("dump", *model, *flags)


def alter(path, change):
    np.save(path, change(np.load(path)))


def test_writes_values_that_are_known_by_construction(tmp_path):
    picture = np.zeros((32, 32, 3), np.uint8)
    picture[9, 18] = spots.RED
    save_picture(tmp_path / "red.png", picture)
    run = darknet("dump", *spots.write_model(tmp_path), tmp_path / "red.png", "-outdir", tmp_path / "out")
    assert run.status == 0
    image, pooled, raw, head = map(np.load, sorted((tmp_path / "out").iterdir()))
    assert np.argwhere(image).tolist() == [[0, 9, 18]]
    assert np.argwhere(pooled).tolist() == [[0, 1, 2]]
    np.testing.assert_allclose(raw[:, 1, 2], [0, 0, 0, 0, 5, 5, -5, -5], atol=1e-5)
    assert head[4, 1, 2] * head[5, 1, 2] == pytest.approx(spots.CONFIDENCE)
    assert "layer 2 [yolo]" in run.out.splitlines()[3]
    assert " 0 to 1 " in run.out.splitlines()[0]  # the input's range


def test_writes_chosen_layers_as_raw_floats(dump, tmp_path):
    flags = "-layer", "6,1-2", "-layer", 2, "-format", "raw", "-backend", "reference"
    assert dump("-outdir", "raw", *flags).status == 0
    paths = sorted((tmp_path / "raw").iterdir())
    assert [path.name for path in paths] == ["input.bin", "layer_001.bin", "layer_002.bin", "layer_006.bin"]
    for path in paths:
        assert path.read_bytes() == np.load(f"theirs/{path.stem}.npy").tobytes()


def test_a_faithful_dump_passes(dump):
    run = dump("-against", "theirs")
    assert run.status == 0
    assert "No departure in 9 tensors" in run.out


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny", "yolo-fastest-1.1"])
def test_our_own_backends_agree_at_the_default_tolerance(shared, tmp_path, name):
    model = shared / f"models/{name}.cfg", shared / f"models/{name}.weights", "data/dog.jpg"
    assert darknet("dump", *model, "-outdir", tmp_path, "-backend", "reference").status == 0
    assert "No departure" in darknet("dump", *model, "-against", tmp_path).out


@pytest.mark.parametrize("change", [0.01, np.nan, np.inf])
def test_names_the_first_layer_and_value_that_depart(dump, change):
    bump = np.zeros((8, 5, 7), np.float32)
    bump[2, 1, 4] = change
    alter("theirs/layer_003.npy", lambda x: x + bump)
    alter("theirs/layer_006.npy", lambda x: -x)
    run = dump("-against", "theirs")
    assert run.status == 1
    assert "First departure: layer 3 [shortcut]" in run.out
    assert "1 of 280 values differ; the first is at index 81 [2, 1, 4]" in run.out
    assert run.out.count("DIFFERS") == 2


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("layer_002", lambda x: x.transpose(1, 2, 0), "channels come last"),
        ("input", lambda x: x[::-1], "BGR"),
        ("layer_002", lambda x: x[1:], "245 values, and ours has 280"),
    ],
)
def test_explains_the_usual_mistakes(dump, name, change, cause):
    alter(f"theirs/{name}.npy", change)
    run = dump("-against", "theirs")
    assert run.status == 1
    assert cause in run.out


def test_reads_other_names_types_and_shapes(dump, tmp_path):
    (tmp_path / "other").mkdir()
    np.load("theirs/layer_001.npy").tofile("other/1.raw")
    np.save("other/conv_6.npy", np.load("theirs/layer_006.npy")[None].astype(np.float16))
    (tmp_path / "other/notes_3.txt").write_text("not a dump")
    assert "First departure: layer 6" in dump("-against", "other", "-tolerance", 1e-4).out
    run = dump("-against", "other")
    assert "No departure in 2 tensors" in run.out
    assert "6 of the 8 layers" in run.err


def test_a_tensor_can_stand_for_the_picture(dump, tmp_path):
    model = tmp_path / "small.cfg", tmp_path / "small.weights"
    assert darknet("dump", *model, "theirs/input.npy", "-against", "theirs").status == 0
    assert "not [3, 10, 14]" in darknet("dump", *model, "theirs/layer_001.npy", "-outdir", "out").err
    assert "also an input" in darknet("dump", *model, "theirs/input.npy", "-outdir", "theirs").err


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no dump of these layers"),
        ({"99.bin": b"1234"}, "no dump of these layers"),
        ({"1.bin": b"123"}, "3 bytes"),
        ({"1.npy": b""}, "damaged"),
        ({"1.npy": b"\x93NUMPY\x01\x00\x04\x00{'a\n"}, "damaged"),
        ({"1.bin": b"", "layer_1.raw": b""}, "the same layer"),
    ],
)
def test_a_faulty_folder_is_an_error_and_never_a_pass(dump, tmp_path, files, cause):
    (tmp_path / "bad").mkdir()
    for name, data in files.items():
        (tmp_path / "bad" / name).write_bytes(data)
    run = dump("-against", "bad")
    assert run.status == 1
    assert cause in run.err


@pytest.mark.parametrize(
    "flags", ["", "-outdir theirs -against ./theirs", "-outdir x -layer 8", "x.jpg -outdir x"]
)
def test_a_wrong_command_line_is_refused(dump, flags):
    assert dump(*flags.split()).status == 2
