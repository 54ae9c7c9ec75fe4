"""`evaluate` and `detector map` on a folder or a data.yaml. The same set as a .data file is the reference."""

import json
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.datasets import contents
from support.label_files import Entry, coco_text, cvat_text, darknet_text, labelme_text, voc_text, write
from support.spots import BLUE, GREEN, RED
from support.tiny_models import write_colour_classifier
from support.training import HEIGHT, WIDTH

from darknet_py import DarknetError, convert, evaluate
from darknet_py.evaluation.model_names import describe_renumbering
from darknet_py.evaluation.scoring import predict_each
from darknet_py.importers.names import COCO_NAMES

MODEL = "spots.cfg", "spots.weights"
OTHER_ORDER = ["blue", "red", "green"]


def cell(column, row):
    return column * WIDTH // 4, row * HEIGHT // 4, (column + 1) * WIDTH // 4, (row + 1) * HEIGHT // 4


# For each picture: its split, what it shows, and what is labelled. Each class has its own AP in `val`.
SCENES = {
    "a": ("val", [(0, 0, RED), (2, 1, GREEN)], [("red", cell(0, 0)), ("green", cell(2, 1))]),
    "b": ("val", [(3, 3, RED), (1, 1, BLUE)], [("red", cell(3, 3)), ("green", cell(0, 3))]),
    "c": ("val", [], [("blue", cell(2, 2))]),
    "d": ("train", [(1, 2, BLUE)], [("blue", cell(1, 2)), ("red", cell(0, 0))]),
    "e": ("train", [(2, 0, GREEN)], [("green", cell(2, 0))]),
}


def write_pictures(folder):
    """Yield each picture's split, path and boxes. `folder` may have the split's name in it as {}."""
    for name, (split, shown, boxes) in SCENES.items():
        yield (
            split,
            spots.write_picture(f"{folder.format(split)}/{name}.png", *shown, size=(WIDTH, HEIGHT)),
            boxes,
        )


def write_darknet(pictures, labels, names=OTHER_ORDER):
    for split, picture, boxes in write_pictures(pictures):
        write(f"{labels.format(split)}/{picture.stem}.txt", darknet_text(boxes, names))


def ultralytics():
    write_darknet("set/images/{}", "set/labels/{}")
    write(
        "set/data.yaml", "path: .\ntrain: images/train\nval: images/val\nnames: {0: blue, 1: red, 2: green}"
    )


def roboflow():
    write_darknet("set/{}/images", "set/{}/labels")
    write("set/data.yaml", f"train: ../train/images\nval: ../val/images\nnames: {OTHER_ORDER}")


def misleading_folder_names():
    """Only the data.yaml says that the folder called train is for validation."""
    write_darknet("set/images/{}_", "set/labels/{}_")
    for kind in ("images", "labels"):
        Path(f"set/{kind}/val_").rename(f"set/{kind}/train")
        Path(f"set/{kind}/train_").rename(f"set/{kind}/val")
    write("set/data.yaml", f"train: images/val\nval: images/train\nnames: {OTHER_ORDER}")


def training_pictures_not_downloaded():
    ultralytics()
    shutil.rmtree("set/images/train")


def darknet_lists():
    write_darknet("set/obj", "set/obj")
    write("set/obj.names", "\n".join(OTHER_ORDER))
    write("set/train.txt", "obj/d.png\nobj/e.png")
    write("set/test.txt", "obj/a.png\nobj/b.png\nobj/c.png")


def voc():
    for _, picture, boxes in write_pictures("set/JPEGImages"):
        write(f"set/Annotations/{picture.stem}.xml", voc_text(boxes, picture.name))
    write("set/ImageSets/Main/train.txt", "d\ne")
    write("set/ImageSets/Main/val.txt", "a\nb\nc")


def labelme():
    for _, picture, boxes in write_pictures("set/{}"):
        write(picture.with_suffix(".json"), labelme_text(boxes, picture.name))


def one_file_for_each_split(text, file):
    pictures = list(write_pictures("set/{}2017"))
    for wanted in ("train", "val"):
        entries = [Entry(picture.name, boxes) for split, picture, boxes in pictures if split == wanted]
        write(file.format(wanted), text(entries, OTHER_ORDER))


def coco():
    one_file_for_each_split(coco_text, "set/annotations/instances_{}2017.json")


def cvat():
    one_file_for_each_split(cvat_text, "set/{}2017/annotations.xml")


@pytest.fixture
def expected():
    """A function that gives the report for some of the pictures, from a .data file."""
    spots.write_model(".")
    write_darknet("reference", "reference", spots.NAMES)

    def report(pictures="abc", **settings):
        write("reference.txt", "".join(f"reference/{name}.png\n" for name in pictures))
        write("reference.data", "names=spots.names\nvalid=reference.txt")
        return evaluate("reference.data", *MODEL, **settings)

    return report


def assert_same(report, expected):
    assert report["classes"] == [pytest.approx(row, abs=1e-4) for row in expected["classes"]]
    assert report["map"] == expected["map"]


def test_the_reference_is_as_worked_out_by_hand(expected):
    assert [row["ap"] for row in expected()["classes"]] == [1, 0.5, 0]


@pytest.mark.parametrize(
    ("layout", "given"),
    [
        *((layout, "set") for layout in (ultralytics, roboflow, darknet_lists, voc, labelme, coco, cvat)),
        (ultralytics, "set/data.yaml"),
        (roboflow, "set/data.yaml"),
        (misleading_folder_names, "set"),
        (training_pictures_not_downloaded, "set"),
        (training_pictures_not_downloaded, "set/data.yaml"),
        (darknet_lists, "set/test.txt"),
        (coco, "set/annotations/instances_val2017.json"),
    ],
)
def test_each_layout_scores_as_its_data_file_does(expected, layout, given, caplog):
    layout()
    before = contents("set")
    with caplog.at_level(logging.INFO):
        report = evaluate(given, *MODEL)
    assert "scoring the 3 " in caplog.text
    assert_same(report, expected())
    assert json.loads(darknet("detector", "map", given, *MODEL, "-json").out) == report
    assert contents("set") == before


def test_without_a_split_every_picture_is_scored(expected, caplog):
    write_darknet("set", "set")
    write("set/classes.txt", "\n".join(OTHER_ORDER))
    for folder in ("set", "reference"):
        spots.write_picture(f"{folder}/f.png", (0, 0, GREEN))  # a background, in which a box is false
    with caplog.at_level(logging.INFO):
        assert_same(evaluate(Path("set"), *MODEL), expected("abcdef"))
    assert "declares no validation split, so all its 6 pictures are scored" in caplog.text


def test_a_list_that_is_named_is_the_one_scored(expected, caplog):
    darknet_lists()
    with caplog.at_level(logging.INFO):
        assert_same(evaluate("set/train.txt", *MODEL), expected("de"))
    assert "scoring the 2 pictures of" in caplog.text


@pytest.mark.parametrize("layout", [ultralytics, roboflow, darknet_lists, voc, labelme, coco, cvat])
def test_another_split_can_be_chosen(expected, layout):
    layout()
    assert_same(evaluate("set", *MODEL, split="train"), expected("de"))
    with pytest.raises(DarknetError, match=r"has no `trainval` split; give -split .*train"):
        evaluate("set", *MODEL, split="trainval")


def test_a_split_can_be_chosen_when_the_validation_split_is_missing(expected):
    roboflow()
    shutil.rmtree("set/val")
    assert "choose another split with -split" in darknet("detector", "map", "set", *MODEL).err
    run = darknet("detector", "map", "set", *MODEL, "-split", "train", "-json")
    assert_same(json.loads(run.out), expected("de"))


@pytest.mark.parametrize("given", ["set/train.txt", "reference.data"])
def test_a_split_cannot_be_chosen_from_one_list(expected, given):
    darknet_lists()
    expected()
    with pytest.raises(DarknetError, match="split"):
        evaluate(given, *MODEL, split="valid")


def test_a_test_split_that_is_declared_alone_is_scored(expected):
    ultralytics()
    write("set/data.yaml", f"test: images/train\nnames: {OTHER_ORDER}")
    assert_same(evaluate("set", *MODEL), expected("de"))


def copy_with_other_labels(file, paths):
    """Copy a set, and then spoil the original's labels. `paths` has the original's folder as {0}."""
    write_darknet("set/images/{}", "set/labels/{}")
    write(f"set/{file}", f"{paths.format(Path('set').absolute())}\nnames: {OTHER_ORDER}")
    shutil.copytree("set", "copy", ignore=shutil.ignore_patterns("train"))
    for label in Path("set/labels/val").iterdir():
        label.write_text("1 .9 .1 .01 .01")


COPIED_PATHS = [
    "path: {0}\nval: images/val",
    "path: {0}\ntrain: images/val\nval: images/val",
    "path: {0}\ntrain: images/train\nval: images/val",
    "path: {0}/images\ntrain: train\nval: val",
    "path: set\ntrain: images/train\nval: images/val",
    "train: {0}/images/train\nval: {0}/images/val",
]


@pytest.mark.parametrize("file", ["data.yaml", "cfg/data.yaml"])
@pytest.mark.parametrize("paths", COPIED_PATHS)
def test_a_copy_of_a_set_is_scored_on_its_own_labels(expected, file, paths):
    copy_with_other_labels(file, paths)
    for given in ("copy", f"copy/{file}"):
        assert_same(evaluate(given, *MODEL), expected())


@pytest.mark.parametrize("paths", COPIED_PATHS)
def test_a_changed_copy_that_leads_to_its_original_is_refused(expected, paths):
    copy_with_other_labels("data.yaml", paths)
    write("copy/data.yaml", Path("set/data.yaml").read_text() + "\n# changed")
    with pytest.raises(DarknetError, match=r"leads to .*set.*, but may be a changed copy of"):
        evaluate("copy", *MODEL)


def test_a_declaration_without_pictures_of_its_own_is_followed_and_the_folder_is_named(expected, caplog):
    ultralytics()
    write("set/data.yaml", f"path: {Path('set').absolute()}\nval: images/val\nnames: {OTHER_ORDER}")
    write("other/data.yaml", Path("set/data.yaml").read_text())
    with caplog.at_level(logging.INFO):
        assert_same(evaluate("other", *MODEL), expected())
    assert f"from {Path('set/images/val').absolute()}" in caplog.text


def test_a_set_may_declare_the_pictures_of_its_neighbour(expected):
    ultralytics()
    shutil.copytree("set", "other")
    shutil.rmtree("other/labels/val")
    train, val = Path("other/images/train").absolute(), Path("set/images/val").absolute()
    write("other/data.yaml", f"train: {train}\nval: {val}\nnames: {OTHER_ORDER}")
    assert_same(evaluate("other", *MODEL), expected())


def names_above(file):
    write_darknet("set/images/{}", "set/labels/{}")
    write(file, "\n".join(OTHER_ORDER))


def folders_of_any_name():
    write_darknet("set/site/{}_day", "set/site/{}_day")
    write("set/data.yaml", f"train: site/train_day\nval: site/val_day\nnames: {OTHER_ORDER}")


def list_in_a_subfolder():
    ultralytics()
    write("set/lists/mine.txt", "".join(f"../images/val/{name}.png\n" for name in "abc"))


@pytest.mark.parametrize(
    ("layout", "given"),
    [
        (ultralytics, "set/images/val"),
        (ultralytics, "set/images"),
        (roboflow, "set/val"),
        (roboflow, "set/val/images"),
        (folders_of_any_name, "set/site/val_day"),
        (list_in_a_subfolder, "set/lists/mine.txt"),
        (lambda: names_above("set/classes.txt"), "set/images/val"),
        (lambda: names_above("set/labels/classes.txt"), "set/images/val"),
    ],
)
def test_part_of_a_set_has_the_names_above_it(expected, layout, given):
    layout()
    assert_same(evaluate(given, *MODEL), expected())


def test_names_above_that_differ_from_a_folders_own_are_refused(expected):
    ultralytics()
    write("set/labels/val/classes.txt", "\n".join(spots.NAMES))
    with pytest.raises(DarknetError, match=r"both .*data\.yaml and .*classes\.txt"):
        evaluate("set/images/val", *MODEL)


def test_the_names_of_another_set_above_are_not_used(expected):
    ultralytics()
    write_darknet("set/mine", "set/mine", spots.NAMES)
    assert_same(evaluate("set/mine", *MODEL), expected("abcde"))


def test_pictures_with_no_label_file_are_counted(expected, caplog):
    ultralytics()
    for file in ("set/labels/val/b.txt", "set/labels/train/d.txt", "reference/b.txt"):
        Path(file).unlink()
    assert_same(evaluate("set", *MODEL), expected())
    assert "no label file, scored as background with no objects: 1, such as" in caplog.text


def test_pictures_with_no_label_in_another_format_are_left_out_and_counted(expected, caplog):
    voc()
    for name in "bd":
        Path(f"set/Annotations/{name}.xml").unlink()
    assert_same(evaluate("set", *MODEL), expected("ac"))
    assert "not scored, as they have no label: 1, such as" in caplog.text


def test_a_missing_picture_is_left_out_with_a_warning(expected, caplog):
    ultralytics()
    Path("set/images/val/b.png").unlink()
    assert_same(evaluate("set", *MODEL), expected("ac"))
    assert "b.txt: cannot find its picture" in caplog.text


def test_a_validation_split_that_repeats_the_training_one_is_not_exchanged_for_the_test_split(expected):
    ultralytics()
    write("set/data.yaml", f"train: images/val\nval: images/val\ntest: images/train\nnames: {OTHER_ORDER}")
    assert_same(evaluate("set", *MODEL), expected())


@pytest.mark.parametrize(("path", "message"), [("absent", "cannot find absent"), ("empty", "no pictures")])
def test_a_declared_split_that_is_not_there_is_not_exchanged_for_another(expected, path, message):
    ultralytics()
    Path("set/empty").mkdir()
    write("set/data.yaml", f"train: images/train\nval: {path}\nnames: {OTHER_ORDER}")
    with pytest.raises(DarknetError, match=message):
        evaluate("set", *MODEL)


def rename_classes(names):
    ultralytics()
    write("set/data.yaml", f"train: images/train\nval: images/val\nnames: {names}")


def test_another_spelling_of_a_name_matches(expected):
    rename_classes(["Blue", "RED", "gre_en"])
    assert_same(evaluate("set", *MODEL), expected())


def test_a_class_that_the_model_lacks_is_refused_and_both_remedies_work(expected):
    rename_classes(["navy", "red", "green"])
    with pytest.raises(DarknetError, match=r"(?s)'navy'.*'red', 'green', 'blue'.*-names FILE.*-classes"):
        evaluate("set", *MODEL)
    assert evaluate("set", *MODEL, ["red", "green", "navy"])["map"] == expected()["map"]
    assert_same(evaluate("set", *MODEL, classes=["red", "green"]), expected(classes=["red", "green"]))
    with pytest.raises(DarknetError, match=r"(?s)'navy'.*remove 'blue' from -classes"):
        evaluate("set", *MODEL, classes=["red", "blue"])


def test_chosen_classes_may_have_another_spelling(expected):
    ultralytics()
    assert_same(evaluate("set", *MODEL, classes=["RED", "Gre-en"]), expected(classes=[0, 1]))
    assert expected(classes="Red") == expected(classes=[0])


@pytest.mark.parametrize("names", [OTHER_ORDER, "other.names", "set/data.yaml"])
def test_the_models_names_in_another_order_are_refused(expected, names):
    ultralytics()
    write("other.names", "\n".join(OTHER_ORDER))
    with pytest.raises(
        DarknetError, match=r"'blue' as class 0, but the model, by spots\.names, has it as class 2"
    ):
        evaluate("set", *MODEL, names)


def test_a_data_yaml_may_give_the_models_names(expected):
    reference = expected()
    ultralytics()
    Path("spots.names").unlink()
    write("trained.yaml", f"names: {spots.NAMES}")
    assert_same(evaluate("set", *MODEL, "trained.yaml"), reference)
    assert evaluate("reference.data", *MODEL, "trained.yaml") == reference
    assert (
        "trained.yaml is a YAML file"
        in darknet("detect", *MODEL, "reference/a.png", "-names", "trained.yaml").err
    )


@pytest.mark.parametrize(
    ("in_data", "given"),
    [("other.names", None), ("spots.names", "other.names"), ("other.names", "spots.names")],
)
def test_a_data_file_goes_by_number_and_warns_of_another_order(expected, in_data, given, caplog):
    by_number = expected()["map"]
    assert "matched by number" not in caplog.text
    write("other.names", "\n".join(OTHER_ORDER))
    write("other.data", f"names={in_data}\nvalid=reference.txt")
    assert evaluate("other.data", *MODEL, given)["map"] == by_number
    assert "matched by number" in caplog.text


def test_a_data_file_is_compared_with_the_names_in_a_gguf(expected, caplog):
    expected()
    convert(*MODEL, out="model.gguf")
    write("spots.names", "\n".join(OTHER_ORDER))
    evaluate("reference.data", "model.gguf")
    assert "'blue' as class 0, but the model has it as class 2" in caplog.text


def test_cocos_names_are_assumed_only_for_names_that_are_mostly_cocos():
    task = SimpleNamespace(names=None, classes=80)
    network = SimpleNamespace(task=task, cfg_path=Path("a.cfg"), weights_path=Path("a.weights"))
    coco_names = sorted(COCO_NAMES.read_text().splitlines())
    assert "a COCO model has it as class 4" in describe_renumbering(coco_names, "a.txt", network)
    assert describe_renumbering(["dog", *(f"breed {at}" for at in range(79))], "a.txt", network) is None
    network.weights_path = None  # as during training
    assert describe_renumbering(coco_names, "a.txt", network) is None


def test_given_names_are_the_models_and_do_not_renumber_the_set(expected):
    ultralytics()
    assert_same(evaluate("set/data.yaml", *MODEL, "spots.names"), expected())


def test_given_names_settle_two_lists_that_differ(expected, caplog):
    write_darknet("set", "set", spots.NAMES)
    write("set/classes.txt", "\n".join(spots.NAMES))
    write("set/old.names", "\n".join(OTHER_ORDER))
    with pytest.raises(DarknetError, match="-names FILE"):
        evaluate("set", *MODEL)
    assert_same(evaluate("set", *MODEL, "spots.names"), expected("abcde"))
    assert "class numbers go by spots.names" in caplog.text


def test_a_class_that_the_set_lacks_is_warned_of(expected, caplog):
    spots.write_picture("set/a.png", (0, 0, RED), size=(WIDTH, HEIGHT))
    write("set/a.xml", voc_text([("red", cell(0, 0))]))
    assert evaluate("set", *MODEL)["map"] == pytest.approx(1 / 3)
    assert "score 0 unless -classes leaves them out: 'green', 'blue'" in caplog.text


def test_a_set_without_names_goes_by_number_with_a_warning(expected, caplog):
    write_darknet("set", "set", spots.NAMES)
    assert_same(evaluate("set", *MODEL), expected("abcde"))
    assert "set has no class names" in caplog.text
    write("set/a.txt", "3 .5 .5 .1 .1")
    with pytest.raises(DarknetError, match="class 3, counting from 0, but the model has only 3 classes"):
        evaluate("set", *MODEL)


def test_a_model_without_names_goes_by_number_with_a_warning(expected, caplog):
    reference = expected()
    Path("spots.names").unlink()
    write_darknet("set/images/{}", "set/labels/{}", spots.NAMES)
    write("set/data.yaml", f"train: images/train\nval: images/val\nnames: {spots.NAMES}")
    assert_same(evaluate("set", *MODEL), reference)
    assert "the model has no class names" in caplog.text


def test_a_model_without_names_is_not_matched_to_names_in_alphabetical_order(expected):
    Path("spots.names").unlink()
    voc()
    with pytest.raises(DarknetError, match="the model has 3 classes but no class names; give"):
        evaluate("set", *MODEL)


def test_a_difficult_object_need_not_be_found(expected):
    voc()
    write("set/Annotations/b.xml", voc_text([*SCENES["b"][2], ("blue", cell(1, 1))], difficult=["blue"]))
    report = evaluate("set", *MODEL)
    assert report["truths"] == expected()["truths"]
    assert report["detections"] == expected()["detections"] - 1


@pytest.mark.parametrize("layout", [ultralytics, voc, coco])
def test_an_unreadable_picture_raises_or_counts_as_missed(expected, layout):
    layout()
    for picture in (*Path("set").rglob("[ad].png"), Path("reference/a.png")):
        picture.write_text("not a picture")
    with pytest.raises(DarknetError, match=r"a\.png"):
        evaluate("set", *MODEL)
    errors = []
    assert_same(evaluate("set", *MODEL, on_error=errors.append), expected(on_error=lambda error: None))
    assert len(errors) == 1  # The training picture is never opened.


@pytest.mark.parametrize("given", ["set", "set/data.yaml", "set/images/val", "reference.data"])
def test_a_change_of_directory_during_the_call_changes_nothing(expected, given, monkeypatch):
    ultralytics()
    wanted = expected()
    Path("elsewhere").mkdir()

    def move_away_and_predict(*arguments):
        monkeypatch.chdir("elsewhere")
        return predict_each(*arguments)

    monkeypatch.setattr("darknet_py.evaluation.scoring.predict_each", move_away_and_predict)
    assert_same(evaluate(given, *MODEL), wanted)


def test_a_picture_with_a_faulty_label_is_left_out_with_a_warning(expected, caplog):
    ultralytics()
    write("set/labels/val/b.txt", "0 .5 .5 .1")
    assert_same(evaluate("set", *MODEL), expected("ac"))
    assert "b.txt:1" in caplog.text and "pictures not scored" in caplog.text


def test_format_chooses_between_labels_that_differ(expected):
    labelme()
    write("set/val/a.xml", voc_text([("red", cell(3, 0))]))
    with pytest.raises(DarknetError, match="-format labelme"):
        evaluate("set", *MODEL)
    run = darknet("detector", "map", "set", *MODEL, "-format", "labelme", "-json")
    assert_same(json.loads(run.out), expected())


def test_a_plot_never_replaces_one_of_the_sets_pictures(expected):
    pytest.importorskip("matplotlib")
    ultralytics()
    before = contents("set")
    for picture in ("set/images/val/a.png", "set/images/train/d.png"):
        run = darknet("detector", "map", "set", *MODEL, "-plot", picture)
        assert run.status == 1 and "also an input" in run.err
    assert contents("set") == before


def write_class_folders(folder, **colours):
    for name, shades in colours.items():
        Path(folder, name).mkdir(parents=True)
        for number, shade in enumerate(shades):
            cv2.imwrite(f"{folder}/{name}/{number}.png", np.full((8, 8, 3), shade, np.uint8))


@pytest.fixture
def classifier(tmp_path):
    return write_colour_classifier(tmp_path)[:2]


def test_a_classifiers_classes_are_its_folders(classifier):
    write_class_folders("set", blue=[BLUE], red=[RED, RED, GREEN])
    write("set.data", "labels=colour.names\nvalid=set")
    assert (
        evaluate("set", *classifier)
        == evaluate("set.data", *classifier)
        == {"top_1": 0.75, "top_k": 0.75, "k": 1}
    )
    run = darknet("classifier", "valid", "set", *classifier, "-t", 3)
    assert run.out.endswith("3: top 1: 0.750000, top 3: 1.000000\n")


def test_a_classifier_is_scored_on_the_validation_folder(classifier):
    write_class_folders("set/train", red=[GREEN])
    write_class_folders("set/test", red=[RED, GREEN])
    assert evaluate("set", *classifier)["top_1"] == 0.5
    write_class_folders("set/val", green=[GREEN])
    assert evaluate("set", *classifier)["top_1"] == 1
    assert evaluate("set", *classifier, split="test")["top_1"] == 0.5
    assert "top 1: 0.000000" in darknet("classifier", "valid", "set", *classifier, "-split", "train").out
    write_class_folders("set/valid", green=[RED])
    with pytest.raises(DarknetError, match="could be the split to score"):
        evaluate("set", *classifier)


def test_a_classifier_warns_of_a_detectors_settings_and_refuses_its_label_formats(classifier, caplog):
    write_class_folders("set", red=[RED], blue=[RED])
    report = evaluate("set", *classifier, classes=["red"], tile=True, nms=0.3, letter_box=False)
    assert report["top_1"] == 0.5
    assert "ignores them: letter_box, nms, classes, tile" in caplog.text
    with pytest.raises(DarknetError, match="for a detector's labels"):
        evaluate("set", *classifier, format="voc")


def test_a_classifiers_names_in_another_order_are_refused(classifier):
    write_class_folders("set", red=[RED])
    with pytest.raises(DarknetError, match="'blue' as class 0"):
        evaluate("set", *classifier, OTHER_ORDER)


def test_a_class_may_have_the_name_of_a_split(classifier):
    write_class_folders("set", train=[RED], test=[GREEN, RED, RED])
    assert evaluate("set", *classifier, ["train", "test", "bus"])["top_1"] == 0.5


def test_a_folder_that_is_no_class_of_the_model_is_refused(classifier):
    write_class_folders("set", red=[RED], navy=[BLUE])
    with pytest.raises(DarknetError, match=r"(?s)'navy'.*'red', 'green', 'blue'.*rename the folders"):
        evaluate("set", *classifier)
    with pytest.raises(DarknetError, match="a subfolder that has the class's name"):
        evaluate("set/red", *classifier)
