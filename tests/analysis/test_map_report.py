"""`detector map -report`: the mistakes that it counts, and the page that shows them."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.spots import BLUE, GREEN, RED

from darknet_py import Detections, evaluate
from darknet_py.analysis.mistakes import NOTHING, Mistakes
from darknet_py.formats.labels import NO_TRUTHS, Truths

NAMES = ['<script>alert("red")</script>', "grün & 緑", '" onload="blue']
COMMAND = "detector", "map", "set.data", "spots.cfg", "spots.weights", "-report", "a/report"


def boxes(places):
    return np.float32([[place / 10, 0.5, 0.05, 0.05] for place in places]).reshape(-1, 4)


def truths(*rows):
    return Truths(np.array([class_id for class_id, _ in rows]), boxes(place for _, place in rows))


def found(*rows):
    class_id, places, confidence = map(np.array, zip(*rows, strict=True))
    return Detections(
        xywhn=boxes(places), confidence=confidence, class_id=class_id, class_names="abc", size=(9, 9)
    )


def test_each_object_and_each_box_is_counted_once():
    mistakes = Mistakes(thresh=0.25, iou_thresh=0.5)
    right, repeated, confused, also_confused = (0, 1, 0.6), (0, 1, 0.5), (1, 2, 0.9), (2, 2, 0.8)
    too_weak, on_nothing, on_difficult = (1, 3, 0.2), (2, 4, 0.9), (2, 5, 0.9)
    detections = found(repeated, right, also_confused, confused, too_weak, on_nothing, on_difficult)
    mistakes.add(detections, truths((0, 1), (0, 2), (1, 3)), truths((2, 5)))
    assert mistakes.confusion == {(0, 0): 1, (NOTHING, 0): 1, (0, 1): 1, (NOTHING, 2): 2, (1, NOTHING): 1}
    (case,) = mistakes.worst
    assert (case.found.confidence[case.is_true].tolist(), case.mistakes) == ([0.6], 6)


def test_the_worst_pictures_come_first():
    mistakes = Mistakes(thresh=0.25, iou_thresh=0.5)
    for count in np.random.default_rng(0).permutation(30) + 1:
        mistakes.add(found(*[(0, 1, 0.9)] * count), NO_TRUTHS, NO_TRUTHS)
    assert [case.mistakes for case in mistakes.worst] == list(range(30, 6, -1))


@pytest.fixture
def labelled():
    """In the second picture, a green object is taken for blue, and a red one is missed."""
    spots.write_model(".")
    spots.write_picture("good.png", (0, 0, RED), (2, 1, GREEN))
    spots.write_picture("b&amp;d.png", (3, 3, RED), (1, 1, BLUE))
    Path("good.txt").write_text("0 .125 .125 .25 .25\n1 .625 .375 .25 .25\n")
    Path("b&amp;d.txt").write_text("0 .875 .875 .25 .25\n1 .375 .375 .25 .25\n0 .125 .625 .25 .25\n")
    Path("valid.list").write_text("good.png\nb&amp;d.png\n")
    Path("spots.names").write_text("\n".join(NAMES), "utf-8")
    Path("set.data").write_text("names=spots.names\nvalid=valid.list\n")


def page(*flags):
    assert darknet(*COMMAND, *flags).status == 0
    text = Path("a/report/index.html").read_text("utf-8")
    return ElementTree.fromstring(re.sub("<!doctype html>|<meta[^>]*>", "", text))


def test_the_page(labelled):
    root = page()
    mean = f"{evaluate(*COMMAND[2:5])['map']:.2%}"
    assert [each.text for each in root.iter("dd")] == [mean, mean, "0.50", "0.667"]
    classes, matrix = (
        [[cell.text for cell in row] for row in table.iter("tr")] for table in root.iter("table")
    )
    assert classes[1][:7] == [NAMES[0], "3", "66.7%", "66.7%", "2", "0", "1"]
    assert [row[0] for row in classes[1:]] == NAMES
    assert matrix[1:3] == [[NAMES[0], "2", None, None, "1"], [NAMES[1], None, "1", "1", None]]

    (figure,) = root.iter("figure")
    assert "".join(figure.find("figcaption").itertext()) == "b&amp;d.png: 2 missed, 1 false"
    drawn = [
        (g.get("class"), g[0][0].text, float(g[0].get("x")), float(g[0].get("y"))) for g in figure.iter("g")
    ]
    assert drawn == [
        ("true", f"{NAMES[0]} 99%", 480, 480),
        ("false", f"{NAMES[2]} 99%", 160, 160),
        ("missed", NAMES[1], 160, 160),
        ("missed", NAMES[0], 0, 320),
    ]
    jpeg = base64.b64decode(figure.find("svg/image").get("href").partition(",")[2])
    np.testing.assert_allclose(cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1)[240, 240], BLUE, atol=9)
    assert not [each for each in root.iter() if each.tag == "script" or "onload" in each.attrib]


def test_a_page_with_no_mistakes_or_no_objects(labelled):
    for name in ("good.txt", "b&amp;d.txt"):
        Path(name).write_text("")
    assert "No picture has a mistake." in [each.text for each in page("-thresh", 1).iter("p")]


def test_a_folder_that_cannot_be_made_is_refused_first(labelled):
    Path("a").write_text("")
    run = darknet(*COMMAND)
    assert (run.status, run.out) == (1, "")
