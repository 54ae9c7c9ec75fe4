"""`detector map -report`: the mistakes that it counts, and the page that shows them."""

import base64
import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from support import spots
from support.browser import chromium
from support.command_line import darknet
from support.spots import BLUE, GREEN, RED

from darknet_py import Detections, Detector, evaluate
from darknet_py.evaluation import map_tables
from darknet_py.evaluation.mistakes import NOTHING, Mistakes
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


class PageParser(HTMLParser):
    """Builds a tree from HTML. Only <meta> may lack its end tag."""

    def __init__(self):
        super().__init__()
        self.builder = ElementTree.TreeBuilder()

    def handle_starttag(self, tag, attrs):
        if tag != "meta":
            self.builder.start(tag, dict(attrs))

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def page(*flags, command=COMMAND, status=0):
    assert darknet(*command, *flags).status == status
    parser = PageParser()
    parser.feed(Path("a/report/index.html").read_text("utf-8").removeprefix("<!doctype html>\n"))
    return parser.builder.close()


def table(root, name):
    return [[cell.text for cell in row] for row in root.iterfind(f".//table[@id='{name}']//tr")]


def by_headings(rows):
    """Each cell that is not empty, by the headings of its row and column."""
    (_, *headings), *rows = rows
    return {
        (name, heading): cell
        for name, *cells in rows
        for heading, cell in zip(headings, cells, strict=True)
        if cell
    }


def test_the_page(labelled):
    root = page()
    mean = f"{evaluate(*COMMAND[2:5])['map']:.2%}"
    assert [each.text for each in root.iter("dd")] == [mean, mean, "0.50", "0.667"]
    classes, matrix = table(root, "classes"), table(root, "matrix")
    assert classes[1][:7] == [NAMES[0], "3", "66.7%", "66.7%", "2", "0", "1"]
    assert [row[0] for row in classes[1:]] == [*NAMES, "(all)"]
    assert classes[3][4:] == ["0", "1", "0", "0.00", "—", "0.000", "—", "—"]
    assert table(root, "pairs")[1:] == [[NAMES[1], NAMES[2], "1"]]
    assert root.find(".//*[@id='difference']") is root.find(".//*[@id='unreadable']") is None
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
    root = page("-thresh", 1)
    assert "No picture has a mistake." in [each.text for each in root.iter("p")]
    assert [each.text for each in root.iter("dd")][2:] == ["—", "—"]


def test_one_picture_and_one_object_are_singular(labelled):
    Path("valid.list").write_text("good.png\n")
    Path("good.txt").write_text("0 .125 .125 .25 .25\n")
    assert page().find(".//p").text == "1 picture, with 1 labelled object."


@pytest.mark.parametrize(("thresh", "stated"), [(0, "0.005"), (0.005, "0.005"), (0.01, "0.01")])
def test_the_stated_threshold_is_never_below_what_the_detector_keeps(labelled, thresh, stated):
    text = " ".join(page("-thresh", thresh).itertext())
    assert re.findall(r"confidence above ([\d.]*\d)", text) == [stated] * 3


def test_an_unreadable_picture_is_named_and_its_objects_are_missed_in_both_tables(labelled):
    Path("b&amp;d.png").write_text("not a picture")
    root = page(status=1)
    assert ["".join(each.itertext()) for each in root.find(".//ol")] == ["b&amp;d.png: 3 missed"]
    assert root.find(".//p").text == "2 pictures, with 5 labelled objects."
    classes, matrix = (by_headings(table(root, name)) for name in ("classes", "matrix"))
    for name, missed in zip(NAMES, "21", strict=False):
        assert classes[name, "Missed"] == matrix[name, "(nothing)"] == missed


def test_a_box_on_a_difficult_object_is_false_only_in_the_printed_counts(labelled):
    Path("hard.list").write_text("none.png\nhard.png\n")
    Path("hard.txt").write_text("2 .375 .375 .25 .25\n")
    Path("set.data").write_text("names=spots.names\nvalid=valid.list\ndifficult=hard.list\n")
    root = page()
    assert by_headings(table(root, "classes"))["(all)", "False"] == "0"
    assert "TP = 3, FP = 1, FN = 2" in root.find(".//*[@id='difference']").text


def test_a_matrix_that_leaves_classes_out_says_so_and_the_pairs_are_all_listed(labelled, monkeypatch):
    monkeypatch.setattr(map_tables, "_MOST_IN_MATRIX", 1)
    root = page()
    assert table(root, "matrix")[0] == [None, NAMES[0], "(nothing)"]
    assert any("classes with the most mistakes: 1 of 3" in each.text for each in root.iter("p"))
    assert table(root, "pairs")[1:] == [[NAMES[1], NAMES[2], "1"]]


def test_a_folder_that_cannot_be_made_is_refused_first(labelled):
    Path("a").write_text("")
    run = darknet(*COMMAND)
    assert (run.status, run.out) == (1, "")


@pytest.fixture
def coco(shared):
    """The command for 64 photos and 80 classes."""
    Path("coco.data").write_text(f"names={shared}/models/coco.names\nvalid={shared}/coco64\n")
    model = [shared / f"models/yolo-fastest-1.1.{end}" for end in ("cfg", "weights")]
    return "detector", "map", "coco.data", *model, "-report", "a/report"


def overlap(first, second):
    shared_area = 1
    for centre, size, other_centre, other_size in zip(first, first[2:], second, second[2:], strict=False):
        low = max(centre - size / 2, other_centre - other_size / 2)
        high = min(centre + size / 2, other_centre + other_size / 2)
        shared_area *= max(high - low, 0)
    return shared_area / (first[2] * first[3] + second[2] * second[3] - shared_area)


def recount(results, thresh):
    """The confusion matrix by names, in plain loops."""
    cells = Counter()
    for result in results:
        rows = np.loadtxt(Path(result.path).with_suffix(".txt"), ndmin=2).tolist()
        labels = [(result.class_names[int(row[0])], tuple(row[1:])) for row in rows]
        missed, false = list(labels), []
        sure = result[result.confidence > thresh]
        ranked = zip(sure.confidence.tolist(), sure.names, sure.xywhn.tolist(), strict=True)
        for _, name, box in sorted(ranked, reverse=True):
            close = [(overlap(box, label[1]), label) for label in labels if label[0] == name]
            if close and max(close)[0] > 0.5 and max(close)[1] in missed:
                missed.remove(max(close)[1])
                cells[name, name] += 1
            else:
                false.append((name, box))
        for name, box in false:
            close = [(overlap(box, label[1]), label) for label in missed if label[0] != name]
            if close and max(close)[0] > 0.5:
                missed.remove(max(close)[1])
                cells[max(close)[1][0], name] += 1
            else:
                cells["(nothing)", name] += 1
        cells.update((name, "(nothing)") for name, _ in missed)
    return cells


def found_false_missed(cells, names):
    return (
        sum(count for (true, found), count in cells.items() if true == found and true in names),
        sum(count for (true, found), count in cells.items() if true != found and found in names),
        sum(count for (true, found), count in cells.items() if true != found and true in names),
    )


def f1_of(found, false, missed):
    return 2 * found / max(2 * found + false + missed, 1)


def test_every_part_of_the_page_agrees_with_a_recount(coco, shared):
    detector = Detector(*coco[3:5], shared / "models/coco.names", thresh=0.005)
    results = list(detector.stream(shared / "coco64"))
    recounts = {f"{step / 100:.2f}": recount(results, step / 100) for step in range(1, 100)}
    root, cells = page(command=coco), recounts["0.25"]

    assert by_headings(table(root, "matrix")) == {pair: str(count) for pair, count in cells.items()}
    pairs = {(true, found): int(count) for true, found, count in table(root, "pairs")[1:]}
    assert pairs == {pair: count for pair, count in cells.items() if len(set(pair) - {"(nothing)"}) == 2}
    assert len(pairs) > 1 and list(pairs.values()) == sorted(pairs.values(), reverse=True)

    classes = by_headings(table(root, "classes"))
    rows = {name: {name} for name in detector.class_names} | {"(all)": set(detector.class_names)}
    for row, names in rows.items():
        counts = tuple(int(classes[row, heading]) for heading in ("Found", "False", "Missed"))
        assert counts == found_false_missed(cells, names)
        f1 = {thresh: f1_of(*found_false_missed(each, names)) for thresh, each in recounts.items()}
        best = classes[row, "Best threshold"]
        if max(f1.values()):
            assert (f1[best], classes[row, "F1 there"]) == (max(f1.values()), f"{f1[best]:.3f}")
        else:
            assert best == classes[row, "F1 there"] == "—"

    best, stated = (each.text for each in list(root.iter("dd"))[2:])
    assert (best, stated) == (classes["(all)", "Best threshold"], classes["(all)", "F1 there"])
    at_best = page("-thresh", best, command=coco)
    assert by_headings(table(at_best, "classes"))["(all)", "F1"] == stated
    printed = re.search(r"TP = \d+, FP = \d+, FN = \d+", darknet(*coco[:5]).out)[0]
    assert printed in root.find(".//*[@id='difference']").text


# With the matrix scrolled this far both ways, whether the four ends of the middle cell's row and column show.
ENDS_IN_VIEW = """
    const table = document.getElementById("matrix"), frame = table.parentNode;
    frame.scrollIntoView();
    const room = [frame.scrollWidth - frame.clientWidth, frame.scrollHeight - frame.clientHeight];
    frame.scrollTo(room[0] * arguments[0], room[1] * arguments[0]);
    const atMiddleOf = element => {
        const box = element.getBoundingClientRect();
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    };
    const cell = atMiddleOf(frame), row = cell.parentNode, rows = [...table.rows];
    const ends = [row.firstChild, row.lastChild];
    ends.push(rows[0].cells[cell.cellIndex], rows.at(-1).cells[cell.cellIndex]);
    return [Math.min(...room) > 0, ...ends.map(end => atMiddleOf(end) === end)];"""


def test_the_headings_and_nothing_stay_in_view_as_the_matrix_scrolls(coco, tool, tmp_path):
    page(command=coco)
    with chromium(tool, tmp_path) as browser:
        browser.get(Path("a/report/index.html").absolute().as_uri())
        for size in ((1280, 800), (500, 800)):
            browser.set_window_size(*size)
            for share in (0, 0.5, 1):
                assert browser.execute_script(ENDS_IN_VIEW, share) == [True] * 5


def test_long_names_leave_every_column_in_the_window(labelled, tool, tmp_path):
    Path("spots.names").write_text("\n".join(["r" * 200, "a very long green name " * 5, "b" * 200]))
    page()
    with chromium(tool, tmp_path) as browser:
        browser.set_window_size(1100, 800)
        browser.get(Path("a/report/index.html").absolute().as_uri())
        for name in ("classes", "pairs"):
            frame = browser.find_element("xpath", f"//table[@id='{name}']/..")
            assert frame.get_property("scrollWidth") == frame.get_property("clientWidth"), name


def test_only_a_report_is_replaced(labelled):
    index = Path("a/report/index.html")
    assert darknet(*COMMAND).status == 0
    report = index.read_text("utf-8")
    index.write_text(report.replace("spots.weights", "earlier.weights"), "utf-8")
    assert darknet(*COMMAND).status == 0
    assert index.read_text("utf-8") == report
    for text in ("mine", '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"></head></html>'):
        index.write_text(text)
        run = darknet(*COMMAND)
        assert run.status == 1 and "index.html exists, and is not a report" in run.err
        assert index.read_text() == text
