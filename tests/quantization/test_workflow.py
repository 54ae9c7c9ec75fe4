"""`quantize`, called from Python."""

import inspect
import json
import os
from pathlib import Path

import numpy as np
import pytest
from support.command_line import darknet
from support.int8_models import write_pictures
from support.small_yolo import write_model

from darknet_py import DarknetError, load_network
from darknet_py.cli.quantize import command
from darknet_py.importers.loading import open_model
from darknet_py.quantization.workflow import quantize

pytest.importorskip("gguf")


@pytest.fixture
def model(tmp_path):
    write_pictures(tmp_path / "photos")
    return write_model(tmp_path)[:2]


def photos():
    return sorted(Path("photos").iterdir())


def test_the_function_writes_the_commands_file_and_returns_its_report(model, capsys):
    run = darknet(
        "quantize", *model, "photos", "-out", "a.gguf", "-json", "-float_layers", "0-1", "-size", 32
    )
    printed, written = json.loads(run.out), Path("a.gguf").read_bytes()
    Path("a.gguf").unlink()
    report = quantize(*model, pictures="photos", out=Path("a.gguf"), float_layers=[0, 1], size=(32, 32))
    assert Path("a.gguf").read_bytes() == written
    assert report.pop("milliseconds").keys() == printed.pop("milliseconds").keys()
    assert (report.pop("file"), printed.pop("file")) == (str(Path.cwd() / "a.gguf"), "a.gguf")
    assert report == printed
    assert capsys.readouterr().out == ""


def test_a_layer_has_one_range_before_its_activation_and_another_after(tmp_path):
    layers = ["convolutional filters=8 size=1 activation=relu"] * 2 + ["avgpool"]
    model = write_model(tmp_path, layers)[:2]
    quantize(*model, pictures=write_pictures(tmp_path / "photos"), out="a.gguf", float_layers=[])
    saved = open_model("a.gguf")
    # A zero point of 0 means that the range has no negative values.
    assert saved.ranges[0].zero_point == 0
    assert saved.preactivation_ranges[0].zero_point > 0


def test_each_flag_is_a_keyword():
    flags = {parameter.name for parameter in command.params} - {"files", "as_json"}
    assert flags <= set(inspect.signature(quantize).parameters)


def test_the_pictures_may_be_given_in_any_form(model):
    Path("list.txt").write_text("".join(f"{path}\n" for path in photos()))
    Path("both.data").write_text("train=list.txt\nvalid=absent.txt")
    Path("valid.data").write_text("valid=photos")
    quantize(*model, pictures="photos", out="folder.gguf")
    for pictures in (Path("photos"), "photos/*.png", "list.txt", "both.data", ["valid.data"], iter(photos())):
        quantize(*model, pictures=pictures, out="other.gguf")
        assert Path("other.gguf").read_bytes() == Path("folder.gguf").read_bytes()
        Path("other.gguf").unlink()


def test_float_layers_takes_indices_and_ranges(model):
    def dtypes(float_layers):
        report = quantize(*model, pictures="photos", out="a.gguf", float_layers=float_layers)
        return {layer["index"]: layer["dtype"] for layer in report["layers"]}

    assert dtypes([]) == {0: "int8", 2: "int8", 6: "int8"}
    assert dtypes([np.int64(0), range(5, 7)]) == {0: "float32", 2: "int8", 6: "float32"}


def test_progress_counts_each_stage_from_zero_to_its_total(model):
    calls = []
    quantize(*model, pictures="photos", out="a.gguf", float_layers=[], on_progress=lambda *x: calls.append(x))
    totals = {
        "reading": 8,
        "calibrating": 6,
        "trying each layer": 3,
        "trying each for ONNX": 2,
        "comparing": 2,
    }
    assert calls == [(stage, done, total) for stage, total in totals.items() for done in range(total + 1)]


def test_an_unreadable_picture_raises_unless_there_is_on_error(model):
    Path("photos/1.png").write_text("not a picture")
    with pytest.raises(DarknetError, match=r"1\.png"):
        quantize(*model, pictures="photos", out="a.gguf")
    assert not Path("a.gguf").exists()
    errors = []
    assert (
        quantize(*model, pictures="photos", out="a.gguf", on_error=errors.append)["calibration_pictures"] == 5
    )
    assert len(errors) == 1
    assert load_network("a.gguf").layers[-2].type == "convolutional"


@pytest.mark.parametrize("argument", ["weights", "names", "pictures"])
def test_an_input_is_never_replaced(model, argument):
    Path("two.names").write_text("a\nb\n")
    arguments = {"cfg": model[0], "weights": model[1], "names": "two.names", "pictures": photos()[0]}
    Path("link.gguf").symlink_to(arguments[argument])
    before = Path("link.gguf").read_bytes()
    with pytest.raises(DarknetError, match="is also an input"):
        quantize(**arguments, out="link.gguf", overwrite=True)
    assert Path("link.gguf").read_bytes() == before


@pytest.mark.parametrize("name", [*inspect.signature(quantize).parameters, "unknown"])
@pytest.mark.parametrize("junk", [-1, 2.5, "junk", b"x", [None], [[1, 2]], object(), np.zeros((1, 2))])
def test_junk_is_refused_and_nothing_is_written(model, name, junk):
    arguments = {"cfg": model[0], "weights": model[1], "pictures": "photos", "out": "a.gguf", name: junk}
    with pytest.raises(DarknetError):
        quantize(**arguments)
    assert not Path("a.gguf").exists()


@pytest.mark.parametrize("pictures", ["photos", "photos/*", "list.txt", "set.data"])
def test_paths_keep_their_meaning_when_the_directory_changes(model, pictures):
    Path("list.txt").write_text("".join(f"{path}\n" for path in photos()))
    Path("set.data").write_text("train = list.txt\n")
    cfg, weights = map(os.path.relpath, model)
    quantize(cfg, weights, pictures=pictures, out="expected.gguf", float_layers=[])
    here, there = Path.cwd(), Path("there").absolute()
    there.mkdir()
    report = quantize(
        cfg, weights, pictures=pictures, out="a.gguf", float_layers=[], on_progress=lambda *_: os.chdir(there)
    )
    assert report["file"] == str(here / "a.gguf")
    assert (here / "a.gguf").read_bytes() == (here / "expected.gguf").read_bytes()
    assert not list(there.iterdir())


def test_a_leading_tilde_is_the_home_folder(model, monkeypatch):
    home = Path.cwd()
    cfg, weights = (f"~/{os.path.relpath(path)}" for path in model)
    names = [f"class {number}" for number in range(open_model(*model).task.classes)]
    Path("my.names").write_text("\n".join(names))
    Path("there").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.chdir("there")
    quantize(cfg, weights, pictures=["~/photos"], out="~/a.gguf", names="~/my.names", float_layers=[])
    assert list(open_model(home / "a.gguf").task.names) == names
    assert not list(Path().iterdir())
