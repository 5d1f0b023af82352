"""Every encoding of an image decodes to the same frame."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from viewtrace import InputError, read_image
from viewtrace.media import image_frames
from viewtrace.media.collections import iterate_images
from viewtrace.media.images import LOCATE_MIN_SIDE, as_decoded_frame, as_frame, composite_on_black

ROWS, COLUMNS = np.mgrid[:64, :96]
REFERENCE = np.dstack([40 + 2 * COLUMNS, 200 - 2 * ROWS, 60 + ROWS + COLUMNS]).astype(np.uint8)
GREY = REFERENCE[..., 2]
# REFERENCE, encoded by pillow-heif.
HEIC = Path(__file__).parents[1] / "files"


def measure_error(frame, expected=REFERENCE):
    assert frame.shape == expected.shape and frame.dtype == np.uint8 and frame.flags.c_contiguous
    return np.abs(frame.astype(int) - expected).mean()


def create_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def write_png(path, width, height, depth, rows):
    """Pillow writes neither 16-bit colour nor a header without its pixels."""
    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    body = b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.png", "RGB", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.ppm", "RGB", {}, 0),
        ("a.jpg", "RGB", {"quality": 95, "progressive": True}, 1),
        ("a.avif", "RGB", {"quality": 95, "speed": 10}, 1.5),
        ("a.jp2", "RGB", {}, 0),
        ("invalid exif.jpg", "RGB", {"quality": 95, "exif": b"Exif\0\0invalid", "dpi": (72, 72)}, 1),
        ("invalid exif.png", "RGB", {"exif": b"Exif\0\0invalid header"}, 0),
        ("invalid exif.webp", "RGB", {"lossless": True, "exif": b"Exif\0\0invalid header"}, 0),
        ("opaque.png", "RGBA", {}, 0),
        ("cmyk.tiff", "CMYK", {}, 0),
        ("cmyk.jpg", "CMYK", {"quality": 95}, 1),
        ("UPPER.PNG", "RGB", {}, 0),
        ("really a png.jpg", "RGB", {"format": "PNG"}, 0),
        ("没有扩展名", "RGB", {"format": "PNG"}, 0),
        ("damaged profile.png", "RGB", {"icc_profile": b"nonsense"}, 0),
    ],
)
def test_colour_files(tmp_path, name, mode, options, tolerance):
    Image.fromarray(REFERENCE).convert(mode).save(tmp_path / name, **options)
    assert measure_error(as_frame(tmp_path / name)) <= tolerance


@pytest.mark.parametrize("name", ["upright.heic", "rotated.heic", "ten-bit.heic"])
def test_heic(name):
    assert measure_error(as_frame(HEIC / name)) < 1.5


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tiff"])
def test_palette(tmp_path, suffix):
    palette = Image.fromarray(REFERENCE).quantize()
    palette.save(tmp_path / f"a.{suffix}")
    assert measure_error(as_frame(tmp_path / f"a.{suffix}"), np.asarray(palette.convert("RGB"))) == 0


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", GREY),
        ("a.png", GREY.astype(np.uint16) * 257),
        ("a.pgm", GREY.astype(np.uint16) * 257),
        ("a.tiff", GREY.astype(np.uint16) * 257),
        ("a.tiff", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("a.tiff", (GREY / 255).astype(np.float32)),
        ("a.tiff", GREY.astype(np.float32)),
        ("a.tiff", GREY.astype(np.float32) * 257),
        ("a.tiff", GREY.astype(np.int32)),
        ("a.tiff", GREY.astype(np.int32) * 257),
        ("a.tiff", GREY.astype(np.int32) << 23),
        ("a.tiff", GREY.astype(np.uint16)),
        ("a.png", GREY.astype(np.uint16) << 2),
        ("a.png", GREY.astype(np.uint16) << 4),
    ],
)
def test_grey_files_of_any_depth(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert measure_error(as_frame(tmp_path / name), np.dstack([GREY] * 3)) == 0


def test_uint32_tiff(tmp_path):
    Image.fromarray((GREY.astype(np.uint32) << 24).view(np.int32)).save(path := tmp_path / "a.tiff")
    signed, unsigned = (struct.pack("<HHIH", ExifTags.Base.SampleFormat, 3, 1, value) for value in (2, 1))
    path.write_bytes(path.read_bytes().replace(signed, unsigned))
    assert measure_error(as_frame(path), np.dstack([GREY] * 3)) == 0


@pytest.mark.parametrize(
    "pixels", [GREY.astype(np.int32) - 100, GREY / np.float32(50), GREY * np.float32("nan")]
)
def test_a_file_of_ambiguous_range_is_refused(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.tiff")
    with pytest.raises(InputError, match=r"a\.tiff: the samples span"):
        as_frame(tmp_path / "a.tiff")


def test_16_bit_colour(tmp_path):
    rows = [row.tobytes() for row in (REFERENCE.astype(np.uint16) * 257).astype(">u2")]
    assert measure_error(as_frame(write_png(tmp_path / "a.png", 96, 64, 16, rows))) == 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    transposed = REFERENCE.swapaxes(0, 1)
    stored = [REFERENCE, REFERENCE[:, ::-1], REFERENCE[::-1, ::-1], REFERENCE[::-1]]
    stored += [transposed, transposed[::-1], transposed[::-1, ::-1], transposed[:, ::-1]]
    path = tmp_path / f"a.{suffix}"
    options = {} if suffix == "tiff" else {"quality": 95, "lossless": True}
    Image.fromarray(stored[orientation - 1]).save(path, exif=create_exif(orientation), **options)
    decoded = as_decoded_frame(path)
    assert measure_error(decoded.frame) < 1 and decoded.size == (96, 64)
    with Image.open(path) as opened:
        assert (
            measure_error(as_frame(opened), decoded.frame)
            == measure_error(as_frame(opened), decoded.frame)
            == 0
        )


def open_rotated_photo(directory, has_dimensions):
    exif = create_exif(6)
    if has_dimensions:
        tags = {ExifTags.Base.ExifImageWidth: 64, ExifTags.Base.ExifImageHeight: 96}
        exif.get_ifd(ExifTags.IFD.Exif).update(tags)
    Image.fromarray(np.rot90(REFERENCE)).save(directory / "a.jpg", exif=exif, quality=95)
    return Image.open(directory / "a.jpg")


@pytest.mark.filterwarnings("error")
def test_an_edited_pil_image_is_rotated_exactly_once(tmp_path):
    with open_rotated_photo(tmp_path, has_dimensions=True) as photo:
        for edited in (photo.convert("RGB"), photo.rotate(-90, expand=True), ImageOps.exif_transpose(photo)):
            assert measure_error(as_frame(edited)) < 1


def test_an_edited_pil_image_of_unknown_orientation_is_unchanged(tmp_path):
    with open_rotated_photo(tmp_path, has_dimensions=False) as photo:
        rotated = photo.transpose(Image.Transpose.ROTATE_270)
    with pytest.warns(UserWarning, match="exif_transpose"):
        assert measure_error(as_frame(rotated)) < 1


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
def test_colours_under_transparent_pixels_are_dropped(tmp_path, suffix):
    rgba = np.dstack([REFERENCE, np.where(ROWS < 20, 0, 255).astype(np.uint8)])
    Image.fromarray(rgba).save(tmp_path / f"a.{suffix}", lossless=True, exact=True)
    expected = rgba * (rgba[..., 3:] > 0)
    assert (
        measure_error(as_frame(tmp_path / f"a.{suffix}"), expected)
        == measure_error(as_frame(rgba), expected)
        == 0
    )
    assert measure_error(composite_on_black(rgba), expected[..., :3]) == 0


def test_a_transparent_palette_entry_becomes_alpha(tmp_path):
    palette = Image.fromarray(REFERENCE).quantize(8)
    palette.save(tmp_path / "a.png", transparency=3)
    assert np.array_equal(as_frame(tmp_path / "a.png")[..., 3] == 0, np.asarray(palette) == 3)


@pytest.mark.parametrize("suffix", ["jpg", "bmp"])
def test_a_large_file_is_decoded_small_and_boxes_map_back(tmp_path, suffix):
    large = Image.fromarray(REFERENCE).resize((1500, 1000))
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=create_exif(6), quality=95)
    large.save(tmp_path / "a.bmp")
    decoded = as_decoded_frame(tmp_path / f"a.{suffix}")
    assert measure_error(decoded.frame, np.asarray(large.reduce(2))) < 1
    assert decoded.to_original((10, 20, 750, 500)) == (20, 40, 1500, 1000)
    assert as_decoded_frame(tmp_path / f"a.{suffix}", LOCATE_MIN_SIDE).frame.shape == (1000, 1500, 3)
    frame = read_image(tmp_path / f"a.{suffix}")
    assert frame.shape == (1000, 1500, 3) and frame.flags.writeable


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGB", "I;16"])
@pytest.mark.parametrize("min_side", [None, 15])
def test_conversion_in_strips_changes_nothing(tmp_path, monkeypatch, mode, min_side):
    deep = Image.fromarray((ROWS[:63] * 1000).astype(np.uint16))
    (deep if mode == "I;16" else Image.fromarray(REFERENCE[:63]).convert(mode)).save(tmp_path / "a.png")
    expected = as_decoded_frame(tmp_path / "a.png", min_side).frame
    monkeypatch.setattr(image_frames, "_STRIP_PIXELS", 500)
    assert measure_error(as_decoded_frame(tmp_path / "a.png", min_side).frame, expected) == 0


def test_an_rgb_array_passes_through():
    assert as_frame(REFERENCE) is REFERENCE


@pytest.mark.parametrize(
    "image",
    [
        REFERENCE / 255,
        (REFERENCE / 255).astype(np.float16),
        REFERENCE.astype(int),
        REFERENCE.astype(np.uint16) * 257,
        REFERENCE.astype(np.uint16) << 4,
        np.asfortranarray(REFERENCE),
    ],
)
def test_other_arrays(image):
    assert measure_error(as_frame(image)) == 0


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (REFERENCE.astype(float), "must lie in 0…1"),
        (REFERENCE / 127 - 1.2, "must lie in 0…1"),
        (np.full((4, 4), np.nan), "must lie in 0…1"),
        (REFERENCE.astype(int) * 9, "must lie in 0…255"),
        (REFERENCE.transpose(2, 0, 1), "channels come first"),
        (np.zeros((0, 4, 3), np.uint8), "shape"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "outside the limits"),
        (None, "not NoneType"),
    ],
)
def test_unusable_arrays_are_refused(image, message):
    with pytest.raises(InputError, match=message):
        as_frame(image)


@pytest.mark.parametrize("image", [REFERENCE, GREY, Image.fromarray(REFERENCE), "a.png", Path("a.png")])
def test_one_image_is_not_many(image):
    with pytest.raises(InputError, match="single one"):
        iterate_images(image)


def test_a_channels_first_array_is_not_three_grey_images():
    with pytest.raises(InputError, match="one colour image or three grey ones"):
        iterate_images(REFERENCE.transpose(2, 0, 1))
    assert len(iterate_images(REFERENCE.transpose(2, 0, 1), label_count=3)) == 3


@pytest.mark.parametrize(
    ("name", "options", "trailer_size"),
    [
        ("a.jpg", {}, 2),
        ("a.jpg", {}, 1),
        ("a.jpg", {"progressive": True}, 2),
        ("a.png", {}, 12),
        ("a.gif", {}, 1),
    ],
)
@pytest.mark.parametrize("min_side", [None, 32])
def test_a_missing_end_marker_is_ignored(tmp_path, name, options, trailer_size, min_side):
    Image.fromarray(REFERENCE).save(path := tmp_path / name, **options)
    expected = as_decoded_frame(path, min_side).frame
    path.write_bytes(path.read_bytes()[:-trailer_size])
    assert measure_error(as_decoded_frame(path, min_side).frame, expected) == 0


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_lacks_pixels_is_refused(tmp_path, progressive):
    noise = np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg", progressive=progressive)
    content = path.read_bytes()
    for length in range(len(content) - 10, 0, -97):
        path.write_bytes(content[:length])
        with pytest.raises(InputError):
            as_frame(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "ppm", "tiff", "gif", "heic"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    if suffix == "heic":
        path.write_bytes((HEIC / "upright.heic").read_bytes())
    else:
        Image.fromarray(REFERENCE).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"cut.{suffix}: .+"):
        as_frame(path)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"<html>", "not in a supported format"), (None, "No such")]
)
def test_a_non_image_file_is_named_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"a.jpg: .*{cause}"):
        as_frame(tmp_path / "a.jpg")


@pytest.mark.parametrize("pillows_limit", [None, 100_000_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, monkeypatch, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    with pytest.raises(InputError, match=r"huge\.png: .*limit"):
        as_frame(write_png(tmp_path / "huge.png", 60_000, 60_000, 8, []))
