"""Live camera capture."""

import sys
import time
from collections.abc import Generator, Iterator

lazy import av

from viewtrace.media.images import DEFAULT_MIN_SIDE, DecodedFrame
from viewtrace.media.live import iterate_latest
from viewtrace.runtime.errors import prefix_errors
lazy from viewtrace.media.video_frames import convert_frames


def read_camera(camera: str, min_side: int | None = DEFAULT_MIN_SIDE) -> Generator[DecodedFrame]:
    """Yield frames, with their Unix time, from a camera's index or name. A slow consumer skips frames."""
    return iterate_latest(_capture_frames(camera, min_side))


def _capture_frames(camera: str, min_side: int | None) -> Iterator[DecodedFrame]:
    device, driver, options = _resolve_device(camera)
    with (
        prefix_errors(f"camera {camera}", av.FFmpegError),
        av.open(device, format=driver, options=options) as container,
    ):
        stream = container.streams.video[0]
        stream.cctx.thread_count = 1
        for decoded in convert_frames(
            container.decode(stream), float(stream.sample_aspect_ratio or 1), min_side
        ):
            yield decoded._replace(time=time.time())


def _resolve_device(camera: str) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's name for the camera, its driver, and the driver's options."""
    if sys.platform == "darwin":
        return f"{camera}:none", "avfoundation", {"framerate": "30"}
    if sys.platform == "win32":
        return f"video={camera}", "dshow", {}
    return f"/dev/video{camera}" if camera.isdigit() else camera, "v4l2", {}
