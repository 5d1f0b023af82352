"""Square thumbnails of objects."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from viewtrace.media.images import composite_on_black
from viewtrace.runtime.errors import prefix_errors

THUMBNAIL_SHAPE = (64, 64, 3)


def create_thumbnail(frame: np.ndarray) -> np.ndarray:
    """An RGB or RGBA frame as uint8 THUMBNAIL_SHAPE."""
    return np.asarray(pad_to_square(Image.fromarray(composite_on_black(frame)), THUMBNAIL_SHAPE[0]))


def encode_thumbnail(frame: np.ndarray) -> bytes:
    """The thumbnail of a frame, as a JPEG file of about 1.3 kB."""
    Image.fromarray(create_thumbnail(frame)).save(file := BytesIO(), "JPEG", quality=80, optimize=True)
    return file.getvalue()


def decode_thumbnail(content: bytes) -> np.ndarray:
    """Undo `encode_thumbnail`. Empty `content` gives black."""
    if not content:
        return np.zeros(THUMBNAIL_SHAPE, np.uint8)
    with (
        prefix_errors("A view's thumbnail", Exception),
        Image.open(BytesIO(content), formats=["JPEG"]) as image,
    ):
        if image.size != THUMBNAIL_SHAPE[:2]:
            raise ValueError(f"its size is {image.size}")
        return np.asarray(image.convert("RGB"))


def pad_to_square(image: Image.Image, side: int) -> Image.Image:
    """The whole image, fitted into a black square."""
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return ImageOps.pad(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2), (side, side))
