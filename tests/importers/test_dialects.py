"""How `auto` chooses between the two programs."""

import logging

import pytest
from support.networks import cfg_text, weights_bytes, write

from darknet_py import DarknetError, load_network


def chosen(folder, layer, version=(0, 2, 0), **options):
    cfg = cfg_text((2, 2, 2), "activation", *layer.split(" + "))
    return load_network(
        *write(folder, cfg, weights_bytes([1] * 99, version=version)), force=True, **options
    ).dialect


@pytest.mark.parametrize(
    ("layer", "dialect"),
    [
        ("conv activation=mish", "alexeyab"),
        ("conv activation=SiLU", "alexeyab"),
        ("conv dilation=1", "alexeyab"),
        ("route layers=0 groups=2", "alexeyab"),
        ("local_avg", "alexeyab"),
        ("crnn hidden=1 output=1 pad=1", "alexeyab"),
        ("shortcut from=0 alpha=2", "pjreddie"),
        ("l2norm", "pjreddie"),
        ("crnn hidden_filters=1", "pjreddie"),
    ],
)
def test_a_word_that_one_program_knows_outranks_the_header(tmp_path, layer, dialect):
    assert {chosen(tmp_path, layer, version) for version in [(0, 1, 0), (0, 2, 5)]} == {dialect}


@pytest.mark.parametrize("layer", ["conv groups=1", "rnn hidden=1 output=1", "l2norm + conv activation=mish"])
def test_otherwise_the_header_decides(tmp_path, layer):
    versions = [(0, 1, 0), (0, 2, 0), (0, 2, 4), (1001, 0, 0), (0, 2, 5), (0, 3, 0)]
    assert [chosen(tmp_path, layer, version) for version in versions] == ["pjreddie"] * 4 + ["alexeyab"] * 2


def test_the_argument_outranks_the_environment_which_outranks_the_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKNET_DIALECT", "PJReddie")
    assert chosen(tmp_path, "conv activation=mish") == "pjreddie"
    assert chosen(tmp_path, "l2norm", dialect="alexeyab") == "alexeyab"
    monkeypatch.setenv("DARKNET_DIALECT", "")
    assert chosen(tmp_path, "conv activation=mish") == "alexeyab"


def test_an_unknown_dialect_is_refused(tmp_path, monkeypatch):
    with pytest.raises(DarknetError, match=r"^unknown dialect 'alexey'; did you mean 'alexeyab'"):
        chosen(tmp_path, "conv", dialect="alexey")
    monkeypatch.setenv("DARKNET_DIALECT", "hank")
    with pytest.raises(DarknetError, match=r"^DARKNET_DIALECT: unknown dialect 'hank'"):
        chosen(tmp_path, "conv")


def test_the_reason_is_logged(tmp_path, caplog):
    caplog.set_level(logging.INFO, "darknet_py")
    chosen(tmp_path, "conv activation=mish")
    chosen(tmp_path, "conv", (0, 2, 5))
    assert [message for message in caplog.messages if message.startswith("dialect")] == [
        "dialect: alexeyab (only that program knows activation=mish)",
        "dialect: alexeyab (the weights are version 0.2.5)",
    ]


@pytest.mark.parametrize(
    ("name", "dialect"),
    [("yolov3-tiny", "pjreddie"), ("yolov4-tiny", "alexeyab"), ("yolo-fastest-1.1", "alexeyab")],
)
def test_published_models_run_as_the_program_that_trained_them(shared, name, dialect):
    assert load_network(shared / f"models/{name}.cfg", shared / f"models/{name}.weights").dialect == dialect
