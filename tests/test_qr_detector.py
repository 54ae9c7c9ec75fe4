"""The demo's detector, at its default threshold, on pictures that its training script did not draw."""

import re
import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest
from support import ROOT
from support.command_line import darknet

from darknet_py import Detector

MODEL = "cfg/qr.cfg", "data/qr.weights"


@pytest.fixture(scope="module", params=["auto", "alexeyab"])
def detector(request):
    return Detector(*MODEL, dialect=request.param)


def encoded(text):
    """OpenCV's picture of a code, and the corners of the part inside its quiet zone."""
    picture = cv2.QRCodeEncoder.create().encode(text)
    picture = cv2.resize(picture, None, fx=12, fy=12, interpolation=cv2.INTER_NEAREST)
    x, y, width, height = cv2.boundingRect(255 - picture)
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR), np.float32(corners)


def assert_finds_only(found, corners):
    assert found.names == ["QR code"]
    low, high = found.xyxy[0].reshape(2, 2)
    shared = np.prod((np.minimum(high, corners.max(0)) - np.maximum(low, corners.min(0))).clip(0))
    assert shared / (np.prod(high - low) + np.prod(np.ptp(corners, axis=0)) - shared) > 0.6


@pytest.mark.parametrize("text", ["1", "https://example.org/menu?table=12", "WIFI:S:home;P:secret;;" * 5])
def test_finds_the_code_in_a_generators_own_picture(detector, text):
    picture, corners = encoded(text)
    assert_finds_only(detector(picture), corners)


@pytest.mark.parametrize(("side", "degrees"), [(0.1, 0), (0.15, 200), (0.25, 45), (0.4, -15), (0.6, 90)])
def test_finds_a_code_in_a_photo_of_a_phones_size(detector, side, degrees):
    photo = cv2.resize(cv2.imread(str(ROOT / "data/dog.jpg")), (3200, 2400))
    code, corners = encoded("https://example.org/lost-dog")
    quad = cv2.boxPoints(((1700, 1150), (3200 * side, 3000 * side), degrees))
    warp = cv2.getPerspectiveTransform(corners, quad)
    cv2.warpPerspective(code // 4 * 3 + 30, warp, (3200, 2400), photo, borderMode=cv2.BORDER_TRANSPARENT)
    assert_finds_only(detector(photo), quad)


def test_finds_nothing_in_a_photo_or_a_chessboard(detector):
    board = np.kron(np.indices((10, 10)).sum(axis=0) % 2, np.full((40, 40), 255)).astype(np.uint8)
    assert len(detector("data/dog.jpg")) == len(detector(board)) == 0


def test_the_demo_finds_the_samples_three_codes(tmp_path):
    run = darknet("detect", *MODEL, "data/qr.jpg")
    assert run.status == 0
    assert len(re.findall(r"^QR code: \d+%$", run.out, re.MULTILINE)) == 3
    assert (tmp_path / "predictions.jpg").exists()
    assert (ROOT / MODEL[1]).stat().st_size < 1_000_000


def test_the_training_script_writes_weights_that_fit_the_bundled_cfg(tmp_path):
    pytest.importorskip("torch")
    script = [sys.executable, ROOT / "scripts/train_qr.py", ROOT / "data", tmp_path]
    subprocess.run([*script, "--scenes", "16", "--steps", "10"], check=True, capture_output=True)
    weights = (tmp_path / "qr_final.weights").read_bytes()
    *_, pictures_seen = struct.unpack_from("<3iq", weights)
    assert pictures_seen == 16  # by the second run's one step
    assert len(weights) == (ROOT / MODEL[1]).stat().st_size
