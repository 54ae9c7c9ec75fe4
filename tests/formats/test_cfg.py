"""cfg files as people save them, faulty ones, and those past a limit."""

import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.networks import cfg_text, run, uniform, weights_bytes, write

from darknet_py import DarknetError, load_network
from darknet_py.formats.cfg import edit_cfg, parse_cfg
from darknet_py.importers.loading import describe_model
from darknet_py.network import find_candidates

CLEAN = """\
[net]
width=8
height=8
channels=3
[convolutional]
filters=4
size=3
pad=1
activation=leaky
[route]
layers=-1,0
[convolutional]
filters=12
activation=linear
[yolo]
classes=1
num=3
mask=1,2
anchors=1,2,3,4,5,6
scale_x_y=1.5
"""
WEIGHTS = weights_bytes(uniform(0)(4 + 108 + 12 + 96))


def clean_with(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


def boxes(folder, cfg):
    network = load_network(*write(folder, cfg, WEIGHTS))
    (found,) = find_candidates(network, uniform(1)(1, 3, 8, 8), 0.1)
    assert len(found.boxes) > 10
    return np.hstack([found.boxes, found.scores]).tolist()


def refusal(folder, cfg, **options):
    """The message, with the file's folder left out."""
    with pytest.raises(DarknetError) as caught:
        load_network(write(folder, cfg, b"")[0], seed=0, **options)
    return str(caught.value).replace(f"{folder}{os.sep}", "")


ORDINARY = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "comments after values": CLEAN.replace("\n", " # 5, [7]=x\n"),
    "comments touching values": CLEAN.replace("\n", "#9\n"),
    "other comments": "; size=9\n// two\n" + CLEAN.replace("\n", " ; 5\n#filters=1\n"),
    "a comment in another encoding": "# 网络\n".encode("gbk") + CLEAN.encode(),
    "spaces and tabs": re.sub(r"[=,\[\]]", lambda sign: f" \t{sign[0]}\t ", CLEAN),
    "no-break spaces": CLEAN.replace("=", "\xa0=\xa0"),
    "upper-case sections": re.sub(r"\[.*\]", lambda name: name[0].upper(), CLEAN),
    "upper case throughout": CLEAN.upper(),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n\t\n"),
    "no last newline": CLEAN.rstrip(),
    "an end-of-file mark": CLEAN + "\x1a",
    "trailing commas": re.sub(r"(=.*)", r"\1,", CLEAN),
    "other spellings of numbers": clean_with("size=3", "size=+03.0").replace("1.5", ".15e1"),
    "training values": clean_with(
        "[net]", "[net]\nbatch=64\nsubdivisions=16\npolicy=steps\nsteps=1,2\nmosaic=1"
    )
    + "jitter=.3\nrandom=1\niou_loss=ciou\nstopbackward=1\n",
    "an uncommented label": clean_with("[net]", "[net]\n Training\nbatch=64"),
    "more anchors than num": clean_with("5,6", "5,6,7,8,9,10"),
    "a key repeated with the same value": clean_with("size=3", "size=3\nsize = 3"),
    "aliases": clean_with("[net]", "[network]").replace("convolutional", "conv"),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_an_ordinary_file_gives_the_same_boxes_and_no_warning(tmp_path, caplog, form):
    expected = boxes(tmp_path, CLEAN)
    caplog.clear()
    assert boxes(tmp_path, ORDINARY[form]) == expected
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("size=3", "size=3\nsize=5", ":8: 'size' is repeated; the first, on line 7, wins"),
        (
            "pad=1",
            "pad=1\nstrde=2",
            ":9: [convolutional] has no key 'strde', so it is ignored; did you mean 'stride'?",
        ),
        ("width=8", "width=8\nzzz=1", ":3: [net] has no key 'zzz', so it is ignored"),
        ("pad=1", "pad=1\nstride=", ":9: 'stride' has no value, so its default applies"),
        ("size=3", "size=3x3", ":7: '3x3' in size is read as 3, as C Darknet reads it"),
        ("size=3", "size=3.7", ":7: '3.7' in size is read as 3, as C Darknet reads it"),
        ("pad=1", "pad=2", ":8: pad means size/2, here 1; for 2, write only padding=2"),
        ("pad=1", "pad=1\npadding=3", ":8: pad means size/2, here 1; for 3, write only padding=3"),
        (
            "pad=1",
            "pad=1\nstrideW=2",
            ":9: [convolutional] has no key 'stridew', so it is ignored; did you mean 'stride_x'?",
        ),
        ("num=3", "num=4", ":19: 8 numbers are needed, not 6; the rest are 0.5"),
    ],
)
def test_a_doubtful_line_is_read_as_in_c_with_a_warning(tmp_path, caplog, old, new, warning):
    expected = boxes(tmp_path, CLEAN)
    caplog.clear()
    assert boxes(tmp_path, clean_with(old, new)) == expected
    assert caplog.messages == [f"{tmp_path / 'net.cfg'}{warning}"]


@pytest.mark.parametrize(
    ("cfg", "warning"),
    [
        (CLEAN + "new_coords=1", ":21: new_coords=1 needs activation=logistic before it, not linear"),
        (
            clean_with("linear", "logistic"),
            ":15: without new_coords=1, the layer before needs activation=linear",
        ),
        (clean_with("linear", "logistic") + "new_coords=1", None),
        (CLEAN + "nms_threshold=.3", None),
        (CLEAN + "[conv]\nfilters=7\nactivation=linear\n[yolo]\nclasses=2", ":25: classes=2 here, but 1 in"),
    ],
)
def test_a_head_that_cannot_mean_what_it_says_warns(caplog, cfg, warning):
    Path("net.cfg").write_text(cfg)
    describe_model("net.cfg")
    assert [f"net.cfg{warning}" in message for message in caplog.messages] == ([True] if warning else [])


@pytest.mark.parametrize(("old", "new"), [("filters=12", "filtres=12"), ("classes=1", "clases=1")])
def test_a_misspelt_key_is_named_when_it_causes_a_fault(tmp_path, caplog, old, new):
    assert "set filters=" in refusal(tmp_path, clean_with(old, new))
    (warning,) = caplog.messages
    assert warning.endswith(f"did you mean '{old.partition('=')[0]}'?")


def test_warnings_are_few_however_many_keys_are_unknown(tmp_path, caplog):
    describe_model(write(tmp_path, CLEAN + "".join(f"key{n}=1\n" for n in range(5000)), b"")[0])
    assert len(caplog.messages) == 20


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("[route]", "[rout]", 10, "unknown section [rout]; did you mean 'route'?"),
        ("[route]", "[route", 10, "expected [section] or key = value, not '[route'"),
        ("leaky", "leeky", 9, "unknown activation 'leeky'; did you mean 'leaky'?"),
        ("leaky", "0", 9, "unknown activation '0'; choose from elu, gelu,"),
        ("size=3", "size: 3", 7, "expected [section] or key = value"),
        ("size=3", "size=three", 7, "size must be a number, not 'three'"),
        ("size=3", "size=0", 7, "size=0 in [convolutional] must be at least 1"),
        ("size=3", "size=3\ngroups=2", 8, "groups=2 must divide the 3 channels and 4 filters"),
        ("1.5", "1e99", 20, "scale_x_y is too large"),
        ("2,3,4", "2 3,4", 19, "'2 3' in anchors is not one number; add the missing comma, or write 23"),
        ("classes=1", "classes=2", 13, "classes=2 needs 2 anchors x 7 values; set filters=14"),
        ("mask=1,2", "mask=1,3", 18, "mask must choose from anchors 0 to 2"),
        ("-1,0", "-1,7", 11, "layers=7 in layer 1 [route] is no earlier layer; choose from 0 to 0"),
        ("-1,0", "-2", 11, "layers=-2 in layer 1 [route] is no earlier layer"),
        ("-1,0", "1", 11, "layers=1 in layer 1 [route] is no earlier layer"),
        ("layers=-1,0", "", 10, "[route] needs a line such as layers=-2"),
        ("filters=12", "filters=12\nshare_index=0", 14, "must be a convolution with the same shape"),
        ("channels=3", "", 1, "[net] needs width, height and channels"),
        ("[net]", "[maxpool]", 1, "a cfg must start with a [net] section"),
        (CLEAN, "", 1, "a cfg must start with a [net] section"),
        (CLEAN, "classes = 80\n", 1, "expected [net], the first section of a cfg"),
        (CLEAN, "[net]\ninputs=3\n", 1, "the cfg has no layers after [net]"),
        (
            CLEAN,
            "\n\n<!DOCTYPE html>\n<html lang=en>",
            1,
            "a web page or a link, not a cfg; download the raw",
        ),
        (CLEAN, "version https://git-lfs.github.com/spec/v1\n", 1, "a web page or a link"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_reported_with_its_line_and_remedy(tmp_path, old, new, line, words):
    message = refusal(tmp_path, clean_with(old, new))
    assert message.startswith(f"net.cfg:{line}: ")
    assert words in message


def test_files_that_are_not_cfgs(tmp_path):
    assert "save it as UTF-8" in refusal(tmp_path, CLEAN.encode("utf-16"))
    cfg, weights = write(tmp_path, CLEAN, WEIGHTS)
    for first, words in (weights, "give the cfg first"), (tmp_path, "s a directory"), ("no.cfg", "No such"):
        with pytest.raises(DarknetError, match=words):
            load_network(first, cfg)


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ("a -1\n\nb 1\n", "net.tree:3: expected a name, then an earlier class's index or -1"),
        ("a\n", "net.tree:1: expected a name"),
        ("a -1\n", "net.cfg:4: net.tree has 1 classes, but the layer has 2"),
    ],
)
def test_faulty_trees(tmp_path, tree, words):
    (tmp_path / "net.tree").write_text(tree)
    assert words in refusal(tmp_path, cfg_text((2,), "softmax tree=net.tree"))


@pytest.mark.parametrize(
    ("name", "size", "nearest"),
    [
        ("yolov3", (400, 400), "384x384 or 416x416"),
        ("yolov3-tiny", (640, 360), "640x352 or 640x384"),
        ("yolov4", (500, 500), "480x480 or 512x512"),
        ("yolov4-tiny", (10, 10), "32x32"),
    ],
)
def test_a_size_that_cannot_be_taken_gets_the_nearest_that_can(name, size, nearest):
    with pytest.raises(
        DarknetError, match=rf"{name}\.cfg:\d+: .*cannot take {size[0]}x{size[1]}, so use {nearest}$"
    ):
        describe_model(f"cfg/{name}.cfg", size=size)
    for advised in nearest.split(" or "):
        width, height = map(int, advised.split("x"))
        assert describe_model(f"cfg/{name}.cfg", size=(width, height))[0].input_shape == (3, height, width)


LARGE = (64, 2048, 2048)  # 1 GiB


@pytest.mark.parametrize(
    ("words", "shape", "layers"),
    [
        ("limit of 4 MiB", (1,), ["empty " + "#" * 2**22]),
        ("limit of 10000 layers", (1,), ["empty"] * 10_001),
        ("limit of 8192 numbers", (1,), ["empty", "route layers=" + "0," * 8193]),
        ("the input (99999x99999x3) would take 111.8 GiB", (3, 99_999, 99_999), ["empty"]),
        ("the output of layer 0", LARGE, ["upsample stride=3"]),
        ("the weights of layer 0", LARGE, ["connected output=5"]),
        ("the working space of layer 0", LARGE, ["conv size=301 pad=1"]),
        ("the working space of layer 0", LARGE, ["conv filters=999 stride=64 antialiasing=1"]),
        ("the working space of layer 0", LARGE, ["deconv size=99 pad=1"]),
        ("the working space of layer 0", LARGE, ["maxpool stride_x=65536 padding=60000"]),
        ("the working space of layer 0", LARGE, ["crnn hidden=999 size=1"]),
        ("the working space of layer 0", LARGE, ["lrn size=999"]),
        ("the layers' parameters", (30_000,), ["connected output=30000"] * 3),
        (
            "the layers' parameters",
            (30_000, 1, 1),
            ["conv filters=30000", *["conv filters=30000 share_index=0"] * 2],
        ),
        ("the layers' outputs", LARGE, ["empty"] * 9 + ["shortcut from=0,1,2,3,4,5,6,7"]),
        ("must be at most 1023", LARGE, ["conv size=1024"]),
        ("must be at most 2147483647", LARGE, ["conv filters=2147483648"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit_nothing_is_allocated(tmp_path, words, shape, layers):
    cfg = cfg_text(shape, *layers)
    tracemalloc.start()
    try:
        message = refusal(tmp_path, cfg)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    assert words in message
    assert message.startswith("net.cfg")


def test_the_deepest_network_allowed_runs(tmp_path):
    cfg, _ = write(tmp_path, cfg_text((1, 1, 1), *["activation activation=relu"] * 10_000), b"")
    assert run(load_network(cfg, seed=0), [[[2]]]).item() == 2


def test_debians_stock_cfgs_are_all_pjreddies_and_have_no_unknown_keys(caplog):
    cfgs = sorted(Path("/usr/share/darknet/cfg").glob("*.cfg")) or pytest.skip(
        "needs Debian's darknet package"
    )
    assert {describe_model(cfg)[0].dialect.name for cfg in cfgs} == {"pjreddie"}
    assert [message for message in caplog.messages if "is repeated" not in message] == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "# a\n[net]\nwidth=16\nheight=4\n\n[conv]\nsize=3 # b\n"),
        ({"keep_line_ends": True}, "# a\r\n[net]\r\nwidth=16\nheight=4\r\n\r\n[conv]\rsize=3 # b\n"),
        ({"new_keys_first": True}, "# a\n[net]\nheight=4\nwidth=16\n\n[conv]\nsize=3 # b\n"),
    ],
)
def test_an_edit_replaces_or_adds_keys_and_leaves_the_other_lines(options, expected):
    text = "# a\r\n[net]\r\nwidth = 8\r\n\r\n[conv]\rsize=3 # b\n"
    net, _ = parse_cfg(text, "net.cfg")
    assert edit_cfg(text, [(net, {"height": 4, "width": 16})], **options) == expected
