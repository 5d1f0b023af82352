"""Segmentation of a single image, from its alpha channel or a plain backdrop."""

import numpy as np

from viewtrace.ops.views import VIEW_SIDE, MaskedObject
from viewtrace.segmentation.backdrop import separate_backdrop
from viewtrace.segmentation.masks import downscale_frame, find_bounds, find_opaque_mask, upscale_mask


def isolate_object(frame: np.ndarray) -> MaskedObject | None:
    """Return the object in `frame` (H, W, 3 or 4), or None if neither method applies."""
    if frame.shape[2] == 4:
        mask = find_opaque_mask(frame[..., 3])
        if mask is None or not mask.any():
            return isolate_object(frame[..., :3])
    else:
        mask, is_plain = separate_backdrop(downscale_frame(frame, VIEW_SIDE))
        if not (is_plain and np.count_nonzero(mask)):
            return None
        mask = upscale_mask(mask, frame.shape, VIEW_SIDE)
    return MaskedObject.of(frame, mask, find_bounds(mask))
