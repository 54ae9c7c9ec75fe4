"""`evaluate`, `detector map` and `detector valid`."""

import json
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.spots import BLUE, GREEN, RED
from support.system import needs_posix

from darknet_py import DarknetError, Detections, evaluate, load_network
from darknet_py.evaluation.average_precision import Matches
from darknet_py.formats.labels import Truths, read_labels

MODEL = "set.data", "spots.cfg", "spots.weights"
A, B, C, NOWHERE = ([x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5, 0.9))


def truths(*boxes):
    return Truths(np.zeros(len(boxes), np.intp), np.array(boxes, np.float32).reshape(-1, 4))


def evaluated(found, *labelled):
    boxes, scores = (np.array(column, np.float32) for column in zip(*found, strict=True))
    class_id = np.zeros(len(found), np.intp)
    matches = Matches(1, labelled[:1], iou_thresh=0.5, thresh=0.25)
    matches.add(
        Detections(xywhn=boxes, confidence=scores, class_id=class_id, class_names=["a"], size=(1, 1)),
        *labelled,
    )
    return matches


def test_average_precision_by_hand():
    # By score: hit, miss, repeat, hit. So precision is 1 up to recall 1/3, and 1/2 up to 2/3.
    (curve,) = evaluated([(B, 0.4), (A, 0.9), (NOWHERE, 0.8), (A, 0.7)], truths(A, B, C)).curves()
    assert curve.average_precision() == pytest.approx(1 / 3 + 1 / 6)
    assert curve.average_precision(11) == pytest.approx((4 * 1 + 3 * 0.5) / 11)
    assert curve.average_precision(101) == pytest.approx((34 * 1 + 33 * 0.5) / 101)


def test_counts_go_by_list_order_but_precision_by_score():
    evaluation = evaluated([(A, 0.1), (A, 0.9)], truths(A))
    assert (evaluation.counts()["tp"], evaluation.counts()["fp"]) == (0, 1)
    assert evaluation.curves()[0].average_precision() == 1


def test_a_hit_on_a_difficult_object_is_left_out():
    found = [(B, 0.9), (A, 0.8)]
    assert evaluated(found, truths(A)).curves()[0].average_precision() == 0.5
    assert evaluated(found, truths(A), truths(B)).curves()[0].average_precision() == 1


def test_labels_as_people_save_them(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(
        b"\xef\xbb\xbf# made\r\n1.0\t.5  0.25 -1e-1 1 # cat\r\n\r\n0, 0, 0, 1, 1,"
    )
    class_ids, boxes = read_labels(path, 2)
    assert class_ids.tolist() == [1, 0]
    np.testing.assert_allclose(boxes, [[0.5, 0.25, 0.1, 1], [0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 .5 .5 .1 .1", "no class 2"),
        ("-1 .5 .5 .1 .1", "no class -1"),
        ("0 320 240 50 50", "pixels"),
        *(
            (line, "five numbers")
            for line in ("cat .5 .5 .1 .1", "0 .5 .5 .1", "0 0,5 0,5 0,1 0,1", "0 nan 0 0 0")
        ),
    ],
)
def test_a_faulty_label_is_refused_with_its_line(tmp_path, line, cause):
    (path := tmp_path / "a.txt").write_text(f"0 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(DarknetError, match=rf"a\.txt:2: .*{cause}"):
        read_labels(path, 2)


@pytest.fixture
def labelled(tmp_path):
    """Red: both found. Green: one of two found. Blue: found where there is no label."""
    spots.write_model(tmp_path)
    spots.write_picture("set/val_007.png", (0, 0, RED), (2, 1, GREEN))
    spots.write_picture("set/val_012.png", (3, 3, RED), (1, 1, BLUE))
    Path("set/val_007.txt").write_text("0 .125 .125 .25 .25\n1 .625 .375 .25 .25\n")
    Path("set/val_012.txt").write_text("0 .875 .875 .25 .2\n1 .125 .875 .25 .25\n")
    Path("valid.txt").write_text("set/val_007.png\nset/val_012.png\n")
    Path("set.data").write_text("classes=3\nnames=spots.names\nvalid=valid.txt\n")


def add_line(path, line):
    Path(path).write_text(f"{Path(path).read_text()}{line}\n")


def map_report(*flags):
    return json.loads(darknet("detector", "map", *MODEL, "-json", *flags).out)


def test_map_of_a_set_made_by_hand(labelled):
    report = map_report()
    assert [row["ap"] for row in report["classes"]] == [1, 0.5, 0]
    assert [report[key] for key in ("map", "tp", "fp", "fn")] == [0.5, 3, 1, 1]
    assert report["average_iou"] == pytest.approx((1 + 1 + 0.8) / 4)
    assert map_report("-batch", 2) == report
    assert map_report("-iou_thresh", 0.9)["classes"][0]["tp"] == 1
    assert map_report("-points", 11)["classes"][1]["ap"] == pytest.approx(6 / 11)
    assert map_report("-thresh", 0.999)["tp"] == 0


def test_evaluate_gives_what_the_command_prints(labelled):
    assert evaluate(*MODEL) == map_report()
    settings = {"iou_thresh": 0.9, "points": 11, "thresh": 0.5, "batch": 2}
    flags = [word for name, value in settings.items() for word in (f"-{name}", value)]
    assert evaluate(MODEL[0], load_network(*MODEL[1:]), **settings) == map_report(*flags)


def test_map_over_cocos_overlaps(labelled):
    # Of the two red boxes, one overlaps its label by 0.78, so it counts at six thresholds of ten.
    Path("set/val_012.txt").write_text("0 .875 .875 .25 .195\n1 .125 .875 .25 .25\n")
    one_by_one = [map_report("-iou_thresh", step / 20)["map"] for step in range(10, 20)]
    report = map_report()
    assert report["map_50_95"] == pytest.approx(np.mean(one_by_one))
    assert [row["ap_50_95"] for row in report["classes"]][1:] == [0.5, 0]
    assert report["classes"][0]["ap_50_95"] == pytest.approx(0.6 + 0.4 * 0.5)
    plain, longer = (darknet("detector", "map", *MODEL, *flags).out for flags in ([], ["-iou_range"]))
    assert longer == plain + " mean average precision (mAP@0.50:0.95) = 0.433333, or 43.33 % \n"


def test_f1_by_threshold():
    by_class, whole = evaluated([(B, 0.405), (A, 0.905), (NOWHERE, 0.805)], truths(A, B, C)).f1_curves()
    assert whole.tolist() == by_class[0].tolist() == [4 / 6] * 40 + [2 / 5] * 40 + [2 / 4] * 10 + [0] * 9


def test_map_of_some_classes(labelled):
    report = map_report("-classes", "green,0")
    assert [row["name"] for row in report["classes"]] == ["red", "green"]
    assert [report[key] for key in ("map", "truths", "fp", "best_f1")] == [0.75, 4, 0, 6 / 7]
    assert evaluate(*MODEL, classes=["green"])["truths"] == 2
    assert "no class 'grene'" in darknet("detector", "map", *MODEL, "-classes", "grene").err


def test_map_with_another_nms(labelled):
    spots.write_model(".", side=16)  # so that neighbours' boxes overlap by a third
    spots.write_picture("set/val_007.png", (1, 1, RED), (2, 1, RED))
    counts = [map_report(*flags)["classes"][0]["fp"] for flags in ([], ["-nms", 0.3])]
    assert counts == [3, 2]


def test_a_class_that_is_never_shown_still_counts(labelled):
    assert evaluate(*MODEL, ["dont_show", "green", "blue"])["classes"][0]["ap"] == 1


def test_evaluate_raises_at_a_bad_picture_unless_someone_listens(labelled):
    Path("set/val_012.png").write_text("not a picture")
    with pytest.raises(DarknetError, match="val_012"):
        evaluate(*MODEL)
    errors = []
    assert (evaluate(*MODEL, on_error=errors.append)["fn"], len(errors)) == (2, 1)


@pytest.mark.parametrize(
    "wrong", [{"points": 1}, {"points": -1}, {"iou_thresh": 2}, {"thresh": -1}, {"batch": 0}]
)
def test_evaluate_refuses_a_wrong_setting(labelled, wrong):
    with pytest.raises(DarknetError, match=f"^{min(wrong)} must"):
        evaluate(*MODEL, **wrong)


def test_a_bad_picture_counts_as_missed_and_fails_the_run(labelled):
    Path("set/val_012.png").write_text("not a picture")
    run = darknet("detector", "map", *MODEL)
    assert run.status == 1 and "val_012.png" in run.err and "TP = 2, FP = 0, FN = 2" in run.out


def test_missing_labels_warn_and_none_at_all_is_an_error(labelled):
    Path("set/val_012.txt").unlink()
    run = darknet("detector", "map", *MODEL)
    assert run.status == 0 and "val_012.txt" in run.err and "unique_truth_count = 2" in run.out
    Path("set/val_007.txt").unlink()
    assert "none of the pictures has a label file" in darknet("detector", "map", *MODEL).err
    Path("set/val_007.png").unlink()
    assert "val_007.png; if the pictures have moved" in darknet("detector", "map", *MODEL).err


def test_the_difficult_list(labelled):
    Path("hard.txt").write_text("set/hard_007.png\nset/hard_012.png\n")
    Path("set/hard_012.txt").write_text("2 .375 .375 .25 .25\n")
    before = map_report()["detections"]
    add_line("set.data", "difficult=hard.txt")
    assert map_report()["detections"] == before - 1


def test_the_plot(labelled):
    pytest.importorskip("matplotlib")
    Path("spots.names").write_text("$\\bad$\n_green\nblue\n")
    assert darknet("detector", "map", *MODEL, "-plot", "curves.svg").status == 0
    drawn = Path("curves.svg").read_text()
    assert "mAP@0.50 = 50.00%" in drawn and "_green: 50.0%" in drawn
    for refused in ("curves.doc", "nowhere/curves.png", "set/val_007.png"):
        run = darknet("detector", "map", *MODEL, "-plot", refused)
        assert (run.status, run.out) == (1, "")


def write_coco64(shared, folder, count=64):
    pictures = sorted((shared / "coco64").glob("*.jpg"))[:count]
    (folder / "valid.txt").write_text("".join(f"{picture}\n" for picture in pictures))
    (data := folder / "coco.data").write_text(
        f"classes=80\nnames={shared}/models/coco.names\nvalid={folder}/valid.txt\neval=coco\nresults={folder}\n"
    )
    return data, pictures


def test_map_of_yolov4_tiny_is_alexeyabs(shared, tmp_path):
    data, _ = write_coco64(shared, tmp_path)
    run = darknet(
        "detector", "map", data, *(shared / f"models/yolov4-tiny.{end}" for end in ("cfg", "weights"))
    )
    expected = (shared / "expected/map-yolov4-tiny-coco64.txt").read_text()
    assert run.out.strip() == expected.strip() and "37.26 %" in expected


def test_voc_files_equal_pjreddies(labelled, tool):
    Path("valid.txt").write_text("set/val_007.png\nset/val_012.png\n" * 2)  # C needs four
    spots.write_model(".", side=12, version=(0, 2, 0))  # so that some boxes need clipping
    Path("results").mkdir()
    line = ["detector", "valid", *MODEL, "-out"]
    subprocess.run([tool("/usr/bin/darknet"), *line, "c_"], check=True, capture_output=True)
    assert darknet(*line, "ours_").status == 0
    for name in spots.NAMES:
        ours, theirs = (np.loadtxt(f"results/{stem}{name}.txt", str, ndmin=2) for stem in ("ours_", "c_"))
        assert len(theirs) and ours[:, 0].tolist() == theirs[:, 0].tolist()
        np.testing.assert_allclose(ours[:, 1:].astype(float), theirs[:, 1:].astype(float), atol=1e-4)


def test_pycocotools_scores_the_coco_file(shared, tmp_path):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    data, pictures = write_coco64(shared, tmp_path, 4)
    model = [shared / f"models/yolov4-tiny.{end}" for end in ("cfg", "weights")]
    assert darknet("detector", "valid", data, *model).status == 0

    categories = {0: 1, 11: 13, 21: 23, 59: 65, 62: 72}  # person, stop sign, bear, bed and television
    annotations = []
    for picture in pictures:
        height, width = cv2.imread(str(picture)).shape[:2]
        for class_id, x, y, w, h in np.loadtxt(picture.with_suffix(".txt"), ndmin=2):
            box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            fields = {"image_id": int(picture.stem), "category_id": categories.get(class_id, 0), "bbox": box}
            annotations.append(fields | {"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": 0})
    truth = coco.COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": int(picture.stem)} for picture in pictures],
        "categories": [{"id": number} for number in (13, 23, 65, 72)],
        "annotations": annotations,
    }
    truth.createIndex()
    scoring = cocoeval.COCOeval(truth, truth.loadRes(str(tmp_path / "coco_results.json")), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[1] > 0.8  # AP at IoU 0.5 of these four large, plain objects


@pytest.mark.parametrize(("size", "kept"), [((512, 32), 2), ((32, 512), 1)])
def test_distance_iou_is_measured_in_pixels(labelled, size, kept):
    # Neighbours 8 apart and 40 wide have an IoU of 2/3. Less (d^2/c^2)^0.6, that is 0.55 in the wide
    # picture and 0.66 in the tall one, either side of the limit of 0.6.
    spots.write_model(".", side=40)
    add_line("spots.cfg", "nms_kind=greedynms")
    spots.write_picture("set/val_007.png", (1, 1, RED), (2, 1, RED), size=size)
    assert darknet("detector", "valid", *MODEL).status == 0
    assert Path("results/comp4_det_test_red.txt").read_text().count("val_007 0.9") == kept


def sure(entries):
    return [entry for entry in entries if entry["score"] > 0.9]


@needs_posix("quotes in file names")
def test_coco_ids_of_a_custom_set(labelled):
    add_line("set.data", "eval=coco")
    darknet("detector", "valid", *MODEL)
    entries = sure(json.loads(Path("results/coco_results.json").read_text()))
    found = {(entry["image_id"], entry["category_id"]): entry["bbox"] for entry in entries}
    assert found == {
        (7, 1): [0, 0, 32, 32],
        (7, 2): [64, 32, 32, 32],
        (12, 1): [96, 96, 32, 32],
        (12, 3): [32] * 4,
    }

    spots.write_picture('set/"é".png', (0, 0, RED))
    add_line("valid.txt", 'set/"é".png\nset/absent.png')
    assert darknet("detector", "valid", *MODEL).status == 1
    entries = json.loads(Path("results/coco_results.json").read_text())
    assert {entry["image_id"] for entry in entries} == {"val_007", "val_012", '"é"'}


@pytest.mark.parametrize(
    ("kind", "file", "line"),
    [
        ("imagenet", "imagenet-detection.txt", "1 2 {score} {box}\n"),
        (
            "kitti",
            "kitti_results/data/val_007.txt",
            "green -1 -1 -10 {box} -1 -1 -1 -1000 -1000 -1000 -10 {score}\n",
        ),
        (
            "bdd",
            "bdd_results.json",
            '"name":"val_007", "category":"green", "bbox":[64.000000, 32.000000, 96.0',
        ),
    ],
)
def test_the_other_formats(labelled, kind, file, line):
    add_line("set.data", f"eval={kind}")
    assert darknet("detector", "valid", *MODEL).status == 0
    box = "64.000000 32.000000 96.000000 64.000000"
    assert line.format(score=f"{spots.CONFIDENCE:f}", box=box) in Path("results", file).read_text()


def test_each_class_gets_its_own_file_inside_the_folder(labelled):
    Path("spots.names").write_text("../a\nsame\nSame\n")
    assert darknet("detector", "valid", *MODEL, "-out", "x").status == 0
    assert sorted(path.name for path in Path("results").iterdir()) == [
        "x.._a.txt",
        "xSame-2.txt",
        "xsame-1.txt",
    ]


def test_results_never_replace_an_input(labelled):
    add_line("set.data", "eval=imagenet\nresults=.")
    assert "also an input" in darknet("detector", "valid", *MODEL, "-out", "valid").err
    assert Path("valid.txt").read_text().startswith("set/")


def test_a_folder_of_images_with_labels_beside_it(labelled):
    expected = map_report()
    for path in list(Path("set").iterdir()):
        folder = Path("data", "labels" if path.suffix == ".txt" else "images", "val")
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    Path("set.data").write_text("names=spots.names\nvalid=data/images")
    assert map_report() == expected


def test_pictures_of_one_name_share_no_id_and_no_file(labelled):
    for name in ("x/1.png", "y/1.png"):
        spots.write_picture(name, (0, 0, RED))
    for kind in ("coco", "kitti"):
        Path("set.data").write_text(f"valid=valid.txt\neval={kind}")
        Path("valid.txt").write_text("x/1.png\ny/1.png")
        assert "share a name" in darknet("detector", "valid", *MODEL).err
    entries = json.loads(Path("results/coco_results.json").read_text())
    assert {entry["image_id"] for entry in entries} == {"x/1", "y/1"}
    assert len(list(Path("results/kitti_results").rglob("1.txt"))) == 2
