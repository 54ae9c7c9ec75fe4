"""Tiles, and suppression across classes."""

import json
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import spots
from support.command_line import darknet

from darknet_py import DarknetError, Detector
from darknet_py.vision.tiles import Sightings, joined, tiles_over

WHOLE, LEFT, MIDDLE, RIGHT = (0, 0, 250, 100), (0, 0, 100, 100), (75, 0, 175, 100), (150, 0, 250, 100)


def seen(view, *rows):
    """A row is left, top, right, bottom, confidence and class."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Sightings(view, table[:, :4], table[:, 4], table[:, 5].astype(np.intp))


def objects(*views, agnostic=False):
    return np.column_stack(joined(views, agnostic)).astype(float).round(3).tolist()


@pytest.mark.parametrize("size", [(101, 60), (175, 61), (176, 30), (1000, 777)])
def test_tiles_cover_the_picture_and_overlap_by_a_quarter(size):
    tiles = np.array(tiles_over(size, (100, 60)))
    for axis, side in enumerate((100, 60)):
        starts, ends = np.unique(tiles[:, axis]), np.unique(tiles[:, axis + 2])
        assert (starts[0], ends[-1]) == (0, size[axis])
        assert (ends - starts == min(side, size[axis])).all()
        assert (ends[:-1] - starts[1:] >= side / 4).all()


def test_pieces_are_joined_across_two_seams():
    pieces = [seen(LEFT, [40, 20, 100, 60, 0.6, 0]), seen(MIDDLE, [75, 20, 175, 60, 0.5, 0])]
    assert objects(seen(WHOLE), *pieces, seen(RIGHT, [150, 20, 220, 60, 0.7, 0])) == [
        [40, 20, 220, 60, 0.7, 0]
    ]


def test_a_piece_does_not_shorten_the_box_of_a_view_that_saw_it_all():
    views = seen(WHOLE), seen(LEFT, [85, 20, 99, 60, 0.9, 0]), seen(MIDDLE, [85, 20, 140, 60, 0.5, 0])
    assert objects(*views) == [[85, 20, 140, 60, 0.9, 0]]


def test_only_a_piece_that_is_left_over_loses_confidence():
    at_the_seam, at_the_edge = [60, 20, 100, 60, 0.8, 0], [0, 0, 30, 100, 0.6, 0]
    assert objects(seen(WHOLE), seen(LEFT, at_the_seam, at_the_edge)) == [
        at_the_edge,
        [60, 20, 100, 60, 0.4, 0],
    ]


def test_a_small_object_inside_a_large_one_is_kept():
    large, small = [10, 5, 240, 95, 0.9, 0], [30, 30, 50, 60, 0.8, 0]
    assert objects(seen(WHOLE, large), seen(LEFT, small)) == [large, small]


def test_one_blurred_box_does_not_join_two_that_a_tile_tells_apart():
    pair = seen(LEFT, [20, 20, 41, 60, 0.9, 0], [41, 20, 60, 60, 0.8, 0])
    assert len(objects(seen(WHOLE, [20, 20, 60, 60, 0.3, 0]), pair)) == 2


def test_classes_are_joined_only_if_agnostic():
    views = seen(WHOLE, [20, 20, 40, 60, 0.5, 1]), seen(LEFT, [20, 20, 40, 60, 0.9, 2])
    assert len(objects(*views)) == 2
    assert objects(*views, agnostic=True) == [[20, 20, 40, 60, 0.9, 2]]


@pytest.fixture
def model():
    """With far.png, whose one red pixel falls between those that the shrunken picture is made of."""
    picture = np.zeros((320, 320, 3), np.uint8)
    picture[16, 16] = spots.RED
    cv2.imwrite("far.png", picture)
    return spots.write_model(".")


def test_tiles_find_what_shrinking_loses(model):
    assert not Detector(*model)("far.png")
    found = Detector(*model, tile=True)("far.png")
    assert found.names == ["red"]
    np.testing.assert_allclose(found.xyxy, [[16, 16, 24, 24]], atol=1e-4)
    np.testing.assert_allclose(found.confidence, spots.CONFIDENCE, rtol=1e-6)


def test_a_picture_within_one_tile_is_left_as_it_was(model):
    picture = spots.picture((0, 0, spots.YELLOW), (2, 1, spots.BLUE))
    assert Detector(*model, tile=(128, 200))(picture).to_json() == Detector(*model)(picture).to_json()


def test_memory_does_not_grow_with_the_tiles(model):
    detector, picture = Detector(*model, tile=(200, 200)), np.zeros((2000, 2000, 3), np.uint8)
    tracemalloc.start()
    assert not detector(picture)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 169 * 3 * 32 * 32 * 4 / 2  # half of all the tiles' inputs


def test_too_many_tiles_are_refused(model):
    with pytest.raises(DarknetError, match="over the limit of 10,000"):
        Detector(*model, tile=(2, 2))("far.png")


@pytest.mark.parametrize(
    "line", ["-tile far.png", "far.png -tile", "-tile 32 far.png", "--tile=32x32 far.png"]
)
def test_the_flag_takes_a_size_or_none(model, line):
    run = darknet("detect", *model, *line.split(), "-out", "-")
    assert [found["name"] for found in json.loads(run.out)[0]["objects"]] == ["red"]
    assert "-tile" not in run.err


def test_a_picture_that_is_shrunk_far_gets_one_hint(model):
    assert darknet("detect", *model, "far.png", "far.png").err.count("shrunk 10 times; -tile") == 1
    assert "-tile" not in darknet("detect", *model, spots.write_picture("near.png")).err


def test_agnostic_nms_leaves_an_object_its_best_class():
    model = spots.write_model(".", side=32)  # so that boxes of neighbouring cells have an IoU of 0.6
    picture = spots.picture((1, 1, (0, 200, 255)), (2, 1, (220, 0, 0)))
    assert sorted(Detector(*model)(picture).names) == ["blue", "green", "red"]
    assert Detector(*model, agnostic_nms=True)(picture).names == ["red"]
    assert Detector(*model, agnostic_nms=True, nms=0)(picture).names == ["red", "blue"]
    assert Detector(*model, agnostic_nms=True, classes=["blue"])(picture).names == ["blue"]
    assert not Detector(*model, agnostic_nms=True)(spots.picture())


def test_map_measures_with_tiles(model):
    Path("far.txt").write_text("0 0.0625 0.0625 0.025 0.025")
    Path("list.txt").write_text("far.png")
    Path("set.data").write_text("valid=list.txt")
    line = "detector", "map", "set.data", *model, "-json"
    assert [json.loads(darknet(*line, *more).out)["tp"] for more in ([], ["-tile"])] == [0, 1]
