"""Limits on libraries' own thread pools. Each has one setting for the whole process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any

lazy import cv2
lazy from threadpoolctl import ThreadpoolController

_lock = Lock()
_open_limits: dict[str, tuple[int, int]] = {}  # by library: its own thread count, and its open blocks


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """So that its rounding does not depend on the number of threads. Only a loaded BLAS is reached."""
    with ExitStack() as stack:
        for blas in _find_blas_libraries("scipy.linalg" in sys.modules):
            set_count = partial(_set_blas_threads, blas)
            stack.enter_context(_limit_library(blas.filepath, blas.get_num_threads, set_count))
        yield


@contextmanager
def limit_opencv_threads() -> Iterator[None]:
    """One thread suits small images, and work that is already spread over threads."""
    with _limit_library("OpenCV", cv2.getNumThreads, cv2.setNumThreads):
        yield


@contextmanager
def _limit_library(
    library: str, get_count: Callable[[], int], set_count: Callable[[int], Any]
) -> Iterator[None]:
    """To one thread. Blocks on several threads may overlap, and the last to exit restores the count."""

    def apply_count(count: int) -> None:
        if get_count() != count:
            set_count(count)

    with _lock:
        own_count, block_count = _open_limits.get(library) or (get_count(), 0)
        _open_limits[library] = own_count, block_count + 1
        apply_count(min(own_count, 1))
    try:
        yield
    finally:
        with _lock:
            own_count, block_count = _open_limits.pop(library)
            if block_count > 1:
                _open_limits[library] = own_count, block_count - 1
            else:
                apply_count(own_count)


def _set_blas_threads(blas: Any, count: int) -> None:
    """threadpoolctl ignores every thread but the first to limit OpenBLAS. Here `_lock` serialises them."""
    if blas.internal_api == "openblas":
        blas.clear_controlling_thread(force=True)
    blas.set_num_threads(count)
    if blas.internal_api == "openblas":
        blas.clear_controlling_thread()


@cache
def _find_blas_libraries(has_scipy: bool) -> list[Any]:
    """The search takes milliseconds, so it is repeated only once SciPy has loaded its own BLAS."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
