"""Synthetic webcam frames of rendered objects."""

import os
from collections.abc import Iterable, Iterator

import av
import numpy as np

from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph

WIDTH, HEIGHT, RATE = 640, 480, 30
_SIZE = 400


def render_presentation(
    seed: int, azimuths: Iterable[float], backdrop: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """Frames of one rendered object, swaying as it turns before a backdrop; by default a plain wall."""
    if backdrop is None:
        backdrop = np.linspace((214, 216, 220), (186, 188, 194), HEIGHT)[:, None].repeat(WIDTH, axis=1)
    solid = random_solid(seed)
    for azimuth in azimuths:
        frame, pixels = backdrop.astype(np.uint8), photograph(solid, azimuth, size=_SIZE)
        top, left = (HEIGHT - _SIZE) // 2, (WIDTH - _SIZE) // 2 + round(40 * np.sin(np.radians(azimuth)))
        region = frame[top : top + _SIZE, left : left + _SIZE]
        region[:] = (pixels[..., :3] + (1 - pixels[..., 3:] / 255) * region).clip(0, 255)
        yield frame


def write_camera_file(path: str | os.PathLike, frames: Iterable[np.ndarray], repeat: int = 1) -> None:
    """A Y4M video, which Chromium can play in a loop as its camera. Each frame is shown `repeat` times."""
    with av.open(f"file:{path}", "w", format="yuv4mpegpipe") as container:
        stream = container.add_stream("wrapped_avframe", RATE)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        for frame in frames:
            for _ in range(repeat):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
