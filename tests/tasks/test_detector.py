import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support import spots
from support.spots import BLUE, CONFIDENCE, GREEN, RED, YELLOW

from darknet_py import DarknetError, Detector, load_network, timing

SCENE = (0, 0, RED), (3, 1, BLUE), (1, 2, GREEN)


@pytest.fixture
def model(tmp_path):
    return spots.write_model(tmp_path)


@pytest.fixture
def found(model):
    return Detector(*model)(spots.picture(*SCENE, size=(256, 128)))


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_every_detection_of_the_c_programs(shared, backend):
    rows = json.loads((shared / "expected/detections.json").read_text())
    assert rows
    for (name, dialect), group in itertools.groupby(rows, lambda row: (row["model"], row["dialect"])):
        files = (shared / f"models/{name}.{suffix}" for suffix in ("cfg", "weights"))
        network = load_network(*files, dialect=dialect, backend=backend)
        assert network.backend == backend
        for row in group:
            found = Detector(network, thresh=row["thresh"])(shared / "images" / row["image"])
            ours = np.column_stack([found.class_id, found.confidence, found.xywhn])
            np.testing.assert_allclose(ours, row["detections"], atol=0.002, err_msg=str(row)[:90])


def test_boxes_come_in_pixels_and_in_fractions(found):
    assert found.names == ["blue", "green", "red"]  # NMS sorts by each class in turn, so the last leads
    assert found.class_id.tolist() == [2, 1, 0]
    np.testing.assert_allclose(found.confidence, CONFIDENCE, rtol=1e-5)
    np.testing.assert_allclose(found.xyxy, [[192, 32, 256, 64], [64, 64, 128, 96], [0, 0, 64, 32]], atol=1e-3)
    np.testing.assert_allclose(found.xywh[2], [32, 16, 64, 32], atol=1e-3)
    np.testing.assert_allclose(found.xywhn[2], [0.125, 0.125, 0.25, 0.25], atol=1e-6)


def test_indexing_and_filtering(found):
    assert len(found) == 3
    assert found[0].names == found[-3].names == found[np.int64(0)].names == ["blue"]
    assert found[1:].names == found[[1, 2]].names == found[found.class_id < 2].names == ["green", "red"]
    assert [row.xyxy.shape for row in found] == [(1, 4)] * 3
    assert repr(found[:2]) == "<Detections: blue 99%, green 99%>"
    with pytest.raises(IndexError):
        found[3]


def test_finding_nothing_is_an_ordinary_result(model, found):
    for nothing in (Detector(*model)(spots.picture()), found[[]], found[found.confidence > 1]):
        assert not nothing
        assert (nothing.xyxy.shape, nothing.names, nothing.crops()) == ((0, 4), [], [])
        assert json.loads(nothing.to_json()) == {"frame_id": 1, "objects": []}
        assert (nothing.draw() == nothing.image).all()


def test_drawing_saving_and_the_notebook_picture(found, tmp_path):
    before = found.image.copy()
    found.save(tmp_path / "drawn.png")
    assert (cv2.imread(str(tmp_path / "drawn.png")) == found.draw()).all()
    assert (found.draw() != before).any()
    assert (found.image == before).all()
    assert cv2.imdecode(np.frombuffer(found._repr_jpeg_(), np.uint8), cv2.IMREAD_COLOR).shape == before.shape


def test_save_never_replaces_the_picture(model, tmp_path):
    path = spots.write_picture(tmp_path / "a.png", *SCENE)
    with pytest.raises(DarknetError, match="also an input"):
        Detector(*model)(path).save(path)


def test_paths_arrays_and_pil_images_agree(model, tmp_path):
    pil = pytest.importorskip("PIL.Image")
    detector, path = Detector(*model), spots.write_picture(tmp_path / "a.png", *SCENE)
    with pil.open(path) as image:
        sources = [path, str(path), spots.picture(*SCENE), image, np.asarray(image)[:, :, ::-1]]
        results = [*map(detector, sources), *detector.stream(sources, batch=2)]
    assert all(found.xyxy.tolist() == results[0].xyxy.tolist() and len(found) == 3 for found in results)


def test_a_box_has_a_row_for_each_class(model):
    assert Detector(*model)(spots.picture((1, 1, YELLOW))).names == ["red", "green"]


def test_settings(tmp_path):
    model = spots.write_model(tmp_path, side=32)  # so neighbouring boxes have an IoU of 24/40
    pair = spots.picture((1, 1, RED), (2, 1, RED), (0, 3, BLUE))
    assert Detector(*model)(pair).names == ["blue", "red"]
    assert len(Detector(*model, nms=0.61)(pair)) == len(Detector(*model, nms=0)(pair)) == 3
    assert len(Detector(*model, thresh=CONFIDENCE + 0.001)(pair)) == 0
    assert Detector(*model, classes="red")(pair).names == Detector(*model, classes=[0])(pair).names == ["red"]
    assert Detector(*model, ["dont_show_red", "g", "b"])(pair).names == ["b"]
    with pytest.raises(DarknetError, match="thresh must be from 0 to 1"):
        Detector(*model, thresh=50)


@pytest.mark.parametrize("options", [{"dialect": "pjreddie"}, {"letter_box": True}])
def test_a_letterbox_is_undone(model, options):
    found = Detector(*model, **options)(spots.picture((2, 0, RED), size=(128, 64)))
    np.testing.assert_allclose(found[found.confidence > 0.9].xyxy, [[64, 0, 96, 32]], atol=1e-3)


@pytest.mark.parametrize("channels", [1, 4])
def test_grey_and_alpha_networks(tmp_path, channels):
    detector = Detector(*spots.write_model(tmp_path, channels=channels), classes="red")
    path = spots.write_picture(tmp_path / "a.png", (2, 1, YELLOW))
    for found in detector(path), detector(spots.picture((2, 1, YELLOW))):
        assert found.xyxy.tolist() == [[64, 32, 96, 64]]
        assert tuple(found.draw()[48, 80]) == YELLOW


def test_a_box_too_large_for_a_float_is_dropped(tmp_path):
    assert not Detector(*spots.write_model(tmp_path, log_width=200))(spots.picture(*SCENE))


def test_a_classifier_is_not_a_detector(tmp_path):
    (tmp_path / "a.cfg").write_text("[net]\nwidth=4\nheight=4\nchannels=3\n[avgpool]\n[softmax]\n")
    with pytest.raises(DarknetError, match="not a detector"):
        Detector(tmp_path / "a.cfg", seed=0)


def test_stream_takes_folders_and_videos_and_reports_failures(model, tmp_path):
    detector = Detector(*model)
    for column in range(3):
        spots.write_picture(tmp_path / f"set/{column}.png", (column, 0, RED))
    assert [found.xyxy[0, 0] for found in detector.stream(tmp_path / "set")] == [0, 32, 64]
    film = spots.write_video(tmp_path / "film.avi", 3)
    assert [found.xyxy[0, 0] for found in detector.stream(film)] == [0, 32, 64]

    sources, errors = [tmp_path / "set/0.png", "gone.png", "gone.txt", "gone.mp4", spots.picture()], []
    assert [len(found) for found in detector.stream(sources, on_error=errors.append)] == [1, 0]
    assert len(errors) == 3
    results = detector.stream(sources)
    assert len(next(results)) == 1
    with pytest.raises(DarknetError, match=r"gone\.png"):
        next(results)


def test_detectors_and_results_pickle(model, found):
    detector = pickle.loads(pickle.dumps(Detector(*model, ["r", "g", "b"], classes=["b"])))
    assert detector(found.image).names == ["b"]
    assert pickle.loads(pickle.dumps(found)).to_json() == found.to_json()


def test_threads_may_share_a_detector(model):
    detector, columns = Detector(*model), [*range(4)] * 25
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(detector, [spots.picture((column, 0, RED)) for column in columns])
    assert [found.xyxy[0, 0] / 32 for found in results] == columns


def test_each_step_is_timed_under_its_c_name(model, tmp_path):
    detector = Detector(*model)
    with timing.record() as root:
        detector(spots.write_picture(tmp_path / "a.png", *SCENE)).save(tmp_path / "b.jpg")
    steps = {
        "load_image",
        "resize_image",
        "get_network_boxes",
        "do_nms_sort",
        "draw_detections",
        "save_image",
    }
    assert steps <= {span.name for span in root.walk()}


def test_a_threshold_for_one_call_does_not_last(model):
    detector, dim = Detector(*model), spots.picture((0, 0, (0, 0, 127)))  # a confidence of 0.2451
    assert [len(detector(dim, thresh=0.2)), len(detector(dim))] == [1, 0]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_encoded_bytes_are_a_picture(model, kind):
    detector, data = Detector(*model), kind(spots.write_picture("a.png", *SCENE).read_bytes())
    assert [found.names for found in (detector(data), *detector.stream(data))] == [
        ["blue", "green", "red"]
    ] * 2


def test_dicts_are_flat_rows(found):
    assert found.to_dicts()[2] == pytest.approx(
        {"frame_id": 1, "filename": None, "class_id": 0, "name": "red", "confidence": CONFIDENCE}
        | {"center_x": 0.125, "center_y": 0.125, "width": 0.25, "height": 0.25}
        | {"left": 0, "top": 0, "right": 64, "bottom": 32},
        abs=1e-4,
    )


def test_supervision_gets_the_same_rows(found):
    pytest.importorskip("supervision")
    theirs = found.to_supervision()
    assert theirs["class_name"].tolist() == ["blue", "green", "red"]
    assert theirs.class_id.tolist() == [2, 1, 0]
    np.testing.assert_allclose(theirs.area, 64 * 32, rtol=1e-4)
    assert len(found[:0].to_supervision()) == 0


def test_comparing_names_with_a_word_says_how_to_select(found):
    with pytest.raises(DarknetError, match=r"np\.isin"):
        found[found.names == "red"]


def test_the_frames_of_videos_are_numbered_and_timed(model):
    films = [spots.write_video(name, 2, fps=4) for name in ("a.avi", "b.avi")]
    records = [json.loads(found.to_json()) for found in Detector(*model).stream(films, batch=3)]
    assert [(each["frame_id"], each["filename"], each["time"]) for each in records] == [
        (1, "a.avi", 0),
        (2, "a.avi", 0.25),
        (3, "b.avi", 0),
        (4, "b.avi", 0.25),
    ]


def test_a_flood_of_boxes_is_refused(model):
    with pytest.raises(DarknetError, match="raise -thresh"):
        Detector(*model, size=(1600, 1600), thresh=0)(spots.picture())


def test_outputs_that_hold_no_head_are_refused():
    with pytest.raises(DarknetError, match=r"needs one of the heads \[\d+"):
        Detector("cfg/qr.cfg", "data/qr.weights", outputs=[0])
