"""Opening and loading image files, and reading the parts of their structure that Pillow does not report."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
lazy import pillow_heif
lazy from PIL import AvifImagePlugin as avif

from viewtrace.media.colour import SRGB, ColourSpace, get_cicp_colour_space
from viewtrace.runtime.parallel import get_allotted_thread_count

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF", "JPEG2000")
THREADED_FORMATS = ("HEIF", "AVIF")

_THREAD_SETTINGS_LOCK = Lock()

# PNG's cICP chunk and AVIF's colr box, each with its length. The groups are the primaries and the transfer.
_CICP_PATTERNS = {"PNG": rb"\0\0\0\x04cICP(.)(.)", "AVIF": rb"\0\0\0\x13colrnclx\0(.)\0(.)"}
_HEADER_BYTES, _MAX_MJPEG_FRAME_BYTES = 2**16, 2**24
_JPEG_END = b"\xff\xd9"
_JPEG_FILLER = bytes(range(0xA5, 0xFF)) * 64  # entropy-coded data without a marker, and unlike zero padding
_TIFF_PREVIEW_OR_MASK = 0b101  # flags of NewSubfileType


def open_image(file: Any) -> Image.Image:
    """Read an image file's header. The content decides the format, not the name."""
    with suppress(UnidentifiedImageError):
        return Image.open(file, formats=FORMATS)
    # Each takes its number of threads from a global, and only while a file is opened.
    with _THREAD_SETTINGS_LOCK:
        pillow_heif.register_heif_opener()
        previous_counts = pillow_heif.options.DECODE_THREADS, avif.DEFAULT_MAX_THREADS
        pillow_heif.options.DECODE_THREADS = avif.DEFAULT_MAX_THREADS = get_allotted_thread_count()
        try:
            return Image.open(file, formats=THREADED_FORMATS)
        finally:
            pillow_heif.options.DECODE_THREADS, avif.DEFAULT_MAX_THREADS = previous_counts


def load_image(image: Image.Image, draft_size: tuple[int, int] | None) -> Image.Image:
    """Decode the pixels of `image`, on which `draft` was called with `draft_size`, and return the result."""
    try:
        image.load()
    except OSError:
        if image.format != "JPEG":
            raise
        # If only the end marker is missing, the pixels do not depend on what is appended.
        data = _read_bytes(image).removesuffix(b"\xff")
        if "progressive" in image.info and _count_final_coefficients(data) < 64 * len(image.getbands()):
            raise
        completed, padded = (open_image(BytesIO(data + filler + _JPEG_END)) for filler in (b"", _JPEG_FILLER))
        completed.draft(None, draft_size)
        padded.draft(None, draft_size)
        if completed.tobytes() != padded.tobytes():
            raise
        return completed
    return image


def list_frame_indices(image: Any) -> Sequence[int]:
    """The indices of the frames or pages of a newly opened image, without previews and depth maps."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if image.format != "TIFF":
        return range(image.n_frames)
    indices = []
    for index in range(image.n_frames):
        image.seek(index)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_PREVIEW_OR_MASK:
            indices.append(index)
    image.seek(indices[0] if indices else 0)
    return indices or [0]


def has_multiple_frames(image: Image.Image) -> bool:
    return is_mjpeg_stream(image) or len(list_frame_indices(image)) > 1


def is_mjpeg_stream(image: Any) -> bool:
    """Whether a newly opened image is the first of several concatenated JPEGs."""
    if image.format != "JPEG":
        return False
    # Cameras append previews, gain maps and depth maps to a photo, and those have metadata.
    if image.info.keys() & {"exif", "xmp", "mp"} and not image.filename.lower().endswith((".mjpeg", ".mjpg")):
        return False
    scan_offset = image.fp.tell()
    scan = _read_bytes(image, _MAX_MJPEG_FRAME_BYTES)[scan_offset:]
    return re.search(_JPEG_END + rb"[\0\r\n]*+\xff\xd8\xff", scan) is not None


def read_colour_space(image: Image.Image) -> ColourSpace | None:
    """The colour space that `image` declares, or None if its ICC profile does. Call it before loading."""
    cicp = None
    if pattern := _CICP_PATTERNS.get(image.format or ""):
        match = re.search(pattern, _read_bytes(image, _HEADER_BYTES), re.DOTALL)
        cicp = match and get_cicp_colour_space(ord(match[1]), ord(match[2]))
    elif nclx := image.info.get("nclx_profile"):
        cicp = get_cicp_colour_space(nclx["color_primaries"], nclx["transfer_characteristics"])
    # In PNG, cICP overrides an ICC profile; in HEIF and AVIF, the profile overrides nclx.
    if image.info.get("icc_profile") and not (cicp and image.format == "PNG"):
        return None
    return cicp or _read_png_calibration(image.info)


def _count_final_coefficients(jpeg: bytes) -> int:
    """How many DCT coefficients, over all components, a progressive JPEG's scans code to the last bit."""
    count = 0
    scans = jpeg[jpeg.rfind(b"\xff\xc2") :].split(b"\xff\xda")[1:]
    for scan in scans:
        header_size = int.from_bytes(scan[:2])
        if 8 <= header_size <= len(scan):
            first, last, approximation = scan[header_size - 3 : header_size]
            count += scan[2] * (last - first + 1) * (approximation & 0x0F == 0)
    return count


def _read_png_calibration(info: dict[Any, Any]) -> ColourSpace:
    """The gAMA and cHRM chunks. Values that are invalid, or that approximate sRGB, give sRGB's."""
    if "srgb" in info or not info.keys() & {"gamma", "chromaticity"}:
        return SRGB
    gamma, chromaticities = info.get("gamma", 0), info.get("chromaticity", SRGB.chromaticities)
    x, y = np.reshape(chromaticities, (4, 2)).T
    gamut_area = abs(np.linalg.det([x[1:], y[1:], np.ones(3)])) / 2
    is_custom = gamut_area > 0.01 and not np.allclose(chromaticities, SRGB.chromaticities, atol=0.005)
    return ColourSpace(
        chromaticities if is_custom and 0.2 < y[0] < 0.5 else SRGB.chromaticities,
        1 / gamma if 0.1 < gamma < 10 and abs(1 / gamma - 2.2) > 0.1 else SRGB.transfer,
    )


def _read_bytes(image: Any, count: int = -1) -> bytes:
    """The first `count` bytes of the file that `image` was opened from, if that is still available."""
    if getattr(image, "fp", None):
        offset = image.fp.tell()
        image.fp.seek(0)
        data = image.fp.read(count)
        image.fp.seek(offset)
        return data
    if (path := Path(os.fsdecode(getattr(image, "filename", "")))).is_file():
        with path.open("rb") as file:
            return file.read(count)
    return b""
