import pytest

from darknet_py.errors import near_miss
from darknet_py.layers.registry import section_names
from darknet_py.ops.activations import ACTIVATIONS

KNOWN = [*ACTIVATIONS, *section_names(), "yolov4-tiny", "threads"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, "leaky") for typed in ("leeky", "leky", "leakky", "laeky", "LEAKY")),
        ("hardmish", "hard_mish"),
        ("yolov4_tiny", "yolov4-tiny"),
        ("upsamp", "upsample"),
    ],
)
def test_a_slip_gets_a_hint(typed, meant):
    assert near_miss(typed, KNOWN) == meant


@pytest.mark.parametrize(
    "other",
    [
        *("h_swish", "hswish", "hard_swish", "prelu", "celu", "relu1", "softplus", "hard_logistic"),
        *("shift_channels", "control_channels", "conv3d", "maxpool1d", "yolov7-tiny", "thresh", ""),
    ],
)
def test_the_name_of_something_else_gets_none(other):
    assert near_miss(other, KNOWN) is None
