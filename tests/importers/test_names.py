from pathlib import Path
from types import SimpleNamespace

import pytest

from darknet_py import DarknetError
from darknet_py.importers.names import class_ids, class_names

MODEL = SimpleNamespace(task=SimpleNamespace(names=()), cfg_path="model.cfg", weights_path=None)


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "text", ["犬\ntraffic light\n", "\ufeff犬 \r\n\ttraffic light", "\n犬\n\ntraffic light\n\n\n"]
)
def test_a_names_file_as_people_save_it(caplog, text):
    assert class_names(MODEL, 2, write("a.names", text)) == ("犬", "traffic light")
    assert not caplog.records


def test_a_blank_line_holds_a_class_when_the_count_says_so():
    assert class_names(MODEL, 3, write("a.names", "a\n\nc\n")) == ("a", "1", "c")


def test_too_few_names_is_an_error_and_too_many_a_warning(caplog):
    write("a.names", "a\nb\n")
    with pytest.raises(DarknetError, match=r"a\.names has 2 names, but the model has 3 classes"):
        class_names(MODEL, 3, "a.names")
    assert class_names(MODEL, 1, "a.names") == ("a",)
    assert "has 2 names" in caplog.text


def test_names_are_looked_for_in_order(caplog):
    caplog.set_level("INFO")
    assert class_names(MODEL, 80)[16] == "dog"
    assert class_names(MODEL, 2) == ("0", "1")
    assert "-names" in caplog.text
    write("model.names", "beside\n")
    assert class_names(MODEL, 1) == ("beside",)
    embedded = SimpleNamespace(
        task=SimpleNamespace(names=("inside",)), cfg_path="model.gguf", weights_path=None
    )
    assert class_names(embedded, 1) == ("inside",)
    assert class_names(embedded, 1, write("a.data", "names=model.names")) == ("beside",)


def test_classes_by_name_or_number():
    assert class_ids(["cat", "2", 0], ["dog", "cat", "cow"]) == [1, 2, 0]
    assert class_ids(["1"], ["1", "2"]) == [0]
    for word, remedy in [("dgo", "did you mean 'dog'"), ("7", "'dog' or 0"), (-1, "'dog' or 0")]:
        with pytest.raises(DarknetError, match=remedy):
            class_ids([word], ["dog"])
