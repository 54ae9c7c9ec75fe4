"""The files in cfg/ are what their script writes, and describe the networks that the stock files do."""

import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

from darknet_py import load_network
from darknet_py.formats.published import PUBLISHED
from darknet_py.importers.loading import describe_model


def test_the_cfgs_are_what_the_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make_cfgs.py", tmp_path], check=True)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written.keys() == {"coco.data", *(f"{name}.cfg" for name in PUBLISHED)}
    assert written == {name: (ROOT / "cfg" / name).read_text() for name in written}


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_takes_a_file_of_the_published_size(name):
    model, _ = describe_model(ROOT / f"cfg/{name}.cfg")
    assert 20 + model.stored_bytes == PUBLISHED[name].size


def facts(cfg):
    """All that the model and its layers have worked out, without the text that it came from."""
    model, _ = describe_model(cfg)
    layers = [
        {"type": layer.type}
        | {key: value for key, value in vars(layer).items() if key not in ("section", "read_stored")}
        for layer in model.layers
    ]
    return [model.input_shape, model.dialect, model.letter_box, *layers]


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_builds_the_same_network_as_the_stock_file(shared, name):
    cfgs = ROOT / f"cfg/{name}.cfg", shared / f"models/{name}.cfg"
    np.testing.assert_equal(*map(facts, cfgs))

    x = np.random.default_rng(0).random((1, 3, 32, 64), np.float32)
    ours, stock = (load_network(cfg, seed=0, size=(64, 32), backend="reference").forward(x) for cfg in cfgs)
    assert all(np.isfinite(head).all() for head in ours)
    np.testing.assert_equal(ours, stock)
