from pathlib import Path

import numpy as np
import pytest

from darknet_py import DarknetError
from darknet_py.vision.drawing import Style, class_colour, draw_boxes

DEJAVU = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")


@pytest.fixture
def font():
    pytest.importorskip("PIL")
    return DEJAVU if DEJAVU.exists() else pytest.skip("needs fonts-dejavu-core")


def drawn(box, name="dog", size=(320, 240), **style):
    canvas = np.full((size[1], size[0], 3), 128, np.uint8)
    draw_boxes(canvas, np.array([box], np.float32), np.array([0]), np.array([0.9]), [name], Style(**style))
    return canvas


def lettering(canvas):
    """The rows and columns that hold dark ink."""
    return (canvas.max(axis=2) < 100).nonzero()


def test_the_outline_is_on_the_box_and_the_inside_is_untouched():
    canvas = drawn([100, 100, 200, 180])
    for x, y in [(100, 140), (199, 140), (150, 179)]:
        assert tuple(canvas[y, x]) == class_colour(0)
    assert (canvas[104:176, 104:196] == 128).all()
    assert (canvas[180:] == 128).all()


@pytest.mark.parametrize(
    "box", [[-50, -50, 20, 20], [310, 0, 400, 30], [315, 235, 500, 500], [-9, -9, 999, 999]]
)
def test_a_label_at_the_edge_is_whole(box):
    assert len(lettering(drawn(box))[0]) == len(lettering(drawn([100, 100, 200, 180]))[0]) > 0


def test_lettering_and_lines_suit_the_box_in_a_large_picture():
    small, large = (drawn([500, 500, 500 + side, 500 + side], size=(4000, 4000)) for side in (60, 2000))
    assert 8 <= np.ptp(lettering(small)[0]) < 60 / 3
    assert 4000 / 60 < np.ptp(lettering(large)[0]) < 4000 / 30
    assert (small[530, :530] != 128).any(axis=1).sum() <= 3 < (large[1500, :1500] != 128).any(axis=1).sum()


def test_a_middling_box_in_a_large_picture_is_not_buried():
    label = drawn([500, 500, 1100, 1100], size=(4000, 3000))[:500, 500]
    assert 0 < (label != 128).any(axis=1).sum() < 600 / 10


def test_the_line_width_can_be_set_and_the_labels_hidden():
    expected = np.full((240, 320, 3), 128, np.uint8)
    expected[100:180, 100:200], expected[107:173, 107:193] = class_colour(0), 128
    assert (drawn([100, 100, 200, 180], line_width=7, labels=False) == expected).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 400), (400, 3), (28, 28)])
def test_tiny_pictures_are_drawn_on(size):
    assert (drawn([0, 0, *size], "a long name " * 40, size) != 128).any()


def test_a_name_without_glyphs_is_drawn_as_its_number(font):
    box = [100, 100, 200, 180]
    assert (drawn(box, "собака") == drawn(box, "0")).all()
    assert (drawn(box, "犬", font=font) == drawn(box, "0", font=font)).all()
    assert (drawn(box, "собака", font=font) != drawn(box, "0", font=font)).any()


def test_a_file_that_is_not_a_font_is_refused(tmp_path, font):
    (tmp_path / "fake.ttf").write_text("no")
    with pytest.raises(DarknetError, match=r"fake\.ttf is not a font"):
        drawn([0, 0, 9, 9], font=tmp_path / "fake.ttf")
