"""A correction of objectness. Trained on pale backdrops, it can take a vivid plain one for the object."""

import numpy as np
lazy import cv2

from viewtrace.ops.views import compute_log_opponents

_TOLERANCES = np.array([0.6, 0.15, 0.15], np.float32)  # of log brightness, which shadows change, and of hue
_MIN_BORDER_SHARE, _MIN_BORDER_OBJECTNESS, _MIN_SATURATION = 0.6, 0.2, 0.25


def correct_objectness(objectness: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """`objectness` (rows, columns), or each cell's contrast if it marks a colour that lines the border.

    `colours` are `FeatureMap.colours`.
    """
    is_opaque = (colours[..., 3] > 254).view(np.uint8)
    is_border = is_opaque > cv2.erode(is_opaque, None, borderValue=0)  # type: ignore[call-overload]
    if not is_border.any() or objectness[is_border].mean() < _MIN_BORDER_OBJECTNESS:
        return objectness
    tones = compute_log_opponents(colours[..., :3])
    backdrop = np.median(tones[is_border], axis=0)
    contrast = (np.abs(tones - backdrop) / _TOLERANCES).max(axis=2) * is_opaque
    is_backdrop = is_border & (contrast < 0.5)
    is_mistaken = (
        np.hypot(*backdrop[1:]) > _MIN_SATURATION
        and is_backdrop.sum() > _MIN_BORDER_SHARE * is_border.sum()
        and objectness[is_backdrop].mean() > _MIN_BORDER_OBJECTNESS
    )
    return (contrast / 2 - 0.3).clip(1e-3, 1) if is_mistaken else objectness
