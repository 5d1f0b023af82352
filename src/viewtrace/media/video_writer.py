"""H.264 MP4 encoding."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from viewtrace.media.atomic_write import replace_atomically
from viewtrace.runtime.parallel import get_allotted_thread_count

_TIME_BASE = Fraction(1, 1000)
_FRAME_RATE = 30


@contextmanager
def open_video_writer(path: str | os.PathLike) -> Iterator[Callable[[np.ndarray, float | None], None]]:
    """A function that adds an RGB frame at a time in seconds. The file appears when the block ends."""
    with replace_atomically(path) as temporary, av.open(f"file:{temporary}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", _FRAME_RATE, {"preset": "veryfast"})
        codec = stream.cctx
        codec.time_base, codec.thread_count = _TIME_BASE, get_allotted_thread_count()
        # Without a tag, players choose the matrix by the frame size.
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        start: float | None = None
        timestamp = -1

        def write_frame(pixels: np.ndarray, time: float | None) -> None:
            nonlocal start, timestamp
            if start is None:
                start = time or 0
                # H.264 needs even sides.
                codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
            timestamp = (
                timestamp + 1000 // _FRAME_RATE
                if time is None
                else max(timestamp + 1, round((time - start) / _TIME_BASE))
            )
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, frame.time_base = timestamp, _TIME_BASE
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode(None))
