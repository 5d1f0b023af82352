"""Limits on the size of an image, and on the memory that concurrent decoders use."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Lock

from viewtrace.runtime.errors import InputError

MAX_PIXELS = 250_000_000
# Enough for 8K. A video's decoder holds several frames between reads, which no reservation can cover.
MAX_VIDEO_PIXELS = 40_000_000
MAX_SIDE = 65_535  # JPEG's limit. A longer, narrow image would not be reduced.


def check_size(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if not 0 < width * height <= max_pixels or max(width, height) > MAX_SIDE:
        raise InputError(
            f"An image of {width}×{height} is outside the limits: "
            f"1 to {max_pixels:,} pixels, and at most {MAX_SIDE:,} on a side."
        )


class PixelBudget:
    """A counting semaphore over pixels. A request above `capacity` runs alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._available = capacity
        self._admission, self._released = Lock(), Condition()

    @contextmanager
    def reserve(self, pixel_count: int) -> Iterator[None]:
        """Block until `pixel_count` pixels are available. Never nest this, nor yield within it."""
        pixel_count = min(pixel_count, self._capacity)
        # A waiting request holds `_admission`, so that smaller ones cannot starve it.
        with self._admission, self._released:
            self._released.wait_for(lambda: self._available >= pixel_count)
            self._available -= pixel_count
        try:
            yield
        finally:
            with self._released:
                self._available += pixel_count
                self._released.notify()


DECODING_BUDGET = PixelBudget(128_000_000)
