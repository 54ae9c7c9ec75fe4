"""`detect` and `detector test`."""

import csv
import json
import os
import re
import shutil
import signal
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet, process
from support.spots import BLUE, GREEN, RED, YELLOW, write_picture
from support.system import link, needs_posix

MODEL = "spots.cfg", "spots.weights"


@pytest.fixture(autouse=True)
def folder():
    spots.write_model(".")
    for name, spot in {"a": (0, 0, RED), "b": (1, 2, GREEN), "c": (3, 3, BLUE)}.items():
        write_picture(f"set/{name}.png", spot)


def detect(*args, status=0, stdin=""):
    run = darknet("detect", *MODEL, *args, stdin=stdin)
    assert run.status == status, run.err
    return run


def timeless(text):
    return re.sub(r"in \d+\.\d{6} ", "in T ", text)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def summary(path="found.json"):
    frames = json.loads(Path(path).read_bytes())
    return [(f["frame_id"], f["filename"], *(each["name"] for each in f["objects"])) for f in frames]


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(
    ("recorded", "line"),
    [
        ("detect-pjreddie", "detect yolov3-tiny.cfg yolov3-tiny.weights dog.jpg"),
        (
            "test-alexeyab",
            "detector test cfg/coco.data yolov4-tiny.cfg yolov4-tiny.weights dog.jpg -ext_output -out a.json",
        ),
    ],
)
def test_the_text_is_the_c_programs(shared, backend, recorded, line):
    for path in [shared / "images/dog.jpg", *shared.glob("models/*-tiny.*")]:
        shutil.copyfile(path, path.name)
    run = darknet(*line.split(), "-backend", backend)
    assert timeless(run.out) == timeless((shared / f"expected/{recorded}.stdout").read_text())
    table = (shared / f"expected/{recorded}.stderr").read_text().splitlines()
    assert "\n".join(row for row in table if not row.startswith("[yolo] params")) in run.err
    assert cv2.imread("predictions.jpg").shape == (576, 768, 3)
    if "-out" in line:
        texts = Path("a.json").read_text(), (shared / f"expected/{recorded}.json").read_text()
        ours, theirs = (re.split(r"(\d\.\d{6})", text) for text in texts)
        assert ours[::2] == theirs[::2]
        assert list(map(float, ours[1::2])) == pytest.approx(list(map(float, theirs[1::2])), abs=1e-4)


def test_each_dialect_prints_in_its_own_order():
    write_picture("a.png", (3, 0, BLUE), (0, 1, (0, 255, 200)))
    assert timeless(detect("a.png", "-ext_output").out).splitlines() == [
        " Detection layer: 2 - type = 28 ",
        "a.png: Predicted in T milli-seconds.",
        "green: 99%\t(left_x:    0   top_y:   32   width:   32   height:   32)",
        "red: 94%\t(left_x:    0   top_y:   32   width:   32   height:   32)",
        "blue: 99%\t(left_x:   96   top_y:    0   width:   32   height:   32)",
    ]
    text = timeless(detect("a.png", "--dialect=pjreddie").out)
    assert text == "a.png: Predicted in T seconds.\nblue: 99%\nred: 94%\ngreen: 99%\n"


def test_detect_and_detector_test_have_their_own_thresholds():
    write_picture("dim.png", (0, 0, (0, 0, 127)))  # a confidence of 0.2451
    assert "red: 25%" in detect("dim.png").out
    assert "red:" not in darknet("detector", "test", "spots.data", *MODEL, "dim.png").out
    assert "red:" not in detect("dim.png", "-thresh", 0.3).out


@pytest.mark.parametrize("flag", ["-ext_output", "-letter_box", "-dont_show", "-out=a.json"])
def test_alexeyab_flags_get_a_hint_when_pjreddie_was_only_inferred(flag):
    spots.write_model(".", version=(0, 2, 0))
    assert "add -dialect alexeyab" in detect("set/a.png", flag).err
    assert "add -dialect" not in detect("set/a.png").err + detect("set/a.png", flag, "-dialect=pjreddie").err


@pytest.mark.parametrize(("hier", "name"), [(0.9, "puppy"), (0.999, "dog")])
def test_hier_says_how_far_to_descend_a_tree(hier, name):
    write_picture("a.png", (0, 0, (0, 127, 255)))  # the children's logits are 0 and -5: 0.993 and 0.007
    Path("spots.tree").write_text("dog -1\npuppy 0\nhound 0\n")
    Path("spots.names").write_text("dog\npuppy\nhound\n")
    cfg = Path("spots.cfg")
    cfg.write_text(cfg.read_text().replace("[yolo]", "[region]\ntree=spots.tree"))
    assert detect("a.png", "-dialect", "pjreddie", "-hier", hier).out.splitlines()[1:] == [f"{name}: 100%"]


def test_names_and_classes():
    Path("other.names").write_text("ροζ\nb\nc\n", encoding="utf-8")
    Path("other.data").write_text("names=other.names")
    assert "ροζ: 99%" in detect("set/a.png", "-names", "other.names").out
    assert "ροζ: 99%" in darknet("detector", "test", "other.data", *MODEL, "set/a.png").out
    assert re.findall(r"(\w+): 99%", detect("set", "-classes", "red, 2").out) == ["red", "blue"]
    assert "did you mean 'green'" in detect("set", "-classes", "gren", status=1).err


@pytest.mark.parametrize(
    ("args", "written"),
    [
        ("set/a.png", ["predictions.jpg"]),
        (os.path.join(".", "set", "a.png"), ["predictions.jpg"]),
        ("set/a.png -out mine", ["mine.jpg"]),
        ("set/a.png -out mine.png", ["mine.png"]),
        ("set/a.png -out mine.csv", ["mine.csv", "predictions.jpg"]),
        ("set/a.png -outdir deep/er", ["deep/er/a.png"]),
        ("set/a.png set/b.png", []),
        ("set", []),
    ],
)
def test_what_is_drawn(args, written):
    before = files_in(".")
    detect(*args.split())
    assert sorted(set(files_in(".")) - set(before)) == written


@pytest.mark.parametrize(
    "args", ["set", "set/*", "list.txt", "set/a.png set/[bc].png", "-", "", "set -batch 2"]
)
def test_every_way_of_naming_pictures_gives_the_same_records(args):
    Path("list.txt").write_text(paths := "set/a.png\r\n\r\nset\\b.png\r\n'set/c.png'")
    run = detect(*args.split(), "-out", "found.json", stdin=paths)
    assert summary() == [(1, "set/a.png", "red"), (2, "set/b.png", "green"), (3, "set/c.png", "blue")]
    assert run.out.count("Enter Image Path: ") == (0 if args else 4)
    assert not os.path.exists("predictions.jpg")


def test_one_path_on_standard_input_is_drawn():
    assert detect(stdin="set/a.png\n").out.endswith("red: 99%\nEnter Image Path: ")
    assert os.path.exists("predictions.jpg")


def test_label_files_that_the_shell_matched_are_not_lists():
    Path("set/a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    detect("set/a.png", "set/a.txt", "set/b.png", "-out", "found.json")
    assert len(summary()) == 2


def test_a_bad_picture_is_reported_and_skipped():
    Path("set/b.png").write_text("<html>")
    run = detect("set", "gone.jpg", "-out", "found.json", "-outdir", "drawn", status=1)
    assert re.findall(r"error: cannot \w+ (\S+):", run.err) == ["set/b.png", "gone.jpg"]
    assert summary() == [(1, "set/a.png", "red"), (3, "set/c.png", "blue")]
    assert files_in("drawn") == ["a.png", "c.png"]


def test_no_pictures_at_all_is_an_error():
    os.mkdir("empty")
    assert "no pictures in empty" in detect("empty", status=1).err


@needs_posix("quotes in file names")
def test_an_awkward_file_name_stays_text():
    name = write_picture('="犬", \udcff.png', (0, 0, RED))
    for suffix in ("json", "csv"):
        detect(name, "-out", f"found.{suffix}", "-outdir", "drawn")
    assert summary() == [(1, str(name), "red")]
    (row,) = csv.DictReader(Path("found.csv").read_text(encoding="utf-8").splitlines())
    assert row["filename"].startswith('\'="犬", ')


@needs_posix("names that differ only in case")
def test_drawn_pictures_never_share_a_name():
    for name in ("x/a.png", "x/A.png", "x/a-2.png", "x/a.pgm"):
        write_picture(name)
    for _ in range(2):  # a second run replaces its own earlier pictures
        detect("set/a.png", "x", "set/a.png", "-outdir", "drawn")
        assert files_in("drawn") == ["A-2.png", "a-2-2.png", "a-3.png", "a-4.png", "a.jpg", "a.png"]


@pytest.mark.parametrize("args", ["other/c.png set", "-"])
def test_drawn_pictures_never_replace_an_input(args):
    write_picture("other/c.png")
    before = Path("set/c.png").read_bytes()
    detect(*args.split(), "-outdir", "set", stdin="other/c.png\nset/c.png\n")
    assert Path("set/c.png").read_bytes() == before
    assert {"c-2.png", "c-3.png"} <= set(files_in("set"))


@pytest.mark.parametrize(
    ("args", "stdin"),
    [
        ("predictions.jpg", ""),
        ("", "predictions.jpg"),
        ("set/a.png -out set/a.png", ""),
        ("set -out link.csv", ""),
    ],
)
def test_no_other_output_replaces_an_input(args, stdin):
    write_picture("predictions.jpg")
    link("spots.weights", "link.csv")
    before = {path: Path(path).read_bytes() for path in files_in(".")}
    assert "also an input" in detect(*args.split(), stdin=stdin, status=1).err
    assert {path: Path(path).read_bytes() for path in files_in(".")} == before


def test_a_run_that_cannot_start_keeps_the_last_results():
    detect("set", "-out", "found.json")
    detect("set", "-out", "found.json", "-names", "gone.names", status=1)
    assert len(summary()) == 3


def test_labels_are_kept_unless_overwrite_is_given():
    write_picture("set/b.png", (1, 2, (0, 255, 200)))
    write_picture("set/c.png")
    Path("set/a.txt").write_text("mine")
    assert "-overwrite" in detect("set", "-save_labels").err
    labels = [Path(f"set/{name}.txt").read_text() for name in "abc"]
    assert labels == ["mine", "1 0.3750 0.6250 0.2500 0.2500\n", ""]
    detect("set", "-save_labels", "-overwrite")
    assert Path("set/a.txt").read_text() == "0 0.1250 0.1250 0.2500 0.2500\n"


def test_labels_lie_inside_the_picture_and_follow_outdir_with_their_names():
    spots.write_model(".", side=16)  # so the corner cell's box runs from -1/8 to 3/8
    detect("set/a.png", "-save_labels", "-outdir", "out")
    assert files_in("out") == ["a.png", "a.txt", "classes.txt"]
    assert Path("out/a.txt").read_bytes() == b"0 0.1875 0.1875 0.3750 0.3750\n"
    assert Path("out/classes.txt").read_bytes() == b"red\ngreen\nblue\n"


def test_a_folder_run_says_what_it_left_out():
    for name in ("d.HEIC", "e.mp4", "a.txt"):
        Path("set", name).touch()
    assert re.search(r"warning: left out.*: set[/\\]d.HEIC, set[/\\]e.mp4\n", detect("set").err)


@pytest.mark.parametrize("folder_name", ["set/", pytest.param("", marks=needs_posix("/dev/stdin"))])
def test_a_list_is_the_same_on_standard_input_as_by_name(folder_name):
    lines = f'\ufeff{folder_name}a.png\r"{folder_name}b.png"\r\n\n set\\c.png '
    Path("set/list.txt").write_bytes(lines.encode())
    detect("set/list.txt", "-out", "named.json")
    with open("set/list.txt") as file, process("detect", *MODEL, "-out", "found.json", stdin=file) as child:
        child.communicate()
    assert (
        summary()
        == summary("named.json")
        == [(1, "set/a.png", "red"), (2, "set/b.png", "green"), (3, "set/c.png", "blue")]
    )


def test_two_pictures_cannot_share_a_label_file():
    write_picture("set/a.webp")
    assert str(Path("set/a.txt")) in detect("set", "-save_labels", "-overwrite", status=1).err
    assert Path("set/a.txt").read_text().startswith("0 ")


def test_crops_are_undrawn_and_stay_in_their_folder():
    Path("spots.names").write_text("../red\n..\nblue\n")
    write_picture("two.png", (2, 1, YELLOW))
    detect("two.png", "set/c.png", "-crops", "crops", "-outdir", "drawn")
    assert files_in("crops") == ["_._red/two_1.jpg", "__/two_2.jpg", "blue/c_1.jpg"]
    crop = cv2.imread("crops/blue/c_1.jpg")
    assert crop.shape == (32, 32, 3)
    assert crop[0].max() < 20 < 230 < crop[16, 16, 0]


def test_a_program_can_send_one_path_at_a_time():
    with process("detect", *MODEL, "-", "-dialect", "pjreddie", "-outdir", "drawn", "-batch", "4") as child:
        for name, colour in [("a", "red"), ("c", "blue")]:
            print(f"set/{name}.png", file=child.stdin, flush=True)
            assert "Predicted" in child.stdout.readline()
            assert child.stdout.readline() == f"{colour}: 99%\n"
            assert os.path.exists(f"drawn/{name}.png")


@needs_posix("signals")
@pytest.mark.parametrize(("sent", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_stopped_run_leaves_valid_records(sent, status):
    Path("list.txt").write_text("set/a.png\n" * 20_000)
    with process("detect", *MODEL, "list.txt", "-out", "found.json", "-outdir", "drawn") as child:
        for _ in range(3 * 20):
            child.stdout.readline()
        child.send_signal(signal.Signals[sent])
        assert "Traceback" not in child.communicate()[1]
        assert child.returncode == status
    assert 20 <= len(summary()) < 20_000
    if sent != "SIGKILL":
        assert all(cv2.imread(f"drawn/{name}") is not None for name in files_in("drawn"))


def test_results_are_not_kept_in_memory():
    def peak(pictures):
        Path("list.txt").write_text("set/a.png\n" * pictures)
        tracemalloc.start()
        try:
            detect("list.txt", "-out", "found.json", "-outdir", "drawn")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Imports, and the 2 MB by which Python's table of interned strings grows, each fall in one run.
    assert min(peak(600), peak(600), peak(600)) < peak(100) + 30 * spots.picture().nbytes


def test_the_flags_for_lines_and_labels_reach_the_drawing():
    line = "detect", *spots.write_model("."), spots.write_picture("one.png", (1, 1, spots.RED))
    assert darknet(*line, "-line_width", 5, "-hide_labels", "-out", "drawn.png").status == 0
    expected = np.zeros((128, 128), bool)
    expected[32:64, 32:64], expected[37:59, 37:59] = True, False
    assert ((cv2.imread("drawn.png") != cv2.imread("one.png")).any(axis=2) == expected).all()
