"""The deltas of a [yolo] head, against those recorded from `forward_yolo_layer` in AlexeyAB/darknet 59596d7.

The first picture's objects are so crowded that they share cells, and the second has none.
"""

import numpy as np
import pytest
from support import ROOT

from darknet_py import DarknetError
from darknet_py.dialects import ALEXEYAB
from darknet_py.formats.cfg import parse_cfg
from darknet_py.formats.labels import Truths
from darknet_py.layers.base import ForwardContext
from darknet_py.layers.model import build_model
from darknet_py.training.yolo_loss import YoloLoss

RECORDED = dict(np.load(ROOT / "tests/data/recorded/yolo-deltas.npz"))


def deltas(keys):
    (head,) = build_model(parse_cfg(str(RECORDED["cfg"]) + keys.replace(" ", "\n"), "a.cfg"), ALEXEYAB).layers
    inputs = 1 / (1 + np.exp(-RECORDED["input"])) if head.new_coords else RECORDED["input"]
    rows = [RECORDED["truths"][RECORDED["truths"][:, 0] == picture] for picture in range(len(inputs))]
    truths = [Truths(own[:, 1].astype(np.intp), own[:, 2:]) for own in rows]
    return YoloLoss(head).deltas(np.stack([head.forward(ForwardContext(), x) for x in inputs]), truths)


@pytest.mark.parametrize("case", range(len(RECORDED["keys"])), ids=list(RECORDED["keys"]))
def test_deltas_and_cost_are_the_c_programs(case):
    values, cost = deltas(str(RECORDED["keys"][case]))
    np.testing.assert_allclose(values, RECORDED["deltas"][case], rtol=1e-4, atol=1e-5)
    assert cost == pytest.approx(RECORDED["costs"][case], rel=1e-4)


def test_delta_normalizer_scales_what_goes_back_and_not_the_cost():
    values, cost = deltas("delta_normalizer=.25")
    np.testing.assert_allclose(values, RECORDED["deltas"][0] / 4, rtol=1e-4, atol=1e-5)
    assert cost == pytest.approx(RECORDED["costs"][0], rel=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("counters_per_class=1,2", "has 2 numbers, but classes=3"),
        ("iou_loss=siou", "unknown iou_loss 'siou'"),
    ],
)
def test_a_faulty_key_is_named(keys, message):
    with pytest.raises(DarknetError, match=rf"a.cfg:11: .*{message}"):
        deltas(keys)
