from pathlib import Path

import pytest
from support import ROOT
from support.checkpoints import SHAPES

from darknet_py import DarknetError
from darknet_py.importers.loading import describe_model
from darknet_py.importers.purpose import purpose_of

PICTURES = "[net]\nwidth=8\nheight=8\nchannels=3\n[convolutional]\nfilters=5\n"
YOLO = (ROOT / "cfg/yolov3-tiny.cfg").read_text()


@pytest.mark.parametrize(
    ("text", "dialect", "expected"),
    [
        (YOLO, "pjreddie", ("detect", 80, "letterbox", True)),
        (YOLO, "alexeyab", ("detect", 80, "stretch", True)),
        (PICTURES + "[avgpool]\n[softmax]", "alexeyab", ("classify", 5, "cover", True)),
        (PICTURES, "pjreddie", ("classify", 5 * 8 * 8, "letterbox", False)),
        ("[net]\ninputs=4\n[rnn]\noutput=4", "pjreddie", ("rnn generate", 4, "stretch", False)),
    ],
    ids=range(5),
)
def test_each_kind_of_cfg(text, dialect, expected):
    Path("net.cfg").write_text(text)
    assert purpose_of(describe_model("net.cfg", dialect=dialect)[0])[:4] == expected


def test_a_model_for_another_command_is_refused_with_that_commands_name():
    model, _ = describe_model(SHAPES)
    assert purpose_of(model, "segment").solo is model.layers[-1]
    with pytest.raises(DarknetError, match="not a detector; try `darknet segment`"):
        purpose_of(model, "detect")
