"""Arrays, PIL images and image files → frames.

A frame is a C-contiguous uint8 array: (height, width, 3) RGB, or (height, width, 4) RGBA if something
in it is transparent. Wholly transparent pixels are black. Frames may be read-only.
"""

import os
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from viewtrace.media.arrays import convert_array
from viewtrace.media.image_files import has_multiple_frames, list_frame_indices, open_image
from viewtrace.media.image_frames import convert_image, read_upright_size
from viewtrace.media.limits import MAX_PIXELS, MAX_VIDEO_PIXELS, check_size
from viewtrace.runtime.errors import InputError, prefix_errors

Box = tuple[int, int, int, int]  # left, top, right, bottom; right and bottom are exclusive
ImageLike = np.ndarray | Image.Image | str | os.PathLike

# Values of `min_side`: a large file is halved while its shorter side keeps this many pixels.
DEFAULT_MIN_SIDE = 480  # Recognition uses no more.
LOCATE_MIN_SIDE = 1500  # A 4K frame keeps its size, and with it objects of 32 pixels.


class DecodedFrame(NamedTuple):
    """A frame, perhaps decoded small, and the (width, height) of its upright original."""

    frame: np.ndarray
    size: tuple[int, int]
    time: float | None = None  # seconds into its video; Unix time if it is live

    def from_original(self, box: Sequence[float]) -> Box:
        """A box in the original as a box in the frame."""
        height, width = self.frame.shape[:2]
        return scale_box(box, width / self.size[0], height / self.size[1])

    def to_original(self, box: Box) -> Box:
        """A box in the frame as a box in the original."""
        height, width = self.frame.shape[:2]
        return scale_box(box, self.size[0] / width, self.size[1] / height)


def scale_box(box: Sequence[float], scale_x: float, scale_y: float) -> Box:
    left, top, right, bottom = map(float, box)
    return round(left * scale_x), round(top * scale_y), round(right * scale_x), round(bottom * scale_y)


def read_image(path: str | os.PathLike) -> np.ndarray:
    """Decode an image file at full size: uint8 sRGB (height, width, 3), or 4 with transparency, upright."""
    return np.require(as_frame(path), requirements="W")


def as_frame(image: ImageLike) -> np.ndarray:
    """An array, PIL image or image file as a frame of its full size."""
    return as_decoded_frame(image, min_side=None).frame


def as_decoded_frame(
    image: ImageLike | DecodedFrame, min_side: int | None = DEFAULT_MIN_SIDE
) -> DecodedFrame:
    """Like `as_frame`, but a large file is reduced while its shorter side keeps `min_side` pixels."""
    if isinstance(image, DecodedFrame):
        return image
    if is_path(image):
        with _translate_decode_errors(image):
            return decode_image_file(image, min_side)
    if isinstance(image, Image.Image):
        with _translate_decode_errors(getattr(image, "filename", "") or "PIL image"):
            return _decode_image(image, min_side=None)
    frame = convert_array(image)
    return DecodedFrame(frame, (frame.shape[1], frame.shape[0]))


def decode_image_file(file: Any, min_side: int | None = DEFAULT_MIN_SIDE) -> DecodedFrame:
    """An image from a path or an open binary file. The decoders' errors pass through."""
    with open_image(file) as image:
        if has_multiple_frames(image):
            source = file if is_path(file) else "An image"
            warnings.warn(f"{source} has several frames, but only one was read as an image.", stacklevel=1)
        return _decode_image(image, min_side)


def read_geometry(path: str | os.PathLike) -> tuple[tuple[int, int], int]:
    """An image file's upright (width, height), and its EXIF orientation if that is 5 to 8, or else 1."""
    with _translate_decode_errors(path), open_image(path) as image:
        check_size(*image.size)
        return read_upright_size(image)


def decode_image_sequence(path: str | os.PathLike, min_side: int | None) -> Generator[DecodedFrame]:
    """Each frame of an animated image, with its time, or each page of a multi-page one."""
    with _translate_decode_errors(path), open_image(path) as image:
        milliseconds = 0
        for index in list_frame_indices(image):
            image.seek(index)
            decoded = _decode_image(image, min_side, MAX_VIDEO_PIXELS)
            duration = image.info.get("duration")
            yield decoded._replace(time=None if duration is None else milliseconds / 1000)
            milliseconds += duration or 0


def composite_on_black(frame: np.ndarray) -> np.ndarray:
    """Alpha-composite `frame` (H, W, 3 or 4) over black, giving (H, W, 3)."""
    if frame.shape[2] == 3:
        return frame
    return ((frame[..., :3] * frame[..., 3:].astype(np.uint16) + 127) // 255).astype(np.uint8)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def create_format_error(path: str | os.PathLike) -> InputError:
    empty = Path(path).stat().st_size == 0
    return InputError("the file is empty" if empty else "the file is damaged, or not in a supported format")


def choose_reduction(width: int, height: int, min_side: int | None) -> int:
    """Return the downscaling factor for an image: one of those that JPEG decodes directly."""
    if min_side is None:
        return 1
    return next((factor for factor in (8, 4, 2) if min(width, height) >= factor * min_side), 1)


@contextmanager
def _translate_decode_errors(source: Any) -> Iterator[None]:
    # On damaged data, the decoders raise errors of almost any class.
    with prefix_errors(source, Exception):
        try:
            yield
        except UnidentifiedImageError:
            raise create_format_error(source) from None
        except Image.DecompressionBombError as error:
            raise InputError(f"{error} `PIL.Image.MAX_IMAGE_PIXELS` sets that limit.") from None


def _decode_image(image: Image.Image, min_side: int | None, max_pixels: int = MAX_PIXELS) -> DecodedFrame:
    check_size(*image.size, max_pixels)
    return DecodedFrame(*convert_image(image, choose_reduction(*image.size, min_side)))
