"""Flat BGR pictures to paste into scenes: QR codes, and things that a detector might take for one."""

import string

import cv2
import numpy as np
from numpy.random import Generator

ALPHABET = np.array(list(string.ascii_letters + string.digits + "/.:-"))
FINDER = np.pad(np.pad(np.ones((3, 3), bool), 1), 1, constant_values=True)


def random_text(rng: Generator, length: int) -> str:
    return "".join(rng.choice(ALPHABET, length))


def encode(text: str, correction_level: int = 1) -> np.ndarray:
    """The modules of a real QR code, True where dark, with no quiet zone."""
    options = cv2.QRCodeEncoder_Params()
    options.correction_level = correction_level
    dark = cv2.QRCodeEncoder.create(options).encode(text) == 0
    rows, columns = np.nonzero(dark)
    return dark[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def random_codes(rng: Generator, count: int) -> list[np.ndarray]:
    """Mostly as small as a web address makes them, but up to about 85 modules a side."""
    lengths = np.exp(rng.triangular(np.log(4), np.log(25), np.log(300), count)).astype(int)
    return [encode(random_text(rng, length), int(rng.integers(4))) for length in lengths]


def ink_and_paper(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    ink = rng.uniform(0, 70) + rng.uniform(0, 130 if rng.random() < 0.25 else 12, 3)
    paper = rng.uniform(190, 255) - rng.uniform(0, 110 if rng.random() < 0.25 else 20, 3)
    if paper.mean() - ink.mean() < 60:
        return ink_and_paper(rng)
    return (paper, ink) if rng.random() < 0.08 else (ink, paper)


def print_modules(rng: Generator, modules: np.ndarray, pixels: int) -> np.ndarray:
    """Ink coverage, 0 to 255, about `pixels` wide, in square, rounded or dotted modules."""
    pitch = int(np.clip(pixels // len(modules) + 1, 4, 16))
    ink = cv2.resize(
        modules.astype(np.uint8) * 255, None, fx=pitch, fy=pitch, interpolation=cv2.INTER_NEAREST
    )
    style = rng.random()
    if style < 0.1:
        ink = cv2.threshold(cv2.GaussianBlur(ink, (0, 0), pitch / 3), 127, 255, cv2.THRESH_BINARY)[1]
    elif style < 0.18:
        y, x = np.ogrid[:pitch, :pitch]
        dots = np.tile(np.hypot(x - (pitch - 1) / 2, y - (pitch - 1) / 2) < pitch / 2, modules.shape)
        finder = 7 * pitch
        dots[:finder, :finder] = dots[:finder, -finder:] = dots[-finder:, :finder] = True
        ink *= dots
    return ink


def code(rng: Generator, modules: np.ndarray, pixels: int) -> np.ndarray:
    """A QR code's ink coverage; some have round finder patterns, or a logo in the middle."""
    ink = print_modules(rng, modules, pixels)
    if rng.random() < 0.06:
        finder = 7 * len(ink) // len(modules)
        for eye in (ink[:finder, :finder], ink[:finder, -finder:], ink[-finder:, :finder]):
            radii = 7 * np.hypot(*np.ogrid[-1 : 1 : finder * 1j, -1 : 1 : finder * 1j])
            eye[:] = 255 * ((radii < 3) | ((radii > 5) & (radii < 7)))
    if rng.random() < 0.2:
        middle, reach = len(ink) // 2, int(len(ink) * rng.uniform(0.07, 0.16))
        ink[middle - reach : middle + reach, middle - reach : middle + reach] = 0
        cv2.circle(ink, (middle, middle), int(reach * 0.8), int(rng.integers(60, 256)), -1)
    return ink


def write_lines(rng: Generator, ink: np.ndarray, line_height: int) -> None:
    font, weight = int(rng.integers(5)), 1 + int(line_height * rng.uniform(0, 0.12))
    for y in range(line_height, len(ink), line_height):
        text = random_text(rng, int(rng.integers(3, 4 + 2 * ink.shape[1] // line_height)))
        cv2.putText(ink, text, (int(rng.integers(line_height)), y), font, line_height / 32, 255, weight)


def decoy(rng: Generator, pixels: int) -> np.ndarray:
    """The ink coverage of a square pattern that is not a QR code."""
    kind, side = int(rng.integers(8)), int(rng.integers(6, 30))
    y, x = np.mgrid[:side, :side]
    if kind == 0:  # chessboard
        modules = (x + y) % 2 == 0
    elif kind == 1:  # bar code
        modules = np.tile(rng.random(3 * side) < 0.5, (3 * side, 1))
    elif kind == 2:  # tiles, windows, keys
        period = int(rng.integers(2, 6))
        modules = ((x % period == 0) | (y % period == 0)) ^ (rng.random() < 0.5)
    elif kind == 3:  # fiducial marker
        modules = np.pad(rng.random((side // 4 + 3,) * 2) < 0.5, 1, constant_values=True)
    elif kind == 4:  # one finder pattern, as a large code shows it close up
        modules = FINDER
    elif kind == 5:  # crossword, Data Matrix
        modules = rng.random((side, side)) < rng.uniform(0.2, 0.6)
    else:
        ink = np.zeros((256, 256), np.uint8)
        write_lines(rng, ink, int(rng.integers(12, 90)))
        return ink
    return print_modules(rng, modules, pixels)


def bend(rng: Generator, ink: np.ndarray) -> np.ndarray:
    """The square as a bottle or creased paper shows it. Its corners stay about where they were."""
    pull = rng.normal(0, 0.02 * len(ink), (5, 5, 2)).astype(np.float32)
    pull[::4, ::4] = 0
    shift = cv2.resize(pull, ink.shape, interpolation=cv2.INTER_CUBIC)
    return cv2.remap(ink, shift + np.indices(ink.shape, np.float32).T, None, cv2.INTER_LINEAR)


def on_card(rng: Generator, ink: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Print a square of ink on a sticker or a poster. Returns that, and the square's four corners on it."""
    side = len(ink)
    quiet = int(side * rng.uniform(0.02, 0.16))
    is_poster = side < 320 and rng.random() < 0.5
    left, top, right, bottom = quiet + (rng.random(4) * (side if is_poster else 0)).astype(int)
    card = np.zeros((top + side + bottom, left + side + right), np.uint8)
    if is_poster:
        write_lines(rng, card, int(side * rng.uniform(0.08, 0.35)) + 4)
    surround = (left - quiet, top - quiet), (left + side + quiet, top + side + quiet)
    cv2.rectangle(card, *surround, 0, -1)
    if rng.random() < 0.2:
        cv2.rectangle(card, *surround, 255, 1 + quiet // 2)
    card[top : top + side, left : left + side] = bend(rng, ink) if rng.random() < 0.15 else ink

    dark, light = ink_and_paper(rng)
    palette = np.linspace(light, dark, 256).clip(0, 255).astype(np.uint8)
    corners = np.float32([[0, 0], [side, 0], [side, side], [0, side]]) + np.float32([left, top])
    return cv2.applyColorMap(card, palette[:, None]), corners
