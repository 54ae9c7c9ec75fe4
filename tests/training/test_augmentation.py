"""Boxes must land on the pixels that they labelled, so these tests look for the pixels."""

import colorsys
from contextlib import closing

import cv2
import numpy as np
import pytest
from support.training import cfg_text, write_scene

from darknet_py import DarknetError
from darknet_py.dialects import ALEXEYAB
from darknet_py.formats.cfg import parse_cfg
from darknet_py.formats.labels import NO_TRUTHS, Truths
from darknet_py.layers.model import build_model
from darknet_py.training.augmentation import Augmentation, Rectangle, Sample, adjust_colours, crop_and_resize
from darknet_py.training.batches import BatchLoader
from darknet_py.training.schedule import LearningRateSchedule

SIZE = 192, 128
RECTANGLES = [(20, 30, 100, 90), (150, 10, 290, 70), (110, 100, 190, 145)]  # each in the channel of its class


def model(head="jitter=0", **net):
    return build_model(parse_cfg(cfg_text(head, **{"flip": 0} | net), "a.cfg"), ALEXEYAB)


def source():
    picture = np.zeros((150, 300, 3), np.uint8)
    for channel, (left, top, right, bottom) in enumerate(RECTANGLES):
        picture[top:bottom, left:right, channel] = 255
    low, high = np.hsplit(np.float32(RECTANGLES) / np.float32([300, 150] * 2), 2)
    return Sample(picture, Truths(np.arange(3), np.hstack([(low + high) / 2, high - low])))


def examples(count=40, **keys):
    augmentation = Augmentation(model(**keys))
    return [augmentation.make_sample(source, SIZE, np.random.default_rng(seed)) for seed in range(count)]


def edges(example, class_id):
    boxes = example.truths.boxes[example.truths.class_id == class_id] * (SIZE * 2)
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


@pytest.mark.parametrize(
    "keys",
    [
        {"flip": 1},
        {"head": "jitter=.3"},
        {"head": "jitter=0\nresize=1.5"},
        {"head": "jitter=.9"},
        {"head": "jitter=.1", "letter_box": 1},
        {"mosaic": 1},
        {"head": "jitter=.3\nresize=1.5", "flip": 1, "mosaic": 1},
        {"head": "jitter=.2", "flip": 1, "mosaic": 1, "letter_box": 1},
    ],
    ids=str,
)
def test_the_boxes_cover_their_objects_and_nothing_else(keys):
    varied = examples(**keys)
    assert len({each.picture.tobytes() for each in varied}) > 1
    for example in varied:
        assert example.picture.shape == (128, 192, 3)
        for channel in range(3):
            bright, covered = example.picture[..., channel] > 140, np.zeros((128, 192), bool)
            for left, top, right, bottom in np.rint(edges(example, channel)).astype(int):
                assert bright[top + 1 : bottom - 1, left + 1 : right - 1].all()
                covered[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
            stray = (bright & ~covered).astype(np.uint8)
            assert not cv2.erode(
                stray, np.ones((2, 2)), borderValue=0
            ).any()  # but for slivers, which have no box


def test_with_nothing_asked_a_picture_is_only_stretched():
    for example in examples(3):
        np.testing.assert_array_equal(example.picture, cv2.resize(source().picture, SIZE))
        np.testing.assert_allclose(edges(example, 0), [[12.8, 25.6, 64, 76.8]], atol=1e-4)


def test_half_are_flipped():
    lefts = [round(edges(example, 0)[0, 0]) for example in examples(flip=1)]
    assert set(lefts) == {13, 192 - 64}
    assert 12 <= lefts.count(13) <= 28


def test_a_letterbox_keeps_the_shape():
    np.testing.assert_allclose(edges(examples(1, letter_box=1)[0], 0), [[12.8, 35.2, 64, 73.6]], atol=1e-4)


@pytest.mark.parametrize(
    ("head", "least", "most"),
    [("jitter=.1", 1 / 1.2, 1 / 0.8), ("jitter=0\nresize=1.25", 0.8, 1.25), ("jitter=0\nresize=.8", 0.8, 1)],
)
def test_how_far_objects_grow_and_shrink(head, least, most):
    growth = [np.ptp(edges(example, 2)[0, ::2]) / (80 * 192 / 300) for example in examples(600, head=head)]
    assert least - 0.01 < min(growth) < least + 0.05
    assert most - 0.08 < max(growth) < most + 0.01


def test_a_window_cuts_boxes_and_pads_with_the_mean_colour():
    picture, truths = crop_and_resize(source(), Rectangle(60, -50, 260, 150), (200, 200))
    np.testing.assert_allclose(truths.boxes[0] * 200, [20, 110, 40, 60], atol=1e-4)
    np.testing.assert_allclose(picture[0, 0], source().picture.mean(axis=(0, 1)), atol=0.5)


def test_half_are_mosaics_of_four_pictures():
    augmentation, shades = Augmentation(model(mosaic=1)), []
    for seed in range(40):
        greys = (Sample(np.full((9, 9, 3), shade, np.uint8), NO_TRUTHS) for shade in (10, 20, 30, 40))
        picture = augmentation.make_sample(greys.__next__, SIZE, np.random.default_rng(seed)).picture
        shades.append(
            tuple(picture[[24, 24, -25, -25], [37, -38, 37, -38], 0])
        )  # a fifth in from each corner
    assert set(shades) == {(10, 10, 10, 10), (10, 20, 30, 40)}
    assert 12 <= shades.count((10, 20, 30, 40)) <= 28


def test_max_limits_the_boxes():
    kept = {tuple(sorted(each.truths.class_id)) for each in examples(head="jitter=0\nmax=2")}
    assert kept == {(0, 1), (0, 2), (1, 2)}


@pytest.mark.parametrize("change", [(0.1, 1, 1), (-0.1, 1, 1), (0, 1.5, 1), (0, 0.7, 0.7), (0.05, 1.2, 1.5)])
def test_colours_change_as_colorsys_says(change):
    colours = np.uint8([[[40, 60, 200], [200, 120, 90], [90, 160, 80], [70, 50, 180]]])
    for before, after in zip(colours[0], adjust_colours(colours, *change)[0], strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(*before[::-1] / 255)
        rgb = colorsys.hsv_to_rgb(
            (hue + change[0]) % 1, min(saturation * change[1], 1), min(value * change[2], 1)
        )
        np.testing.assert_allclose(after[::-1], np.multiply(rgb, 255), atol=4)


@pytest.mark.parametrize(
    ("key", "at", "least", "most"), [("hue", 0, 42, 78), ("saturation", 1, 85, 191), ("exposure", 2, 80, 180)]
)
def test_each_colour_key_spans_its_range(key, at, least, most):
    green = Sample(np.full((2, 2, 3), (60, 120, 60), np.uint8), NO_TRUTHS)  # in HSV, (60, 128, 120)
    augmentation = Augmentation(model(**{key: 0.1 if key == "hue" else 1.5}))
    pictures = [
        augmentation.make_sample(lambda: green, (1, 1), np.random.default_rng(n)).picture for n in range(300)
    ]
    values = cv2.cvtColor(np.vstack(pictures), cv2.COLOR_BGR2HSV)[:, 0, at]
    assert (values.min(), values.max()) == pytest.approx((least, most), abs=3)


def batches(done=0, share=slice(None), count=6, **keys):
    """Each picture's class is its number."""
    paths, built = [f"{number}.png" for number in range(count)], model(**keys)
    truths = [Truths(np.array([number]), np.float32([[0.5, 0.5, 1, 1]])) for number in range(count)]
    with closing(
        BatchLoader(paths, truths, built, LearningRateSchedule(built.sections[0]), 7).batches_after(
            done, share
        )
    ) as made:
        return list(made)


@pytest.fixture
def scenes():
    for number in range(6):
        write_scene(f"{number}.png", number)


def test_each_epoch_shows_every_picture_in_a_new_order(scenes):
    epochs = np.reshape([each.class_id for batch in batches() for each in batch.truths], (4, 6))
    assert (np.sort(epochs) == range(6)).all()
    assert len(set(map(tuple, epochs))) == 4


def test_a_restart_or_a_share_sees_what_the_whole_run_would(scenes):
    keys = {"head": "jitter=.3", "mosaic": 1, "hue": 0.1}
    whole = np.array([batch.pixels for batch in batches(**keys)])
    np.testing.assert_array_equal([batch.pixels for batch in batches(4, slice(2, 4), **keys)], whole[4:, 2:])


def test_random_changes_the_size_every_ten_iterations(scenes):
    made = batches(head="random=1", batch=1, max_batches=300, width=160, height=160)
    sides = np.reshape([batch.pixels.shape[1] for batch in made], (30, 10))
    assert (sides == sides[:, :1]).all()
    assert {160, 192, 224} <= set(sides[1:21, 0]) <= {160, 192, 224, 256}  # 32 x round(5 x 1.4^±1 + 1)
    assert set(sides[0]) == set(sides[21:, 0]) == {256}


def test_an_unreadable_picture_is_named_once_and_passed_over(scenes, tmp_path, caplog):
    (tmp_path / "2.png").write_text("no")
    assert {int(each.class_id[0]) for batch in batches() for each in batch.truths} == {0, 1, 3, 4, 5}
    assert caplog.text.count("cannot decode 2.png") == 1
    with pytest.raises(DarknetError, match="most of the 20 pictures"):
        batches(count=20)
