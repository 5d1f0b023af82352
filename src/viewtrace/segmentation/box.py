"""Segmentation inside a bounding box, against a colour model of its surroundings."""

import numpy as np
lazy import cv2

from viewtrace.runtime.library_threads import limit_opencv_threads
from viewtrace.segmentation.histograms import compute_colour_bins, compute_histogram, compute_log_odds
from viewtrace.segmentation.masks import (
    Box,
    compute_centre_distance,
    fill_holes,
    find_bounds,
    remove_small_components,
)
from viewtrace.segmentation.min_cut import solve_min_cut

_SIDE = 64  # the box's long side after downscaling, in pixels


@limit_opencv_threads()
def segment_box(frame: np.ndarray, box: Box) -> np.ndarray:
    """Return the mask (H, W) of `box`, without the pixels that are clearly background or hand."""
    left, top, right, bottom = box
    mask = np.zeros(frame.shape[:2], bool)
    mask[top:bottom, left:right] = True
    image, inside = _crop_with_margin(frame, box)
    in_box = np.zeros(image.shape[:2], bool)
    in_box[inside] = True
    if min(in_box[inside].shape) < 8 or in_box.mean() > 0.9:
        return mask
    bins = compute_colour_bins(image)
    distance = compute_centre_distance(in_box[inside].shape)
    background_histogram = compute_histogram(bins[~in_box])
    log_odds = np.full(in_box.shape, -9, np.float32)
    weights = np.exp(-2 * distance**2)
    for _ in range(2):
        colour_odds = compute_log_odds(compute_histogram(bins[inside], weights), background_histogram)
        log_odds[inside] = colour_odds[bins[inside]] + 1.6 - 1.4 * distance
        foreground = solve_min_cut(image, log_odds, steps=30)[inside]
        weights = foreground + 0.05 * weights
    foreground = fill_holes(remove_small_components(foreground))
    if not _fills_box(foreground):
        return mask
    size = right - left, bottom - top
    mask[top:bottom, left:right] = cv2.resize(foreground.astype(np.uint8) * 255, size) > 96
    return mask


def _crop_with_margin(frame: np.ndarray, box: Box) -> tuple[np.ndarray, tuple[slice, slice]]:
    """Return a downscaled crop of `box` with a margin, and the slices of `box` in that crop."""
    left, top, right, bottom = box
    margin = max(2, (right - left + bottom - top) // 8)
    x, y = max(left - margin, 0), max(top - margin, 0)
    scale = min(1, _SIDE / max(right - left, bottom - top))
    crop = frame[y : bottom + margin, x : right + margin]
    step = max(1, int(0.5 / scale))
    size = max(1, round(crop.shape[1] * scale)), max(1, round(crop.shape[0] * scale))
    image = cv2.resize(crop[::step, ::step], size, interpolation=cv2.INTER_AREA)
    rows = slice(round((top - y) * scale), round((bottom - y) * scale))
    columns = slice(round((left - x) * scale), round((right - x) * scale))
    return image, (rows, columns)


def _fills_box(foreground: np.ndarray) -> bool:
    """Whether `foreground` spans most of its box. If not, part of the object was removed."""
    if foreground.mean() < 0.15:
        return False
    left, top, right, bottom = find_bounds(foreground)
    return min((bottom - top) / foreground.shape[0], (right - left) / foreground.shape[1]) > 0.6
