"""Conversion of PIL images to upright sRGB arrays."""

import math
import warnings
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageCms

from viewtrace.media.arrays import convert_array, scale_samples
from viewtrace.media.colour import SRGB, ColourSpace, convert_to_srgb
from viewtrace.media.image_files import load_image, read_colour_space
from viewtrace.media.limits import DECODING_BUDGET

_STRIP_PIXELS = 2**21  # Conversions run on horizontal strips, so that none copies a large image whole.

_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


def convert_image(image: Image.Image, factor: int) -> tuple[np.ndarray, tuple[int, int]]:
    """`image` as a frame reduced by `factor`, and the (width, height) of its upright original."""
    size, colour_space = image.size, read_colour_space(image)
    draft_size = (size[0] // factor, size[1] // factor) if factor > 1 else None
    if draft_size and image.draft(None, draft_size):
        factor = 1
    # A progressive JPEG's coefficients are buffered at full size.
    with DECODING_BUDGET.reserve(math.prod(size if "progressive" in image.info else image.size)):
        image = load_image(image, draft_size)
        orientation = _read_orientation(image)
        image = _convert_strips(image, factor, colour_space)
        # Not `ImageOps.exif_transpose`: it rewrites the EXIF block, and fails on some cameras' tags.
        if orientation in _EXIF_TRANSPOSES:
            image = image.transpose(_EXIF_TRANSPOSES[orientation])
        frame = convert_array(np.asarray(image))
    return frame, size[::-1] if orientation in _AXIS_SWAPPING_ORIENTATIONS else size


def read_upright_size(image: Image.Image) -> tuple[tuple[int, int], int]:
    """The (width, height) that `convert_image` will report, and its EXIF orientation if that swaps them."""
    with DECODING_BUDGET.reserve(math.prod(image.size)):  # A PNG is decoded, as EXIF may follow its pixels.
        orientation = _read_orientation(image)
    if orientation not in _AXIS_SWAPPING_ORIENTATIONS:
        return image.size, 1
    return image.size if image.format == "TIFF" else image.size[::-1], orientation  # Pillow rotates a TIFF.


def _read_orientation(image: Image.Image) -> int:
    """The EXIF orientation that remains to be applied."""
    try:
        exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        if image.format or orientation not in _EXIF_TRANSPOSES:
            return orientation
        # The result of a Pillow operation keeps the tag, whether or not the operation rotated it.
        tags = exif.get_ifd(ExifTags.IFD.Exif)
        stored_ratio = tags.get(ExifTags.Base.ExifImageWidth, 1) / tags.get(ExifTags.Base.ExifImageHeight, 1)
    except Exception:  # Like image viewers, ignore invalid EXIF, on which Pillow raises many types.
        return 1
    if orientation in _AXIS_SWAPPING_ORIENTATIONS and not math.isclose(stored_ratio, 1, rel_tol=0.05):
        if math.isclose(image.width / image.height, stored_ratio, rel_tol=0.02):
            return orientation
        if math.isclose(image.height / image.width, stored_ratio, rel_tol=0.02):
            return 1
    warnings.warn(
        f"EXIF orientation {orientation} was not applied to an edited PIL image, which may be rotated "
        "already. Pass the path, or call PIL.ImageOps.exif_transpose before other operations.",
        stacklevel=1,
    )
    return 1


def _convert_strips(image: Image.Image, factor: int, colour_space: ColourSpace | None) -> Image.Image:
    """`image` in sRGB, as RGB or RGBA, and reduced by `factor`."""
    strip_height = factor * math.ceil(_STRIP_PIXELS / (factor * image.width))
    output = None
    for index, strip in enumerate(_iterate_8_bit_strips(image, strip_height)):
        strip = strip.reduce(factor) if factor > 1 else strip
        strip = _convert_colours(strip, colour_space, image.info.get("icc_profile"))
        if image.height <= strip_height:
            return strip
        output = output or Image.new(strip.mode, (strip.width, math.ceil(image.height / factor)))
        output.paste(strip, (0, index * strip_height // factor))
    assert output
    return output


def _iterate_strips(image: Image.Image, strip_height: int) -> Iterator[Image.Image]:
    for top in range(0, image.height, strip_height):
        bottom = min(top + strip_height, image.height)
        yield image if bottom - top == image.height else image.crop((0, top, image.width, bottom))


def _iterate_8_bit_strips(image: Image.Image, strip_height: int) -> Iterator[Image.Image]:
    """Strips in the mode L, LA, RGB, RGBA or CMYK."""
    if image.mode[0] not in "FI":
        mode = ("L" if Image.getmodebase(image.mode) == "L" else "RGB") + "A" * image.has_transparency_data
        for strip in _iterate_strips(image, strip_height):
            yield strip if strip.mode in (mode, "CMYK") else strip.convert(mode)
        return
    # Pillow reads a TIFF's uint32 samples as int32.
    sample_format = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,))
    is_uint32 = image.mode == "I" and image.format == "TIFF" and sample_format == (1,)

    def iterate_samples() -> Iterator[np.ndarray]:
        for samples in map(np.asarray, _iterate_strips(image, strip_height)):
            yield samples.view(np.uint32) if is_uint32 else samples

    extrema = np.array([(samples.min(), samples.max()) for samples in iterate_samples()], float)
    for samples in iterate_samples():  # Pillow's `convert` would clip them to 0…255.
        yield Image.fromarray(scale_samples(samples, extrema.min(), extrema.max()))


def _convert_colours(
    image: Image.Image, colour_space: ColourSpace | None, profile: bytes | None
) -> Image.Image:
    has_alpha = image.mode.endswith("A")
    colour_mode = image.mode.removesuffix("A")
    if colour_space is None and (transform := _build_icc_transform(profile, colour_mode)):
        converted = transform.apply(image.convert(transform.input_mode))
        if has_alpha:
            converted.putalpha(image.getchannel("A"))
        return converted
    if colour_mode != "RGB":
        image = image.convert("RGBA" if has_alpha else "RGB")
    if colour_space is None or colour_space == SRGB:
        return image
    return Image.fromarray(convert_to_srgb(np.asarray(image), colour_space))


@lru_cache(maxsize=16)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """From an embedded profile, such as a phone's Display P3, to sRGB. None if it would change nothing."""
    try:
        source, target = ImageCms.ImageCmsProfile(BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Threads share the transform, so it must keep no last-pixel cache.
        transform = ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except OSError, ImageCms.PyCMSError:
        return None  # Like image viewers, ignore a corrupt or mismatched profile.
    # A profile's description is not reliable, so its effect on a grid of colours decides.
    probe = Image.fromarray((np.indices((6, 6, 6), np.uint8) * 51).T.reshape(1, -1, 3)).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > 1 else None
