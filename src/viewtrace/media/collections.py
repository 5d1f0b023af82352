"""Validation of arguments that hold multiple images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from viewtrace.media.arrays import CHANNELS_FIRST_HINT, is_single_array
from viewtrace.media.images import DecodedFrame, is_path
from viewtrace.media.video import decode_video, is_video
from viewtrace.runtime.errors import InputError


def iterate_images(images: Any, label_count: int | None = None) -> Iterable[Any]:
    """Check that `images` is a collection of images, or a video file. Nothing is decoded yet.

    An array (3, H, W) is ambiguous, and is accepted as three grey images only if `label_count` is 3.
    """
    if is_path(images) and Path(images).is_dir():
        raise InputError(f"{images} is a directory: give a list of the images in it.")
    if is_path(images) and Path(images).is_file() and is_video(images):
        return decode_video(images)
    if is_path(images) or isinstance(images, Image.Image | DecodedFrame) or is_single_array(images):
        raise InputError("Expected many images but got a single one: wrap it in a list, as in [image].")
    if getattr(images, "ndim", 0) == 3 and len(images) == 3 and label_count != 3:
        raise InputError(
            f"An array of shape {tuple(images.shape)} may be one colour image or three grey ones. "
            f"{CHANNELS_FIRST_HINT.removesuffix('.')} in a list; for three grey images, pass list(images)."
        )
    if not isinstance(images, Iterable):
        raise InputError(f"Expected a sequence of arrays, PIL images or paths, not {type(images).__name__}.")
    return images
