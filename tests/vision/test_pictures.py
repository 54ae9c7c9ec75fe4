import contextlib
import io
import itertools
import struct
from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darknet_py import DarknetError
from darknet_py.vision import pictures
from darknet_py.vision.headers import declared_size
from darknet_py.vision.pictures import as_picture, save_picture

Image = pytest.importorskip("PIL.Image")

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM"]
RGB = np.zeros((32, 48, 3), np.uint8)
RGB[:16, :16], RGB[:16, 16:], RGB[16:, :32] = (250, 10, 10), (10, 200, 10), (30, 30, 240)
BGR = RGB[:, :, ::-1]


def encoded(image, kind, **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def assert_looks_like(picture, expected):
    assert picture.shape == expected.shape
    assert picture.dtype == np.uint8
    assert np.abs(picture.astype(int) - expected).mean() < 4


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in FORMATS if kind != "GIF"),
        *(("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("RGBA", "WEBP"), ("P", "PNG")),
    ],
)
def test_every_kind_of_file_and_pil_image_gives_bgr(tmp_path, mode, kind):
    image = Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE)
    path = tmp_path / "фото 犬.whatever"
    path.write_bytes(encoded(image, kind, quality=98) if kind in ("JPEG", "WEBP") else encoded(image, kind))
    assert_looks_like(as_picture(path), BGR)
    assert_looks_like(as_picture(image), BGR)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("grey", [False, True])
def test_sixteen_bits_are_scaled(tmp_path, suffix, grey):
    deep = (BGR[:, :, 0] if grey else BGR).astype(np.uint16) * 257
    cv2.imwrite(path := str(tmp_path / f"deep{suffix}"), deep)
    expected = BGR[:, :, [0, 0, 0]] if grey else BGR
    assert_looks_like(as_picture(path), expected)
    with Image.open(path) as image:
        assert_looks_like(as_picture(image), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "channels"), [("JPEG", 3), ("PNG", 3), ("WEBP", 3), ("TIFF", 3), ("PNG", 4)]
)
def test_exif_rotation_is_obeyed(tmp_path, orientation, kind, channels):
    from PIL import ImageOps

    exif = exif_with(orientation)
    stored = np.dstack([RGB, 255 - RGB[:, :, 0] // 2])[:, :, :channels]
    quality = {"quality": 98} if kind in ("JPEG", "WEBP") else {}
    (path := tmp_path / "turned").write_bytes(encoded(Image.fromarray(stored), kind, exif=exif, **quality))
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))[:, :, [2, 1, 0, 3][:channels]]
        assert_looks_like(as_picture(image, channels), expected)
    assert_looks_like(as_picture(path, channels), expected)


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def transparent_file(kind, orientation):
    """Its alpha channel is a copy of its green one, so that any difference in their rotation shows."""
    stored = np.dstack([RGB, RGB[:, :, 1]])
    exif = exif_with(orientation)
    if kind == "AVIF":  # Pillow would move the orientation from the EXIF block to a box of AVIF's own.
        if not (hasattr(cv2, "imencodeWithMetadata") and cv2.haveImageWriter("a.avif")):
            pytest.skip("this OpenCV cannot write an AVIF with EXIF")
        block = np.frombuffer(exif.tobytes().removeprefix(b"Exif\0\0"), np.uint8)
        return cv2.imencodeWithMetadata(".avif", stored, [cv2.IMAGE_METADATA_EXIF], [block])[1].tobytes()
    later_frames = [Image.fromarray(stored[::-1])] if kind.startswith("animated") else []
    settings = {"exif": exif, "lossless": True, "save_all": bool(later_frames), "append_images": later_frames}
    return encoded(Image.fromarray(stored), kind.split()[-1], **settings)


@pytest.mark.parametrize(
    ("kind", "orientation"),
    [
        *itertools.product(["PNG", "WEBP", "animated PNG", "animated WEBP"], range(1, 9)),
        *itertools.product(["AVIF"], [1, 2, 3, 4, 6, 8]),  # OpenCV cannot read what it writes for 5 and 7.
    ],
)
def test_a_transparent_picture_is_turned_as_opencv_turns_its_colours(kind, orientation):
    data = transparent_file(kind, orientation)
    colours = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if colours is None:
        pytest.skip("this OpenCV cannot read the file")
    picture = as_picture(data, 4)
    np.testing.assert_array_equal(picture[:, :, :3], colours)
    assert_looks_like(picture[:, :, 3], colours[:, :, 1])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_black_ink_on_a_transparent_page_is_turned_too(orientation):
    from PIL import ImageOps

    stored = np.dstack([np.zeros_like(RGB), RGB[:, :, 1]])
    data = encoded(Image.fromarray(stored), "PNG", exif=exif_with(orientation))
    np.testing.assert_array_equal(as_picture(data, 4), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_a_file_and_its_array_give_a_grey_network_the_same_pixels(tmp_path, suffix):
    colours = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    save_picture(path := tmp_path / f"colours{suffix}", colours)
    np.testing.assert_allclose(as_picture(colours, 1)[:, :, 0], colours @ [0.114, 0.587, 0.299], atol=0.6)
    np.testing.assert_allclose(as_picture(path, 1).astype(int), as_picture(colours, 1), atol=1)


@pytest.mark.parametrize(
    "source",
    [None, 7, np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8), np.zeros((3, 8, 8), np.uint8)],
)
def test_what_is_not_a_picture_is_refused(source):
    with pytest.raises(DarknetError, match="uint8 array"):
        as_picture(source)


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "empty"), (b"<html>", "not a picture"), (None, "No such")]
)
def test_a_bad_file_is_named(tmp_path, data, message):
    if data is not None:
        (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(DarknetError, match=rf"bad\.jpg.*{message}"):
        as_picture(tmp_path / "bad.jpg")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_cut_download_is_refused(tmp_path, kind):
    data = encoded(Image.effect_noise((200, 200), 60), kind)
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    with pytest.raises(DarknetError, match="cut short"):
        as_picture(tmp_path / "cut")


@pytest.mark.parametrize(
    ("kind", "options"),
    [*((kind, {}) for kind in FORMATS), ("JPEG", {"progressive": True}), ("WEBP", {"lossless": True})],
)
def test_headers_give_the_size(kind, options):
    assert declared_size(encoded(Image.fromarray(RGB), kind, **options)) == (48, 32)


def tiff(order, is_big, changes=None):
    """A grey picture of 3x2 pixels, whose tags each hold one short number."""
    offset, length = ("Q", "Q") if is_big else ("I", "H")
    mark = b"II" if order == "<" else b"MM"
    start = mark + (struct.pack(f"{order}3HQ", 43, 8, 0, 22) if is_big else struct.pack(f"{order}HI", 42, 14))
    tags = {256: 3, 257: 2, 258: 8, 262: 1, 273: len(start), 277: 1, 279: 6} | (changes or {})
    entry = struct.Struct(f"{order}HH{offset}H{struct.calcsize(offset) - 2}x")
    entries = b"".join(entry.pack(tag, 3, 1, value) for tag, value in sorted(tags.items()))
    return start + bytes(range(6)) + struct.pack(order + length, len(tags)) + entries + bytes(8)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("is_big", [False, True])
def test_a_tiff_may_be_big_and_in_either_byte_order(order, is_big):
    data = tiff(order, is_big)
    assert declared_size(data) == as_picture(data).shape[1::-1] == (3, 2)


def test_a_big_tiff_whose_directory_is_beyond_any_file_is_damaged():
    assert declared_size(tiff("<", is_big=True)[:8] + b"\xff" * 100) is None


@pytest.mark.parametrize("changes", [{277: 5}, {277: 65535}, {258: 65528}, {322: 32768, 323: 16384}], ids=str)
def test_a_tiff_that_no_memory_would_let_opencv_read_is_damaged(changes):
    data = tiff("<", is_big=False, changes=changes)
    assert declared_size(data) is None
    with pytest.raises(DarknetError, match="cannot decode"):
        as_picture(data)


def test_a_second_width_in_a_tiff_does_not_hide_the_first():
    data, rows_per_strip = encoded(Image.fromarray(RGB), "TIFF"), struct.pack("<HHII", 278, 4, 1, 32)
    assert rows_per_strip in data
    data = data.replace(rows_per_strip, struct.pack("<HHII", 256, 4, 1, 1))
    assert declared_size(data) == as_picture(data).shape[1::-1] == (48, 32)


@pytest.mark.parametrize(
    ("data", "size"),
    [
        (b"P5 #\r3 2 255\n1 1 ab", (3, 2)),  # a comment ends at either kind of line end
        (b"P5" + b" " * 4091 + b"1 1000 255\n", None),  # the height is only partly in view
        (b"#?RGBE\n\nWEBPVP8 " + bytes(16), None),  # OpenCV takes this for another format
    ],
    ids=["comment", "cut", "other format"],
)
def test_a_header_is_not_read_as_smaller_than_opencv_reads_it(data, size):
    assert declared_size(data) == size


def test_transparency_is_blended_in_every_row_of_a_large_picture():
    ink = np.random.default_rng(0).integers(0, 256, (500, 301, 4), np.uint8)
    opacity = ink[:, :, 3:] / 255
    expected = ink[:, :, :3] * opacity + 255 * (1 - opacity)
    np.testing.assert_allclose(as_picture(cv2.imencode(".png", ink)[1].tobytes()), expected, atol=0.51)


def test_the_search_for_a_jpegs_size_is_bounded():
    data = encoded(Image.fromarray(RGB), "JPEG")
    assert [declared_size(data[:2] * copies + data) for copies in (100, 100_000)] == [(48, 32), None]


def test_a_huge_picture_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    data = bytearray(encoded(Image.fromarray(RGB), "PNG"))
    struct.pack_into(">II", data, 16, 30000, 30000)
    (tmp_path / "huge.png").write_bytes(data)
    monkeypatch.delattr(pictures.cv2, "imdecode")
    with pytest.raises(DarknetError, match="30000x30000, over the limit"):
        as_picture(tmp_path / "huge.png")


@settings(max_examples=200)
@given(st.sampled_from(FORMATS), st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=3))
def test_a_damaged_file_gives_a_picture_or_an_error(tmp_path, monkeypatch, kind, damage):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1 << 20)
    data = bytearray(encoded(Image.fromarray(RGB), kind))
    for at, byte in damage.items():
        data[at % len(data)] = byte
    (tmp_path / "damaged").write_bytes(data)
    with contextlib.suppress(DarknetError):
        assert as_picture(tmp_path / "damaged").shape[2] == 3


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "wide.webp").write_text("old")
    with pytest.raises(DarknetError, match="cannot hold"):
        save_picture(tmp_path / "wide.webp", np.zeros((1, 20000, 3), np.uint8))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def file_and_image(data):
    return data, Image.open(io.BytesIO(data))


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "TIFF"), ("P", "PNG")])
def test_transparency_shows_white(mode, kind):
    ink = np.zeros((4, 3, 4), np.uint8)
    ink[:, 1], ink[:, 2] = (0, 0, 0, 255), (100, 100, 100, 51)
    image = Image.fromarray(ink)
    for source in file_and_image(encoded(image.quantize() if mode == "P" else image.convert(mode), kind)):
        np.testing.assert_allclose(as_picture(source)[0, :, 1], [255, 0, 0.2 * 100 + 0.8 * 255], atol=1)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_twelve_bits_saved_as_sixteen_warn(caplog, suffix):
    for source in file_and_image(cv2.imencode(suffix, np.full((4, 4), 4095, np.uint16))[1].tobytes()):
        caplog.clear()
        as_picture(source)
        assert "uses only 12 of its 16 bits" in caplog.text


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_samples_with_no_set_range_are_named(dtype):
    for source in file_and_image(encoded(Image.fromarray(np.full((4, 4), -5, dtype)), "TIFF")):
        with pytest.raises(DarknetError, match=f"has {dtype} samples"):
            as_picture(source)


def test_pils_32_bit_mode_may_hold_8_bits_or_16():
    grey = Image.fromarray(RGB).convert("L")
    for image in grey.convert("I"), Image.fromarray(np.asarray(grey).astype(np.int32) * 257):
        np.testing.assert_array_equal(as_picture(image, 1)[:, :, 0], grey)


def test_a_pngs_compressed_text_is_not_all_inflated():
    from PIL import PngImagePlugin

    notes = PngImagePlugin.PngInfo()
    for _ in range(20):
        notes.add_text("note", "a" * 4_000_000, zip=True)
    data = encoded(Image.fromarray(RGB), "PNG", pnginfo=notes)
    with mock.patch("cv2.imdecode", side_effect=cv2.imdecode) as decode:
        np.testing.assert_array_equal(as_picture(data), BGR)
    assert decode.call_args[0][0].tobytes().count(b"zTXt") * 4_000_000 <= 32_000_000


def test_a_jpeg_needs_no_end_marker():
    data = encoded(Image.fromarray(RGB), "JPEG")
    whole = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(as_picture(data[:-2]), whole)


@pytest.mark.parametrize("error", [MemoryError(), cv2.error("error: (-4:Insufficient memory) Failed")])
def test_want_of_memory_is_not_blamed_on_the_file(error):
    with (
        mock.patch("cv2.imdecode", side_effect=error),
        pytest.raises(DarknetError, match="not enough memory"),
    ):
        as_picture(encoded(Image.fromarray(RGB), "PNG"))
