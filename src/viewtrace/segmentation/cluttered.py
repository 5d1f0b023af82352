"""Segmentation in a cluttered scene: motion or centrality gives a prior, and a colour model the contour.

The colour model is pooled over many frames, which compensates for a weak prior in any one.
"""

import numpy as np
lazy import cv2

from viewtrace.runtime.library_threads import limit_opencv_threads
from viewtrace.segmentation.camera_motion import estimate_homographies, score_parallax
from viewtrace.segmentation.histograms import compute_colour_bins, compute_histogram, compute_log_odds
from viewtrace.segmentation.masks import (
    apply_morphology,
    compute_centre_distance,
    fill_holes,
    select_largest_component,
)
from viewtrace.segmentation.min_cut import solve_min_cut
from viewtrace.segmentation.motion import MOVING, STILL, BackgroundModel

_SAMPLE_COUNT = 12  # images that the colours and the scene are learned from
_ITERATION_COUNT = 2  # of segmenting and refitting


@limit_opencv_threads()
def segment_moving_object(images: np.ndarray) -> list[np.ndarray] | None:
    """Return masks (H, W) of what moves in `images` (N, H, W, 3). None if the background moves too."""
    sample_indices, homographies = _select_sample_indices(len(images)), estimate_homographies(images)
    background = homographies and BackgroundModel(images, homographies, sample_indices)
    if not background or not background.is_static:
        return None
    priors = np.array([background.compute_motion_odds(i) for i in sample_indices])
    segmenter = _ColourSegmenter(
        images[sample_indices], (priors > 0) * _compute_weights(priors), priors == STILL
    )
    for _ in range(_ITERATION_COUNT):
        background.update_background(segmenter.refine(priors, _compute_weights(priors)))
        priors = np.array([background.compute_motion_odds(i) for i in sample_indices])
    masks = [segmenter.segment(image, background.compute_motion_odds(i)) for i, image in enumerate(images)]
    # When a textureless, round object rotates about its axis, only marks and highlights move.
    probe_indices = sample_indices[::4]
    central_masks = segment_central_object(images[probe_indices], camera_moves=False)
    if all(
        _is_part(images[i], masks[i], whole) for i, whole in zip(probe_indices, central_masks, strict=True)
    ):
        return segment_central_object(images, camera_moves=False)
    return masks


@limit_opencv_threads()
def segment_central_object(images: np.ndarray, camera_moves: bool) -> list[np.ndarray]:
    """Return masks (H, W) of the object near the centre of `images` (N, H, W, 3)."""
    sample_indices, distance = _select_sample_indices(len(images)), compute_centre_distance(images.shape[1:3])
    priors = np.repeat([0.5 - 2.4 * distance], len(sample_indices), axis=0)
    if camera_moves:
        for k, i in enumerate(sample_indices):
            priors[k] += score_parallax(images[i], images[i - 2 if i >= 2 else i + 2])
    segmenter = _ColourSegmenter(
        images[sample_indices], np.exp(2 * priors.clip(None, 1)) * (distance < 0.6), priors < -1
    )
    for _ in range(_ITERATION_COUNT):
        masks = segmenter.refine(priors)
    # The object moves little, so the nearest samples say where it is.
    sample_priors = priors + 1.5 * (masks - 0.5)
    weights = np.exp(
        -np.abs(np.arange(len(images))[:, None] - sample_indices) * (0.5 * len(sample_indices) / len(images))
    )
    weights /= weights.sum(axis=1, keepdims=True)
    return [
        segmenter.segment(image, np.einsum("k,kyx->yx", weight, sample_priors))
        for image, weight in zip(images, weights, strict=True)
    ]


def _is_part(image: np.ndarray, part: np.ndarray, whole: np.ndarray) -> bool:
    """Whether mask `part` lies inside `whole`, whose contour has much stronger image gradients."""
    if not 0 < 1.4 * part.sum() < whole.sum() or whole[part].mean() < 0.8:
        return False
    edges = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(axis=2)
    part_strength, whole_strength = (
        np.quantile(edges[mask & ~apply_morphology(mask, cv2.MORPH_ERODE)], 0.25) for mask in (part, whole)
    )
    return bool(whole_strength > 1.5 * part_strength)


def _compute_weights(priors: np.ndarray) -> np.ndarray:
    """Downweight pixels with an unknown background, where a change may be a disocclusion."""
    return np.where(priors == MOVING, 1, 0.1)


def _select_sample_indices(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _SAMPLE_COUNT).round().astype(int))


class _ColourSegmenter:
    """A colour model fitted to `images` (S, H, W, 3), from `inside` weights and an `outside` mask."""

    def __init__(self, images: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> None:
        self._images, self._bins = images, compute_colour_bins(images)
        self._background_histogram = compute_histogram(self._bins[outside])
        self._log_odds = compute_log_odds(compute_histogram(self._bins, inside), self._background_histogram)
        self._centre_weights = np.exp(-2 * compute_centre_distance(images.shape[1:3]) ** 2)

    def segment(self, image: np.ndarray, priors: np.ndarray) -> np.ndarray:
        mask = solve_min_cut(
            image, priors + 0.7 * self._log_odds.take(compute_colour_bins(image)), smoothness=4
        )
        return fill_holes(select_largest_component(mask, self._centre_weights))

    def refine(self, priors: np.ndarray, weights: np.ndarray | float = 1) -> np.ndarray:
        """Segment the sample images, refit the colour model, and return the masks (S, H, W)."""
        masks = np.array([self.segment(*pair) for pair in zip(self._images, priors, strict=True)])
        self._log_odds = compute_log_odds(
            compute_histogram(self._bins, masks * weights),
            (self._background_histogram + compute_histogram(self._bins[~masks])) / 2,
        )
        return masks
