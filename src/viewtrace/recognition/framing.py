"""The crop around the object in each teaching frame."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.backbones.base import Backbone
from viewtrace.media.clips import Clip
from viewtrace.ops.views import Box, MaskedObject, Pose, warp_view
from viewtrace.recognition.crops import Crop, crop_frame, crop_main_object, crop_masked_object, frame_box
from viewtrace.runtime.errors import InputError
from viewtrace.runtime.parallel import thread_map
from viewtrace.segmentation.pipeline import SegmentedFrame, segment_clip

_MASK_OBJECTNESS = 0.25  # what a cell has for lying in a mask, where the backbone sees no object
_PREVIEW_SIDE, _PREVIEW_MARGIN = 128, 10


class FramedObject(NamedTuple):
    frame: np.ndarray
    crop: Crop
    box: Box
    weights: np.ndarray  # (rows, columns), with a maximum of 1: the objectness of the crop's cells
    is_segmented: bool  # whether a mask, a box, a backdrop or motion told where the object is
    is_annotated: bool = False  # whether the user did, for this very frame

    def mask_view(self, min_weight: float = 0.1) -> np.ndarray:
        """The crop's view, transparent where the cells have less than `min_weight`."""
        view = self.crop.features.view
        if self.crop.mask_box is not None:
            return view
        alpha = (8 * (cv2.resize(self.weights, view.shape[:2]) - min_weight)).clip(0, 1)
        return cv2.multiply(view, cv2.merge([alpha] * 4), dtype=cv2.CV_8U)

    def encode_box(self) -> tuple[int, ...]:
        """`View.box`. The crop is upright."""
        centre, step = self.crop.pose
        offsets = np.array(self.box) - [centre.real, centre.imag] * 2
        return tuple(
            np.rint(255 * (offsets / (abs(step) * len(self.crop.features.view)) + 0.5).clip(0, 1))
            .astype(int)
            .tolist()
        )

    def draw_preview(self) -> np.ndarray:
        """uint8 RGB: the object and a little of its surroundings, which are dimmed."""
        inner_side, view = _PREVIEW_SIDE - 2 * _PREVIEW_MARGIN, self.mask_view()
        pose = self.crop.pose.changed(zoom=inner_side / len(view))
        around = warp_view(self.frame, pose, _PREVIEW_SIDE, _PREVIEW_SIDE)[..., :3]
        alpha = np.pad(cv2.resize(view[..., 3], (inner_side, inner_side)), _PREVIEW_MARGIN)
        return (around * (0.3 + alpha[..., None] * np.float32(0.7 / 255))).astype(np.uint8)


def frame_objects(backbone: Backbone, clip: Clip) -> Iterator[FramedObject]:
    """The object in each frame that shows it."""
    frames = segment_clip(clip, segments_photographs=not backbone.config.estimates_objectness)
    framed = None
    for framed in thread_map(partial(_frame_object, backbone), frames, None):
        yield framed
    if framed is None:
        raise InputError(f"{clip.source}: no object can be seen in any frame.")


def _frame_object(backbone: Backbone, segmented: SegmentedFrame) -> FramedObject:
    (frame, mask, box, is_annotated), config = segmented, backbone.config
    if mask is None:
        crop = crop_main_object(backbone, frame)
        weights = crop.features.weights
        return FramedObject(frame, crop, crop.find_object_box(weights), weights, is_segmented=False)
    if config.estimates_objectness:
        # The pixels stay as they will be when the object is recognised, so a ragged mask does little harm.
        crop = crop_frame(backbone, frame, frame_box(box, (frame.shape[1], len(frame)), config.side))
        weights = _resample_mask(mask, box, crop) * (crop.features.weights + _MASK_OBJECTNESS) + 1e-9
    else:
        crop = crop_masked_object(backbone, MaskedObject.of(frame, mask, box), frame)
        weights = crop.features.weights
    _ = crop.features.descriptors  # They may be computed on demand, and this is the thread to do it.
    return FramedObject(
        frame, crop, box, weights / weights.max(), is_segmented=True, is_annotated=is_annotated
    )


def _resample_mask(mask: np.ndarray, box: tuple[int, int, int, int], crop: Crop) -> np.ndarray:
    """The share of each of the crop's cells that lies in both the mask and the box."""
    left, top, right, bottom = box
    inside = np.repeat(mask[top:bottom, left:right, None] * np.uint8(255), 4, axis=2)
    view = warp_view(inside, Pose(-complex(left, top), 1).then(crop.pose), *crop.features.view.shape[:2])
    return cv2.resize(view[..., 3] / np.float32(255), crop.points.shape, interpolation=cv2.INTER_AREA)
