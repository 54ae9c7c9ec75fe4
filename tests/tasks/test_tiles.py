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
from darknet_py.vision.tiles import ViewDetections, least_support, merge_views, tiles_over

WHOLE, LEFT, MIDDLE, RIGHT = (0, 0, 250, 100), (0, 0, 100, 100), (75, 0, 175, 100), (150, 0, 250, 100)


def seen(view, *rows):
    """A row is left, top, right, bottom, confidence and class."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return ViewDetections(view, table[:, :4], table[:, 4], table[:, 5].astype(np.intp))


def objects(*views, agnostic=False, nms=0):
    return np.column_stack(merge_views(views, 0, nms, agnostic)).astype(float).round(3).tolist()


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
        [40, 20, 220, 60, 0.65, 0]
    ]


def test_a_piece_does_not_shorten_the_box_of_a_view_that_saw_it_all():
    views = seen(WHOLE), seen(LEFT, [85, 20, 99, 60, 0.9, 0]), seen(MIDDLE, [85, 20, 140, 60, 0.5, 0])
    assert objects(*views) == [[85, 20, 140, 60, 0.7, 0]]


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


def test_parts_neither_shrink_nor_replace_an_object_that_is_larger_than_a_tile():
    large, head = [10, 10, 150, 90, 0.3, 0], [30, 20, 95, 80, 0.9, 1]
    assert objects(seen(WHOLE, large), seen(LEFT, head), agnostic=True) == [[10, 10, 150, 90, 0.6, 0]]
    # Too weak to join these pieces, and close enough to their sum to be suppressed by it.
    weak = [10, 10, 240, 90, 0.1, 0]
    pieces = seen(LEFT, [20, 20, 100, 80, 0.9, 0]), seen(MIDDLE, [75, 20, 170, 80, 0.9, 0])
    assert weak in objects(seen(WHOLE, weak), *pieces, nms=0.45)


def random_views(random):
    """A crowd as a poor detector sees it: cut short, doubled, misnamed, and with many equal confidences."""
    size = random.integers(120, 300, 2).tolist()
    centres, sides = random.uniform(0, size, (25, 2)), np.exp(random.uniform(2, 5.3, (25, 2)))
    truths = np.hstack([centres - sides / 2, centres + sides / 2]).clip(0, size * 2)
    for view in [(0, 0, *size), *tiles_over(size, (100, 100))]:
        boxes = random.choice(truths, 40).clip(view[:2] * 2, view[2:] * 2)
        boxes += random.normal(0, 0.05, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        rows = np.column_stack([boxes, (random.integers(1, 21, 40) / 20) ** 3, random.integers(0, 2, 40)])
        yield seen(view, *rows[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)])


def merged_at(views, thresh, agnostic):
    """From only what a detector would pass on."""
    least = least_support(thresh)
    passed = [
        ViewDetections(view, *(each[columns[1] > least] for each in columns)) for view, *columns in views
    ]
    return np.column_stack(merge_views(passed, thresh, 0.45, agnostic))


@pytest.mark.parametrize("seed", range(30))
def test_in_random_crowds_a_threshold_only_filters_and_large_objects_keep_their_boxes(seed):
    random = np.random.default_rng(seed)
    views, agnostic = list(random_views(random)), seed % 3 == 0
    everything = merged_at(views, 0, agnostic)
    for thresh in [0.001, 0.008, 0.125, 1, *random.uniform(size=3), *random.choice(everything[:, 4], 3)]:
        thresh = float(np.float32(thresh))
        expected = everything[everything[:, 4] > thresh]
        np.testing.assert_array_equal(merged_at(views, thresh, agnostic), expected)
    whole, xyxy, confidence, _ = views[0]
    inside = xyxy.clip(0, whole[2:] * 2)
    is_large = (inside[:, 2:] - inside[:, :2] > 100).any(axis=1)
    for box, least in zip(xyxy[is_large], confidence[is_large], strict=True):
        assert everything[np.abs(everything[:, :4] - box).max(axis=1) < 1e-3, 4].max(initial=0) >= least


@pytest.mark.parametrize("settings", [{}, {"agnostic_nms": True}, {"letter_box": True, "nms": 0}])
def test_in_a_photo_a_threshold_only_filters_and_large_objects_keep_their_boxes(shared, settings):
    model = [shared / f"models/yolo-fastest-1.1.{end}" for end in ("cfg", "weights")]
    photo = cv2.imread(str(shared / "images/horses.jpg"))
    detector = Detector(*model, tile=(280, 280), size=(192, 192), **settings)
    everything = detector(photo, 0.005)
    for thresh in (0.02, 0.1, 0.25, 0.5):
        assert detector(photo, thresh).to_dicts() == everything[everything.confidence > thresh].to_dicts()
    whole = Detector(detector.network, **settings)(photo, 0.1)
    large = whole.xyxy[np.diff(whole.xyxy[:, ::2].clip(0, photo.shape[1]))[:, 0] > 280]
    assert len(large) and (np.abs(large[:, None] - everything.xyxy).max(axis=2).min(axis=1) < 0.01).all()


def test_the_threshold_does_not_decide_between_equal_scores():
    model = spots.write_model(".", side=32)  # so that boxes of neighbouring cells have an IoU of 0.6
    picture = np.zeros((32, 64, 3), np.uint8)
    picture[12, 4], picture[12, 12] = (255, 0, 75), (255, 75, 0)  # equally blue, with a faint second class
    detector = Detector(*model, tile=True, classes=["blue"])
    results = [detector(picture, thresh) for thresh in (0.01, 0.97)]
    assert results[1] and results[0][results[0].confidence > 0.97].to_dicts() == results[1].to_dicts()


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
