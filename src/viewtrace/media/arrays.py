"""Arrays of any sample type and channel count → frames."""

from typing import Any

import numpy as np

from viewtrace.media.limits import check_size
from viewtrace.runtime.errors import InputError

CHANNELS_FIRST_HINT = "If its channels come first, pass np.moveaxis(image, 0, -1)."

_BIT_DEPTHS = (8, 10, 12, 16, 24, 31, 32)


def is_single_array(images: Any) -> bool:
    shape: tuple[int, ...] = getattr(images, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def convert_array(image: Any) -> np.ndarray:
    """An array (H, W) or (H, W, 1 to 4) as a frame."""
    if not hasattr(image, "__array__"):
        raise InputError(f"An image must be an array, a PIL image or a path, not {type(image).__name__}.")
    array = np.asarray(image)
    if not is_single_array(array) or array.size == 0:
        raise InputError(
            f"An image must have the shape (height, width) or (height, width, 3 or 4), not {array.shape}."
            + f" {CHANNELS_FIRST_HINT}" * (array.ndim == 3 and array.shape[0] <= 4)
        )
    check_size(array.shape[1], array.shape[0])
    array = np.atleast_3d(_convert_to_uint8(array))
    if array.shape[2] < 3:
        array = array[..., [0, 0, 0, 1][: array.shape[2] + 2]]
    if array.shape[2] == 4:
        alpha = array[..., 3:]
        array = array[..., :3] if alpha.min() == 255 else array * (alpha > 0)
    return np.ascontiguousarray(array)


def scale_samples(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    """`samples` as uint8, given the extrema of the whole image.

    Sensor data is often stored unscaled in a wider type, so the bit depth is the smallest that holds `high`.
    """
    is_float = samples.dtype.kind == "f"
    if is_float and _is_unit_range(low, high):
        return np.rint(samples.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
    # Floats that end between 1.5 and 16 may be overexposed in 0…1, or nearly black in 0…255.
    if not (low >= 0 and 16 * is_float <= high < 2 ** _BIT_DEPTHS[-1]):
        raise InputError(f"the samples span {low:g}…{high:g}: scale them to 0…{1 if is_float else 255}")
    bit_depth = next(depth for depth in _BIT_DEPTHS if high < 2**depth)
    return (samples // 2 ** (bit_depth - 8)).astype(np.uint8)


def _is_unit_range(low: float, high: float) -> bool:
    # Resampling and added noise overshoot 0…1 a little; images in 0…255 or -1…1 are far outside.
    return low > -0.25 and high < 1.5


def _convert_to_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype.kind not in "fiu":
        raise InputError(f"An image must be uint8, uint16 or float, not {array.dtype}.")
    low, high, is_float = float(array.min()), float(array.max()), array.dtype.kind == "f"
    is_in_range = _is_unit_range(low, high) if is_float else low >= 0 and high <= 255
    if not is_in_range and array.dtype.type is not np.uint16:
        raise InputError(
            f"A {array.dtype} image must lie in 0…{1 if is_float else 255}, "
            f"but this one spans {low:g}…{high:g}."
        )
    return scale_samples(array, low, high)
