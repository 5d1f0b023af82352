"""Stills and video in any declared colour space decode to the same sRGB pixels."""

import pickle
import struct

import av
import numpy as np
import pillow_heif
import pytest
from av.video.reformatter import Colorspace
from PIL import Image, ImageCms, PngImagePlugin

from viewtrace import read_image, read_video
from viewtrace.media.colour import convert_to_srgb, get_cicp_colour_space

ROWS, COLUMNS = np.mgrid[:64, :64]
REFERENCE = np.dstack([60 + 2.5 * COLUMNS, 220 - 2.5 * ROWS, 60 + ROWS / 2]).astype(np.uint8)
SRGB_LIGHT = ((REFERENCE / 255 + 0.055) / 1.055) ** 2.4
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# By H.273 code point: the matrices from linear BT.709 to BT.2020 (ITU-R BT.2087) and to Display P3.
GAMUT_MATRICES = {
    9: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]),
    12: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}
SRGB, PQ, HLG = 13, 16, 18
COLOUR_SPACES = pytest.mark.parametrize(("primaries", "transfer"), [(12, SRGB), (9, SRGB), (9, PQ), (9, HLG)])


def encode_signal(primaries, transfer, dtype=np.uint8):
    """REFERENCE in another colour space. In HDR, its white is 203 cd/m² (ITU-R BT.2408)."""
    nits = 203 * (REFERENCE / 255) ** 2.4 @ GAMUT_MATRICES[primaries].T
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    elif transfer == HLG:
        scene = nits / 1000 * (nits / 1000 @ [0.2627, 0.6780, 0.0593])[..., None] ** (-1 / 6)
        highlights = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), highlights)
    else:
        signal = 1.055 * (SRGB_LIGHT @ GAMUT_MATRICES[primaries].T) ** (1 / 2.4) - 0.055
    return np.rint(signal * np.iinfo(dtype).max).astype(dtype)


def measure_error(frame):
    return np.abs(frame.astype(int) - REFERENCE).mean()


def write_png(path, pixels, chunks, **options):
    info = PngImagePlugin.PngInfo()
    for name, content in chunks.items():
        info.add(name, content)
    Image.fromarray(pixels).save(path, pnginfo=info, **options)
    return path


@COLOUR_SPACES
def test_png_cicp(tmp_path, primaries, transfer):
    chunks = {b"cICP": bytes([primaries, transfer, 0, 1])}
    path = write_png(tmp_path / "a.png", encode_signal(primaries, transfer), chunks, icc_profile=SRGB_PROFILE)
    assert measure_error(read_image(path)) < 1.5
    with Image.open(path) as image:
        assert measure_error(read_image(pickle.loads(pickle.dumps(image)))) < 1.5


@COLOUR_SPACES
def test_avif_nclx(tmp_path, primaries, transfer):
    path = tmp_path / "a.avif"
    Image.fromarray(encode_signal(primaries, transfer)).save(path, quality=100, speed=10, subsampling="4:4:4")
    tags = b"nclx" + struct.pack(">HH", primaries, transfer)
    path.write_bytes(path.read_bytes().replace(b"nclx\0\x01\0\x0d", tags))
    assert measure_error(read_image(path)) < 3


@COLOUR_SPACES
def test_heif_nclx(tmp_path, primaries, transfer):
    signal = encode_signal(primaries, transfer, np.uint16)
    tags = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    pillow_heif.from_bytes("RGB;16", (64, 64), signal.tobytes()).save(tmp_path / "a.hif", quality=95, **tags)
    assert measure_error(read_image(tmp_path / "a.hif")) < 3


@COLOUR_SPACES
def test_video_tags(tmp_path, write_video, primaries, transfer):
    frame = av.VideoFrame.from_ndarray(encode_signal(primaries, transfer, np.uint16), "rgb48le").reformat(
        format="yuv420p10le", dst_colorspace=Colorspace.BT2020, dst_color_range="MPEG"
    )

    def set_tags(stream):
        stream.cctx.color_primaries, stream.cctx.color_trc, stream.cctx.colorspace = primaries, transfer, 9

    (decoded,) = read_video(
        write_video(tmp_path / "a.mov", [frame], "libx265", "yuv420p10le", prepare=set_tags)
    )
    assert measure_error(decoded) < 2


def test_png_gamma_and_chromaticities(tmp_path):
    linear = np.rint(255 * SRGB_LIGHT @ GAMUT_MATRICES[12].T).astype(np.uint8)
    p3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    path = write_png(tmp_path / "a.png", linear, {b"gAMA": struct.pack(">I", 100_000), b"cHRM": p3})
    assert measure_error(read_image(path)) < 1


@pytest.mark.parametrize(
    "chunks", [{b"gAMA": struct.pack(">I", 45455)}, {b"gAMA": bytes(4), b"cHRM": bytes(32)}]
)
def test_default_or_invalid_png_calibration_changes_nothing(tmp_path, chunks):
    assert measure_error(read_image(write_png(tmp_path / "a.png", REFERENCE, chunks))) == 0


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_profile_is_applied_whatever_its_description(tmp_path, mode):
    swapped = SRGB_PROFILE.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    pixels = np.dstack([REFERENCE[..., ::-1], np.full((64, 64), 128, np.uint8)])[..., : len(mode)]
    frame = read_image(write_png(tmp_path / "a.png", pixels, {}, icc_profile=swapped))
    assert measure_error(frame[..., :3]) < 0.5 and np.array_equal(frame[..., 3:], pixels[..., 3:])


def test_a_grey_profile_is_applied(tmp_path):
    tag_table, linear_curve = struct.pack(">I4sII", 1, b"kTRC", 144, 12), b"curv" + bytes(8)
    header = struct.pack(">I", 156) + SRGB_PROFILE[4:128].replace(b"RGB ", b"GRAY")
    pixels = np.full((8, 8), 55, np.uint8)
    path = write_png(tmp_path / "a.png", pixels, {}, icc_profile=header + tag_table + linear_curve)
    assert read_image(path) == pytest.approx(128, abs=1)


def test_hdr_highlights_keep_detail_and_alpha_is_kept():
    signal = np.array([0, 0.58, 0.62, 0.68, 1])  # 0, 200, 300, 500 and 10,000 cd/m²
    pixels = np.dstack([signal] * 4) * 65535
    converted = convert_to_srgb(pixels.astype(np.uint16), get_cicp_colour_space(9, PQ))[0].astype(int)
    assert converted[0, 0] == 0 and converted[1, 0] > 240 and (np.diff(converted[:, 0]) > 0).all()
    assert converted[:, 3] == pytest.approx(255 * signal, abs=1)
