"""Streaming video decoding, in memory that does not grow with the video's length."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError
lazy import av
lazy from av import VideoFrame
lazy from av.container import InputContainer

from viewtrace.media.image_files import has_multiple_frames, is_mjpeg_stream, open_image
from viewtrace.media.images import (
    DEFAULT_MIN_SIDE,
    DecodedFrame,
    create_format_error,
    decode_image_sequence,
    is_path,
)
from viewtrace.media.limits import MAX_VIDEO_PIXELS, check_size
from viewtrace.runtime.errors import InputError, prefix_errors
from viewtrace.runtime.parallel import get_allotted_thread_count, prefetch
lazy from viewtrace.media.video_frames import convert_frames

# FFmpeg's names. Playlists, which would make it open other files and addresses, are not among them.
CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,dv,ivf,nut,yuv4mpegpipe,h264,hevc,obu,m4v,mpegvideo"
)
# FFmpeg's own VP8 and VP9 decoders ignore the alpha plane.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_MAX_DECODER_THREADS = 16  # FFmpeg advises against more.

_MIN_FRAME_INTERVAL = 1 / 40  # seconds: 30 frames a second stay, 60 are halved
_MIN_CELL_DIFFERENCE = 5  # grey levels in a cell of a 32×32 grid; sensor noise averages out below this
_BACKGROUND_INTERVAL = 0.5  # seconds between the frames taken from a video of an empty scene
_DURATION_TOLERANCE = 0.5  # seconds by which an intact file may end before its stated duration
_PREFETCH_BYTES, _PREFETCH_FRAMES = 100_000_000, 64  # Training reads windows of up to 64 frames.


def read_video(path: str | os.PathLike) -> Iterator[np.ndarray]:
    """Decode a video file lazily, with each frame as `read_image` gives an image."""
    for decoded in decode_video(path, min_side=None):
        yield np.require(decoded.frame, requirements="W")


def is_video(source: Any) -> bool:
    """Whether `source` is a video, animation or multi-page file. An unreadable one raises `InputError`."""
    if not is_path(source):
        return False
    try:
        with open_image(source) as image:
            return has_multiple_frames(image)
    except UnidentifiedImageError:
        pass
    except Exception:
        return False  # Decoding it as an image will say what is wrong.
    with _open_container(source):
        return True


def decode_video(path: str | os.PathLike, min_side: int | None = DEFAULT_MIN_SIDE) -> Iterator[DecodedFrame]:
    """Every frame, upright and in sRGB, reduced while its shorter side keeps `min_side` pixels."""
    thread_count = get_allotted_thread_count()
    with closing(_read_frames(path, min_side, thread_count)) as frames:
        yield (first := next(frames))
        prefetch_count = min(_PREFETCH_FRAMES, 1 + _PREFETCH_BYTES // first.frame.nbytes)
        yield from prefetch(frames, prefetch_count) if thread_count > 1 else frames


def skip_duplicates(
    frames: Iterable[DecodedFrame], min_interval: float = _MIN_FRAME_INTERVAL
) -> Iterator[DecodedFrame]:
    """Drop frames that resemble the last one kept, or are within `min_interval` seconds of it."""
    last_time, last_cells = -np.inf, None
    for decoded in frames:
        if decoded.time is not None and 0 < decoded.time - last_time < min_interval:
            continue
        cells = np.asarray(
            Image.fromarray(decoded.frame).resize((32, 32), Image.Resampling.BOX, reducing_gap=2)
        )
        cells = cells[..., :3].astype(np.int16)
        if last_cells is None or np.abs(cells - last_cells).max() >= _MIN_CELL_DIFFERENCE:
            last_time, last_cells = decoded.time or 0, cells
            yield decoded


def read_background_frames(paths: Iterable[os.PathLike]) -> Iterator[Any]:
    """Images of a background: each image file as it is, and two frames a second of each video."""
    for path in paths:
        if is_video(path):
            yield from (
                decoded.frame for decoded in skip_duplicates(decode_video(path), _BACKGROUND_INTERVAL)
            )
        else:
            yield path


def _read_frames(path: str | os.PathLike, min_side: int | None, thread_count: int) -> Generator[DecodedFrame]:
    container_format = None
    with prefix_errors(path, Exception), suppress(UnidentifiedImageError), open_image(path) as image:
        container_format = "mjpeg" if is_mjpeg_stream(image) else "image"
    if container_format == "image":
        yield from decode_image_sequence(path, min_side)
        return
    with _open_container(path, container_format) as container:
        stream = find_video_stream(container)
        frames = decode_packets(container.demux(), stream, create_decoder(stream, thread_count))
        yield from convert_frames(frames, float(stream.sample_aspect_ratio or 1), min_side)


def create_decoder(stream: Any, thread_count: int) -> Any:
    decoder = stream.cctx
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        for name in ("color_primaries", "color_trc", "colorspace", "color_range"):
            setattr(decoder, name, getattr(stream.cctx, name))
    # Each thread holds a frame.
    max_frame_count = 4 * MAX_VIDEO_PIXELS // (stream.cctx.width * stream.cctx.height)
    decoder.thread_type = "AUTO"
    decoder.thread_count = min(thread_count, _MAX_DECODER_THREADS, max_frame_count)
    decoder.options = {"max_pixels": str(MAX_VIDEO_PIXELS)}
    if stream.container.format.name == "mjpeg":  # It marks no packet or frame as corrupt.
        decoder.options["err_detect"] = "explode"
    return decoder


@contextmanager
def _open_container(path: str | os.PathLike, container_format: str | None = None) -> Iterator[InputContainer]:
    with prefix_errors(path, av.FFmpegError):
        try:
            # "file:" keeps a colon in the name from being read as a protocol.
            container = av.open(
                f"file:{os.fspath(path)}",
                format=container_format,
                options={"max_pixels": str(MAX_VIDEO_PIXELS)},  # Probing decodes frames.
                container_options={"format_whitelist": container_format or CONTAINERS},
            )
        except av.InvalidDataError, av.ArgumentError, av.EOFError:
            raise create_format_error(path) from None
        with container:
            find_video_stream(container)
            yield container


def find_video_stream(container: InputContainer) -> Any:
    cover = av.stream.Disposition.attached_pic
    for stream in container.streams.video:
        if stream.cctx and stream.cctx.width and not stream.disposition & cover:
            check_size(stream.cctx.width, stream.cctx.height, MAX_VIDEO_PIXELS)
            return stream
    raise InputError("the file holds no video that can be decoded")


def decode_packets(packets: Iterable[Any], stream: Any, decoder: Any) -> Iterator[VideoFrame]:
    """Yield the decoded frames. FFmpeg conceals corruption, so this checks for it explicitly."""
    count, end = 0, 0.0
    try:
        for packet in packets:
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((start + (packet.duration or 0)) * (packet.time_base or 0)))
            if packet.stream_index != stream.index:
                continue
            for frame in decoder.decode(packet):
                if packet.is_corrupt or frame.is_corrupt:
                    raise InputError(f"the video is truncated or damaged after {count} frames")
                count += 1
                yield frame
    except av.InvalidDataError as error:
        raise InputError(f"the video is truncated or damaged after {count} frames") from error
    duration = (stream.container.duration or 0) / av.time_base
    if count == 0 or end < duration - _DURATION_TOLERANCE:
        raise InputError(f"the video is truncated: it ends after {end:.1f} of {duration:.1f} seconds")
