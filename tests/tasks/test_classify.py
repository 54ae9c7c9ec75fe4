"""`Classifier`, its commands, and `rnn generate`."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet
from support.spots import BLUE, GREEN, RED
from support.system import needs_posix
from support.tiny_models import COLOURS, write_colour_classifier, write_tree_classifier, write_weights

from darknet_py import Classifier, DarknetError, Detector, evaluate, load_network
from darknet_py.tasks import classifier
from darknet_py.tasks.text import generate

MODEL = "colour.cfg", "colour.weights"
SURE = np.exp(4) / (np.exp(4) + 2)  # for a pure colour


def plain(colour):
    return np.full((16, 16, 3), colour, np.uint8)


def flag():
    """Green, between red bands that a centre crop leaves out."""
    picture = np.full((16, 64, 3), RED, np.uint8)
    picture[:, 20:44] = GREEN
    return picture


@pytest.fixture(autouse=True)
def folder(tmp_path):
    write_colour_classifier(tmp_path)
    Path("set").mkdir()
    for name, picture in {"red": plain(RED), "blue": plain(BLUE), "green": flag()}.items():
        cv2.imwrite(f"set/{name}.png", picture)


def test_a_classification(backend):
    best = Classifier(*MODEL, backend=backend)(plain((0, 51, 255)))
    expected = np.exp([4, 0.8, 0]) / np.exp([4, 0.8, 0]).sum()
    assert (len(best), best.names, best.class_id.tolist()) == (3, COLOURS, [0, 1, 2])
    np.testing.assert_allclose(best.confidence, expected, rtol=1e-5)
    assert best[-1].names == ["blue"] and best[best.confidence > 0.5].names == ["red"]
    assert [row.names[0] for row in best[1:]] == ["green", "blue"]
    assert repr(best[:1]) == "<Classification: red 94%>"
    assert json.loads(best[0].to_json()) == {
        "classes": [{"class_id": 0, "name": "red", "confidence": pytest.approx(expected[0], abs=1e-5)}]
    }


def test_the_dialect_picks_the_fit():
    assert Classifier(*MODEL, dialect="pjreddie")(flag()).names[0] == "red"
    assert Classifier(*MODEL, dialect="alexeyab")(flag()).confidence[0] == pytest.approx(SURE)
    assert Classifier(*MODEL, fit="square")(flag()).names[0] == "green"


def test_streaming_a_pickled_classifier():
    classifier = pickle.loads(pickle.dumps(Classifier(*MODEL, top=1, fit="square")))
    assert [best.names for best in classifier.stream("set", batch=2)] == [["blue"], ["green"], ["red"]]


def test_drawing_labels_a_copy():
    picture = np.zeros((200, 300, 3), np.uint8)
    best = Classifier(*MODEL)(picture)
    best.save("drawn.png")
    assert not picture.any() and cv2.imread("drawn.png")[4:12, 4:60].any()
    assert best._repr_jpeg_().startswith(b"\xff\xd8")


def test_what_is_not_a_classifier_or_a_setting():
    with pytest.raises(DarknetError, match="darknet detect"):
        Classifier(*spots.write_model("."))
    for wrong in ({"top": 0}, {"fit": "crop"}, {"names": ["one"]}):
        with pytest.raises(DarknetError):
            Classifier(*MODEL, **wrong)


def test_a_tree_multiplies_down_its_paths():
    model = write_tree_classifier(".")
    assert darknet("classify", *model, "set/red.png", "-t", 2).out == "45.00%: dog\n40.00%: plant\n"
    assert darknet("classify", *model, "set/red.png", "-t", 2, "-dialect", "alexeyab").out.endswith(
        "0, animal: 0.600000, parent: Root \n3, dog: 0.450000, parent: animal \n"
    )
    Path("valid.txt").write_text("set/plant.png")
    Path("set/red.png").rename("set/plant.png")
    Path("leaves.txt").write_text("cat\nplant\n")
    for more, accuracy in (("", "0.000000"), ("leaves=leaves.txt", "1.000000")):
        Path("life.data").write_text(f"labels=life.names\nvalid=valid.txt\n{more}")
        run = darknet("classifier", "valid", "life.data", *model, "-dialect", "alexeyab")
        assert run.out == f"0: top 1: {accuracy}, top 1: {accuracy}\n"


@pytest.mark.parametrize(
    "line", ["predict {} set/green.png", "predict {} set/green.png -t 3", "predict {}", "valid {}"]
)
def test_the_text_is_pjreddies(tool, line):
    cv2.imwrite("set/red_mislabelled.png", plain((0, 255, 51)))
    Path("valid.txt").write_text("set/red.png\nset/red_mislabelled.png\nset/green.png\nset/blue.png\n")
    words, typed = (
        ["classifier", *line.format("colour.data colour.cfg colour.weights").split()],
        "set/green.png\n",
    )
    c = subprocess.run(
        [tool("/usr/bin/darknet"), *words], input=typed, capture_output=True, text=True, check=True
    )
    assert darknet(*words, stdin=typed).out == c.stdout


def test_the_text_of_alexeyabs():
    run = darknet("classifier", "predict", "colour.data", *MODEL, "set/red.png", "-dialect", "alexeyab")
    form = (
        rf"8 8\nset/red.png: Predicted in [\d.]+ milli-seconds.\nred: {SURE:f}\ngreen: {(1 - SURE) / 2:f}\n"
    )
    assert re.fullmatch(form, run.out)


def test_many_pictures_as_json_with_one_bad():
    run = darknet("classify", *MODEL, "absent.png", "set", "-json")
    assert run.status == 1 and "absent.png" in run.err
    assert [Path(json.loads(line)["filename"]).stem for line in run.out.splitlines()] == sorted(COLOURS)
    assert (
        json.loads(darknet("classify", *MODEL, "-json", stdin="set/red.png\n").out)["classes"][0]["name"]
        == "red"
    )


def test_a_folder_is_classified_in_batches(monkeypatch):
    singly, sizes, stack = darknet("classify", *MODEL, "set").out, [], classifier.stack_inputs
    monkeypatch.setattr(classifier, "stack_inputs", lambda batch: sizes.append(len(batch)) or stack(batch))
    assert darknet("classify", *MODEL, "set", "-batch", 2).out == singly
    assert sizes == [2, 1]


def test_evaluate_gives_a_classifiers_accuracy():
    cv2.imwrite("set/red_mislabelled.png", plain((0, 255, 51)))  # green, and then red
    Path("valid.txt").write_text("set/red.png\nset/red_mislabelled.png\n")
    assert evaluate("colour.data", *MODEL) == {"top_1": 0.5, "top_k": 1, "k": 2}
    assert evaluate("colour.data", *MODEL, top=1)["top_k"] == 0.5


@needs_posix("links")
def test_a_label_in_the_sets_folder_is_not_a_pictures(tmp_path, monkeypatch):
    Path("valid.txt").write_text("set/blue.png\n")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/fred").symlink_to(tmp_path)
    monkeypatch.chdir("elsewhere")
    run = darknet("classifier", "valid", *(f"fred/colour.{end}" for end in ("data", "cfg", "weights")))
    assert run.out.endswith("0: top 1: 1.000000, top 2: 1.000000\n")


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
@pytest.mark.parametrize("digit", "35")
def test_mnist_reads_the_digit(shared, backend, dialect, digit):
    model = [shared / f"models/community/mnist-lenet.{end}" for end in ("cfg", "weights")]
    best = Classifier(*model, dialect=dialect, backend=backend)(shared / f"images/digit{digit}.png")
    assert best.names[0] == digit and best.confidence[0] > 0.99


def community(shared, name):
    return [shared / f"models/community/{name}.{end}" for end in ("cfg", "weights")]


def test_cifar_gives_pjreddies_text(shared, tool):
    model = community(shared, "cifar-minin")
    Path("cifar.data").write_text(f"names={model[0].with_suffix('.names')}\ntop=3\n")
    words = ["classifier", "predict", "cifar.data", *model, shared / "images/horses.jpg"]
    c = subprocess.run([tool("/usr/bin/darknet"), *words], capture_output=True, text=True, check=True)
    assert darknet(*words, "-dialect", "pjreddie").out == c.stdout


@pytest.mark.parametrize("name", ["himax-person", "yoloface-50k", "ttt4"])
def test_the_community_detectors_run(shared, name):
    fast, plain = (
        Detector(*community(shared, name), thresh=0.01, backend=backend)(shared / "images/person.jpg")
        for backend in ("auto", "reference")
    )
    assert len(plain) and fast.names == plain.names
    np.testing.assert_allclose(fast.xyxy, plain.xyxy, atol=0.5)


def write_speller(symbols, logits):
    """A recurrent network whose state is the last symbol, and whose row N of `logits` follows symbol N."""
    Path("text.cfg").write_text(
        f"[net]\ninputs={symbols}\n[rnn]\noutput={symbols}\nhidden={symbols}\nactivation=linear\n[softmax]\n"
    )
    none, same = np.zeros(symbols), np.eye(symbols)
    return "text.cfg", write_weights("text.weights", none, same, none, 0 * same, none, np.transpose(logits))


def run_generate(*args):
    """In a process of its own, as the text is bytes."""
    line = [sys.executable, "-m", "darknet_py", "rnn", "generate", *map(str, args)]
    return subprocess.run(line, capture_output=True, check=True).stdout


def test_generated_text_is_pjreddies_when_it_is_certain(tool):
    model = write_speller(256, 50 * np.roll(np.eye(256), 1, axis=1))
    flags = ["-seed", "Hx", "-len", "20"]
    c = subprocess.run([tool("/usr/bin/darknet"), "rnn", "generate", *model, *flags], capture_output=True)
    assert run_generate(*model, *flags) == c.stdout == b"H" + bytes(range(120, 141)) + b"\n"


def test_tokens_name_the_symbols():
    model = write_speller(3, 50 * np.roll(np.eye(3), 1, axis=1))
    Path("words.txt").write_bytes("été\r\n<NEWLINE>\r\nsun".encode())
    assert run_generate(*model, "-seed", "", "-len", 3, "-tokens", "words.txt").decode() == "\n sun été \n"
    assert "byte 10" in darknet("rnn", "generate", *model).err
    assert "does not predict text" in darknet("rnn", "generate", *MODEL).err


@pytest.mark.parametrize(("temperature", "share"), [(1, 3 / 4), (0.5, 9 / 10)])
def test_temperature_sharpens_the_draw(backend, temperature, share):
    model = write_speller(3, [np.log([3, 1, 1e-5])] * 3)

    def drawn(seed, count):
        symbols = generate(load_network(*model, backend=backend), [0], temperature, seed)
        return [next(symbols) for _ in range(count)]

    symbols = drawn(1, 1000)
    assert symbols.count(0) / 1000 == pytest.approx(share, abs=0.04)
    assert drawn(1, 60) == symbols[:60] != drawn(2, 60)
