"""Segmentation of the object in a training clip."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from viewtrace.segmentation.masks import Box, find_bounds, threshold_alpha
from viewtrace.segmentation.unannotated import segment_frames, segment_photo
lazy from viewtrace.segmentation.box import segment_box
lazy from viewtrace.segmentation.tracking import BoxTracker

FrameInput = tuple[np.ndarray, np.ndarray | None, Box | None]  # a frame, and the user's mask and box if any


class SegmentedFrame(NamedTuple):
    """The object in one frame."""

    frame: np.ndarray  # uint8 (h, w, 3), or (h, w, 4) if its alpha gave the mask
    mask: np.ndarray | None  # bool (h, w), True on the object; None if the frame was not segmented
    box: Box
    is_annotated: bool = False  # whether this frame came with its mask or box


def segment_clip(inputs: Iterable[FrameInput], segments_photographs: bool = True) -> Iterator[SegmentedFrame]:
    """Yield the object in each frame of one clip, omitting the frames where it is absent or lost.

    Each input is a frame, uint8 (H, W, 3 or 4), with an optional mask (H, W) and box, already validated by
    `media.clips`. Without `segments_photographs`, an unannotated frame that is not part of a video is
    yielded with the mask None.
    """
    located = _propagate_boxes(map(_convert_alpha_to_mask, inputs))
    for has_box_or_mask, run in groupby(located, lambda each: not _is_unannotated(each[0])):
        if has_box_or_mask:
            yield from filter(None, (_segment_annotated(*each, is_annotated) for each, is_annotated in run))
        else:
            for frame, mask in segment_frames((frame for (frame, _, _), _ in run), segments_photographs):
                if mask is None and segments_photographs:
                    mask = segment_photo(frame)
                yield SegmentedFrame(
                    frame, mask, (0, 0, frame.shape[1], len(frame)) if mask is None else find_bounds(mask)
                )


def _is_unannotated(frame_input: FrameInput) -> bool:
    return frame_input[1] is None and frame_input[2] is None


def _propagate_boxes(inputs: Iterable[FrameInput]) -> Iterator[tuple[FrameInput, bool]]:
    """Track each box through the unannotated frames after it, omitting those where tracking fails.

    Yields each input, and whether it is as the caller gave it.
    """
    last_boxed = tracker = None
    for frame_input in inputs:
        frame, _, box = frame_input
        if not _is_unannotated(frame_input) or last_boxed is None or last_boxed[0].shape != frame.shape:
            last_boxed, tracker = None if box is None else (frame, box), None
            yield frame_input, True
            continue
        tracker = tracker or BoxTracker(*last_boxed)
        if box := tracker.update(frame):
            yield (frame, None, box), False


def _segment_annotated(
    frame: np.ndarray, mask: np.ndarray | None, box: Box | None, is_annotated: bool
) -> SegmentedFrame | None:
    if mask is None:
        assert box is not None
        mask = segment_box(frame, box)
    return SegmentedFrame(frame, mask, box or find_bounds(mask), is_annotated) if mask.any() else None


def _convert_alpha_to_mask(frame_input: FrameInput) -> FrameInput:
    """Use the frame's alpha channel as its mask, unless a mask is given."""
    frame, mask, box = frame_input
    if frame.shape[2] == 3:
        return frame_input
    frame = threshold_alpha(frame) if mask is None else frame[..., :3]
    return frame, frame[..., 3] > 0 if frame.shape[2] == 4 else mask, box
