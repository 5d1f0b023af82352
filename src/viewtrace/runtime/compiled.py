"""The Numba decorators of every kernel."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {
    # Sums may be reordered and fused, but infinities and NaN keep their meaning.
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}


def kernel[F: Callable](function: F, nogil: bool = True) -> F:
    """Compile a free function on arrays: cached on disk, and running without the GIL."""
    try:
        return cast(F, njit(nogil=nogil, cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No cache directory is writable, so each process compiles.
        return cast(F, njit(nogil=nogil, **_OPTIONS)(function))


def gil_kernel[F: Callable](function: F) -> F:
    """A kernel that holds the GIL, because it returns sooner than another thread could wake."""
    return kernel(function, nogil=False)


def subroutine[F: Callable](function: F) -> F:
    """A function for kernels to call. It has no Python entry point, and so compiles faster."""
    return cast(F, register_jitable(**_OPTIONS)(function))
