"""Validation of arrays from a model file. Kernels do not check bounds, so loaders must."""

from collections.abc import Mapping

import numpy as np

from viewtrace.runtime.errors import InputError


def check_stored(is_valid: bool | np.bool_, name: str, cause: str) -> None:
    """Raise `InputError` unless the stored value `name` is valid."""
    if not is_valid:
        raise InputError(f"the model file is damaged (`{name}` {cause})")


def get_checked_array(
    arrays: Mapping[str, np.ndarray],
    name: str,
    dtype: type[np.generic],
    shape: tuple[int | None, ...],
    low: float = -np.inf,
    high: float = np.inf,
) -> np.ndarray:
    """`arrays[name]`, whose values must be finite and in `low`…`high`. None in `shape` is any length."""
    check_stored(name in arrays, name, "is missing")
    array = arrays[name]
    check_stored(array.dtype == dtype, name, f"has dtype {array.dtype}, not {dtype.__name__}")
    has_shape = array.ndim == len(shape) and all(
        expected in (None, length) for expected, length in zip(shape, array.shape, strict=True)
    )
    check_stored(has_shape, name, f"has shape {array.shape}, not {shape}".replace("None", "any"))
    if array.size and (array.dtype.kind == "f" or (low, high) != (-np.inf, np.inf)):
        minimum, maximum = array.min().item(), array.max().item()
        check_stored(np.isfinite([minimum, maximum]).all(), name, "has a value that is not finite")
        check_stored(low <= minimum and maximum <= high, name, f"has a value outside {low}…{high}")
    return array
