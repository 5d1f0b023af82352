"""Conversion of FFmpeg frames to upright sRGB arrays."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import av
import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from viewtrace.media.colour import SRGB, convert_to_srgb, get_cicp_colour_space
from viewtrace.media.images import DecodedFrame, as_frame, choose_reduction
from viewtrace.media.limits import DECODING_BUDGET, MAX_VIDEO_PIXELS, check_size

# Without these flags, FFmpeg's quick conversion to RGB is darker by a level or two.
_SCALING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_UNSPECIFIED_MATRIX = 2  # ITU-T H.273


def convert_frames(
    frames: Iterable[VideoFrame], pixel_aspect_ratio: float, min_side: int | None
) -> Iterator[DecodedFrame]:
    """Progressive, upright, with square pixels, in 8-bit sRGB, and reduced down to `min_side`."""
    reformatter, matrix = VideoReformatter(), None
    for frame in _deinterlace_frames(frames):
        matrix = _read_display_matrix(frame) if matrix is None else matrix
        width, height = round(frame.width * pixel_aspect_ratio), frame.height
        check_size(width, height, MAX_VIDEO_PIXELS)
        factor = choose_reduction(width, height, min_side)
        with DECODING_BUDGET.reserve(width * height):
            pixels = _convert_to_rgb(reformatter, frame, width // factor, height // factor)
        if abs(matrix[0, 1]) > abs(matrix[0, 0]):
            pixels, width, height = pixels.swapaxes(0, 1), height, width
        step_x, step_y = (-1 if total < 0 else 1 for total in matrix.sum(axis=0))
        yield DecodedFrame(as_frame(pixels[::step_y, ::step_x]), (width, height), frame.time)


def _deinterlace_frames(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """One progressive frame for each of `frames`, at the time of its first field."""
    # A filter graph takes one size and pixel format.
    runs = groupby(
        frames, lambda frame: (frame.interlaced_frame, frame.width, frame.height, frame.format.name)
    )
    for (is_interlaced, *_), run in runs:
        yield from _filter_frames(run, "bwdif", "mode=send_frame") if is_interlaced else run


def _filter_frames(frames: Iterator[VideoFrame], name: str, arguments: str) -> Iterator[VideoFrame]:
    first, graph = next(frames), Graph()
    graph.threads = 1
    graph.link_nodes(graph.add_buffer(first), graph.add(name, arguments), graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):
        graph.vpush(frame)
        try:
            while True:
                yield graph.vpull()
        except av.BlockingIOError, av.EOFError:
            pass


def _read_display_matrix(frame: VideoFrame) -> np.ndarray:
    """The 2×2 matrix that takes a stored (x, y) to the shown one: quarter turns and mirroring."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if side_data is None else np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def _convert_to_rgb(reformatter: VideoReformatter, frame: VideoFrame, width: int, height: int) -> np.ndarray:
    space = get_cicp_colour_space(frame.color_primaries, frame.color_trc)
    has_alpha = any(component.is_alpha for component in frame.format.components)
    # Planar formats are quicker than "rgb24" and "rgb48", and give the same array.
    opaque_format, alpha_format = ("gbrp", "rgba") if space == SRGB else ("gbrp16le", "rgba64le")
    pixels = reformatter.reformat(
        frame,
        width,
        height,
        alpha_format if has_alpha else opaque_format,
        src_colorspace=Colorspace.ITU709 if _is_untagged_hd(frame) else None,
        interpolation=_SCALING,
        threads=1,
    ).to_ndarray()
    return pixels if space == SRGB else convert_to_srgb(pixels, space)


def _is_untagged_hd(frame: VideoFrame) -> bool:
    """Whether players assume BT.709's matrix, where FFmpeg assumes BT.601's."""
    short_side, long_side = sorted((frame.width, frame.height))
    return frame.colorspace == _UNSPECIFIED_MATRIX and (long_side >= 1280 or short_side > 576)
