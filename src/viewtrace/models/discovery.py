"""Objects in unlabelled video."""

from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from viewtrace.backbones.mobilenet import MobileNetBackbone
from viewtrace.backbones.registry import create_backbone
from viewtrace.media.collections import iterate_images
from viewtrace.media.images import DecodedFrame, as_decoded_frame
from viewtrace.media.video import decode_video, is_video
from viewtrace.recognition.discovery_keyframes import Keyframes, describe_keyframes
from viewtrace.runtime.errors import InputError, prefix_errors
from viewtrace.runtime.library_threads import limit_blas_threads, limit_opencv_threads
from viewtrace.runtime.parallel import limit_threads
lazy from viewtrace.recognition.discovery import NO_OBJECT, group_keyframes, list_appearances


class Appearance(NamedTuple):
    """Consecutive frames of one group."""

    group: int
    frame_indices: list[int]  # of its keyframes


def discover_objects(frames: Any, *, n_jobs: int | None = None) -> np.ndarray:
    """A group index for each frame of a video that shows objects one after another, some more than once.

    Groups are numbered from 0 in order of first appearance. A frame that shows no object gets -1.

    Args:
        frames: a video's path, or any iterable of images in temporal order. It is read once.
        n_jobs: the number of threads; None is every core.
    """
    return np.repeat(*_discover_keyframe_groups(frames, n_jobs))


def check_video(path: Path) -> None:
    with prefix_errors(path):
        path.stat()
    if path.is_dir() or not is_video(path):
        raise InputError(f"{path}: expected a video, not an image or a directory")


def discover_appearances(video: Path, frames: Iterable[DecodedFrame], n_jobs: int | None) -> list[Appearance]:
    """The appearances in `frames`, in temporal order. If there is none, the error names `video`."""
    groups, frame_counts = _discover_keyframe_groups(frames, n_jobs)
    if (groups == NO_OBJECT).all():
        raise InputError(f"{video}: no object can be seen in any frame")
    frame_indices = np.cumsum(frame_counts) - frame_counts
    return [
        Appearance(int(groups[start]), frame_indices[start:stop].tolist())
        for start, stop in list_appearances(groups)
        if groups[start] != NO_OBJECT
    ]


def select_frames(video: Path, indices: Set[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Each of `indices` in ascending order, with its frame. Decoding stops after the last."""
    last_index, index = max(indices, default=-1), -1
    for index, decoded in zip(range(last_index + 1), decode_video(video), strict=False):
        if index in indices:
            yield index, decoded.frame
    if index < last_index:
        raise InputError(f"{video}: frame index {last_index} is out of range for {index + 1} frames")


def save_frame(frame: np.ndarray, directory: Path, index: int) -> Path:
    path = directory / f"frame-{index:06}{'.png' if frame.shape[2] == 4 else '.jpg'}"
    Image.fromarray(frame).save(path, quality=95)
    return path


def _discover_keyframe_groups(frames: Any, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each keyframe's group, and the number of consecutive frames that it represents."""
    keyframes = read_keyframes(frames, n_jobs)
    with limit_blas_threads():
        return group_keyframes(keyframes), keyframes.frame_counts


def read_keyframes(frames: Any, n_jobs: int | None = None) -> Keyframes:
    images, backbone = iterate_images(frames), create_backbone(MobileNetBackbone.kind)
    with limit_threads(n_jobs), limit_blas_threads(), limit_opencv_threads():
        return describe_keyframes(backbone, map(as_decoded_frame, images))
