"""Each backend against values recorded from the C programs, and against the plain path."""

import gzip
import json
import runpy

import numpy as np
import pytest
from support.networks import assert_close, run, uniform
from support.random_networks import write_random_network

from darknet_py import load_network

STOCK_CFGS = [
    *("pjreddie/tiny", "pjreddie/gru", "pjreddie/writing", "pjreddie/resnet18", "pjreddie/yolov2-tiny"),
    *("alexeyab/efficientnet_b0", "alexeyab/yolov3-tiny-prn", "alexeyab/yolov4-tiny", "alexeyab/yolov7-tiny"),
]


@pytest.fixture(scope="module")
def conformance(shared):
    """The recorded cases by name, and the function that checks one."""
    tool = runpy.run_path(str(shared / "tools/conformance.py"))
    cases = [case for path in tool["SETS"] for case in json.loads(gzip.decompress(path.read_bytes()))]
    return {case["name"]: case for case in cases}, tool["check"]


def test_every_small_case(conformance, tmp_path, backend):
    cases, check = conformance
    small = [name for name in cases if name.startswith("layers/")]
    faults = {name: check(cases[name], tmp_path, {"backend": backend}) for name in small}
    assert len(faults) > 100
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("name", STOCK_CFGS)
def test_stock_cfgs(conformance, tmp_path, backend, name):
    cases, check = conformance
    assert check(cases[f"zoo/{name}"], tmp_path, {"backend": backend}) is None


@pytest.mark.parametrize("backend", ["native", "torch"], indirect=True)
@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
def test_random_networks_agree_with_the_plain_path(tmp_path, backend, dialect):
    for seed in range(60):
        cfg, weights, shape = write_random_network(tmp_path, seed, dialect)
        x = uniform(seed)(1, *shape)
        for outputs in (None, range(8)):  # the first lets a backend fuse layers and reuse their memory
            plain, other = (
                load_network(cfg, weights, dialect=dialect, backend=name, outputs=outputs).forward(x)
                for name in ("reference", backend)
            )
            for expected, actual in zip(plain, other, strict=True):
                reach = 2e-4 * np.nanmax(np.abs(expected), initial=1)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=reach, err_msg=cfg.read_text())


@pytest.mark.parametrize("name", ["cifar-minin", "himax-person", "mnist-lenet", "ttt4", "yoloface-50k"])
def test_community_models_run_alike_on_every_backend(shared, backend, name):
    files = [shared / f"models/community/{name}.{suffix}" for suffix in ("cfg", "weights")]
    plain = load_network(*files, backend="reference")
    x = uniform(0)(*plain.input_shape, low=0)
    expected = run(plain, x)
    assert np.isfinite(expected).all()
    assert expected.std() > 0.01
    assert_close(run(load_network(*files, backend=backend), x), expected, 1e-3)
