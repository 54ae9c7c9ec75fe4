"""Labelled scenes: QR codes and decoys, in perspective on a cluttered photo, as a poor camera sees them."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from . import artwork

MAX_CODES = 6
SMALLEST = 16  # a code's side, in pixels of the network's input
ASPECTS = (1, 3 / 4, 3 / 4, 2 / 3, 9 / 16)


def read_photos(folder: Path, longest: int = 1024) -> list[np.ndarray]:
    photos = []
    for path in sorted(folder.rglob("*.jpg")):
        photo = cv2.imread(str(path))
        scale = min(1, longest / max(photo.shape))
        photos.append(cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    if not photos:
        raise SystemExit(f"{folder} holds no .jpg photos")
    return photos


class Scenes:
    def __init__(self, photos: list[np.ndarray], codes: list[np.ndarray]) -> None:
        self.photos = photos
        self.codes = codes

    def draw(self, rng: Generator, longest: int, input_side: int) -> tuple[np.ndarray, np.ndarray]:
        """A BGR picture, and its codes' boxes as rows of relative centre x, y, width, height."""
        pixel = longest / input_side  # of the network's input
        width, height = rng.permutation([longest, int(longest * rng.choice(ASPECTS))]).tolist()
        picture = self._crop(rng, width, height)
        self._clutter(rng, picture)
        for _ in range(rng.integers(4)):
            quad = random_quad(rng, width, height, SMALLEST * pixel)
            paste(rng, picture, *artwork.on_card(rng, artwork.decoy(rng, side_of(quad))), quad)

        boxes = []
        taken = np.zeros((height, width), np.uint8)
        for _ in range(rng.choice([0, 1, 2, 3, MAX_CODES], p=[0.1, 0.35, 0.2, 0.2, 0.15])):
            quad = random_quad(rng, width, height, SMALLEST * pixel)
            if overlaps(taken, quad):
                continue
            ink = artwork.code(rng, self.codes[rng.integers(len(self.codes))], side_of(quad))
            earlier = picture.copy()
            paste(rng, picture, *artwork.on_card(rng, ink), quad)
            cv2.copyTo(earlier, taken, picture)  # the new card must not hide a labelled code
            cv2.fillConvexPoly(taken, (quad.mean(0) + 1.1 * (quad - quad.mean(0))).astype(np.int32), 1)
            low, high = np.clip([quad.min(0), quad.max(0)] / np.float32([width, height]), 0, 1)
            boxes.append([*(low + high) / 2, *(high - low)])
        return photograph(rng, picture, pixel), np.float32(boxes).reshape(-1, 4)

    def _crop(self, rng: Generator, width: int, height: int) -> np.ndarray:
        photo = self.photos[rng.integers(len(self.photos))]
        scale = min(photo.shape[0] / height, photo.shape[1] / width) * rng.uniform(0.3, 1)
        rows, columns = max(1, int(height * scale)), max(1, int(width * scale))
        y, x = rng.integers(photo.shape[0] - rows + 1), rng.integers(photo.shape[1] - columns + 1)
        crop = cv2.resize(photo[y : y + rows, x : x + columns], (width, height))
        if rng.random() < 0.5:
            crop = cv2.flip(crop, int(rng.integers(-1, 2)))
        if rng.random() < 0.3:  # recolour, so that few photos go a long way
            crop = cv2.transform(crop, rng.dirichlet([0.5] * 3, 3) * rng.uniform(0.7, 1.6))
        return crop

    def _clutter(self, rng: Generator, picture: np.ndarray) -> None:
        height, width = picture.shape[:2]
        if rng.random() < 0.08:  # a wall, a page, a screenshot
            cv2.rectangle(picture, (0, 0), (width, height), artwork.ink_and_paper(rng)[1].tolist(), -1)
        corners = np.float32([[0, 0], [160, 0], [160, 160], [0, 160]])
        for _ in range(rng.integers(3)):
            paste(
                rng, picture, self._crop(rng, 160, 160), corners, random_quad(rng, width, height, width / 16)
            )
        for _ in range(rng.integers(6)):
            start, end = (rng.random((2, 2)) * (width, height)).astype(int).tolist()
            shape = cv2.line if rng.random() < 0.5 else cv2.rectangle
            shape(picture, start, end, rng.uniform(0, 255, 3).tolist(), 1 + int(rng.random() * width / 60))


def random_quad(rng: Generator, width: int, height: int, smallest: float) -> np.ndarray:
    """The corners of a square that is turned, tilted and seen in perspective, and just fits the picture."""
    frame = np.array([width, height])
    if rng.random() < 0.025:  # a scan, or the very file that a generator saved
        square = np.roll([[-1, -1], [1, -1], [1, 1], [-1, 1]], rng.integers(4), axis=0)
        return np.float32(frame + square * frame.min() * rng.uniform(0.7, 1)) / 2

    turn = (
        rng.uniform(0, 2 * np.pi) if rng.random() < 0.4 else rng.integers(4) * np.pi / 2 + rng.normal(0, 0.08)
    )
    tilt = rng.uniform(-1, 1, 3) * (0.8, 0.8, 0) * rng.choice([0.2, 1])
    rotation = cv2.Rodrigues(tilt)[0] @ cv2.Rodrigues(np.array([0, 0, turn]))[0]
    points = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) / 2 @ rotation.T
    quad = points[:, :2] / (1 + points[:, 2:] / rng.uniform(1.8, 6))
    quad -= quad.min(0)

    largest = 1.02 * (frame / quad.max(0)).min()
    quad *= np.exp(rng.uniform(np.log(smallest), np.log(largest * 1.15))).clip(max=largest)
    return np.float32(quad + rng.random(2) * (frame - quad.max(0)))


def side_of(quad: np.ndarray) -> int:
    return int(np.sqrt(cv2.contourArea(quad)))


def overlaps(mask: np.ndarray, quad: np.ndarray) -> bool:
    return bool((cv2.fillConvexPoly(np.zeros_like(mask), quad.astype(np.int32), 1) & mask).any())


def paste(
    rng: Generator, picture: np.ndarray, card: np.ndarray, corners: np.ndarray, quad: np.ndarray
) -> None:
    """Warp the card so that `corners` land on `quad`."""
    # Darknet shrinks a large photo with no antialiasing, so the network must know aliased codes too.
    shrink = side_of(quad) / side_of(corners) * rng.choice([1.2, 2, 8])
    if shrink < 1:
        card = cv2.resize(card, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        corners = np.float32(corners * shrink)
    warp = cv2.getPerspectiveTransform(corners - 0.5, quad - 0.5)
    cv2.warpPerspective(card, warp, picture.shape[1::-1], picture, borderMode=cv2.BORDER_TRANSPARENT)


def photograph(rng: Generator, picture: np.ndarray, pixel: float) -> np.ndarray:
    """Add uneven light, a shadow, glare, haze, blur, noise and JPEG artefacts."""
    height, width = picture.shape[:2]
    light = rng.uniform(0.6, 1.25) * rng.uniform(0.88, 1.12, 3) * rng.uniform(0.7, 1.2, (3, 3, 1))
    light = cv2.resize((light * 128).astype(np.uint8), (width, height))
    if rng.random() < 0.25:
        shadow = (rng.uniform(-0.3, 1.3, (3, 2)) * (width, height)).astype(np.int32)
        cv2.fillConvexPoly(light, shadow, [rng.uniform(45, 90)] * 3)
    picture = cv2.multiply(picture, light, scale=1 / 128)
    if rng.random() < 0.15:
        glare = (rng.random((6, 6, 1)) ** 8 * rng.uniform(80, 220, 3)).astype(np.uint8)
        picture = cv2.add(picture, cv2.resize(glare, (width, height), interpolation=cv2.INTER_CUBIC))
    if rng.random() < 0.25:
        haze = rng.uniform(0, 0.5)
        picture = cv2.convertScaleAbs(picture, alpha=1 - haze, beta=haze * rng.uniform(0, 255))

    lens = rng.random()
    if lens < 0.35:
        picture = cv2.GaussianBlur(picture, (0, 0), pixel * rng.uniform(0.3, 1.2))
    elif lens < 0.45:
        shake = int(pixel * rng.uniform(2, 4.5))
        picture = cv2.blur(picture, (shake, 1) if rng.random() < 0.5 else (1, shake))
    if rng.random() < 0.4:
        strength = rng.uniform(0.02, 0.12)
        grain = rng.integers(256, size=picture.shape, dtype=np.uint8)
        picture = cv2.addWeighted(picture, 1, grain, strength, -128 * strength)
    if rng.random() < 0.3:
        jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])[1]
        picture = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    return picture
