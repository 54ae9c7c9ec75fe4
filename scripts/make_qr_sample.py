"""Write data/qr.jpg: the sample photo, with three QR codes and a bar code put into it."""

from pathlib import Path

import cv2
import numpy as np
from qr import artwork

DATA = Path(__file__).resolve().parents[1] / "data"
SCALE = 3  # drawn this much larger, then shrunk, for smooth edges


def card(modules: np.ndarray, caption: str, ink: tuple[int, ...], paper: tuple[int, ...]) -> np.ndarray:
    face = np.full((600, 500, 3), paper, np.uint8)
    face[50:450, 50:450][cv2.resize(np.uint8(modules), (400, 400), interpolation=cv2.INTER_NEAREST) > 0] = ink
    font = cv2.FONT_HERSHEY_DUPLEX, 2
    (width, _), _ = cv2.getTextSize(caption, *font, 4)
    cv2.putText(face, caption, (250 - width // 2, 545), *font, ink, 4, cv2.LINE_AA)
    return face


def place(photo: np.ndarray, face: np.ndarray, corners: list[tuple[int, int]]) -> None:
    """Lay the card, and its shadow, on corners that go clockwise from its top left."""
    quad = np.float32(corners) * SCALE
    shadow = cv2.fillConvexPoly(np.zeros(photo.shape[:2], np.float32), np.int32(quad + 3 * SCALE), 0.55)
    photo[:] = photo * (1 - cv2.GaussianBlur(shadow, (0, 0), 3 * SCALE))[..., None]
    lit = np.uint8(face * np.linspace(1, 0.85, len(face))[:, None, None])
    warp = cv2.getPerspectiveTransform(np.float32([[0, 0], [500, 0], [500, 600], [0, 600]]), quad)
    cv2.warpPerspective(lit, warp, photo.shape[1::-1], photo, borderMode=cv2.BORDER_TRANSPARENT)


def main() -> None:
    photo = cv2.imread(str(DATA / "dog.jpg"))
    size = photo.shape[1::-1]
    photo = cv2.resize(photo, None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_CUBIC)
    black, white, navy, yellow = (30, 28, 28), (240, 243, 245), (90, 40, 20), (120, 225, 250)
    bars = np.random.default_rng(0).random((1, 60)) < 0.5

    poster = card(artwork.encode("You only look once"), "GOOD DOG", black, white)
    place(photo, poster, [(590, 205), (742, 190), (738, 395), (588, 388)])
    ticket = card(artwork.encode("The bicycle is not for sale"), "TICKET", navy, yellow)
    place(photo, ticket, [(425, 452), (535, 436), (585, 535), (455, 560)])
    sticker = card(artwork.encode("darknet"), "HELLO", black, white)
    place(photo, sticker, [(18, 112), (88, 124), (76, 208), (6, 198)])
    place(photo, card(bars, "NOT QR", black, white), [(640, 455), (715, 462), (722, 545), (634, 536)])
    cv2.imwrite(
        str(DATA / "qr.jpg"),
        cv2.resize(photo, size, interpolation=cv2.INTER_AREA),
        [cv2.IMWRITE_JPEG_QUALITY, 85],
    )


if __name__ == "__main__":
    main()
