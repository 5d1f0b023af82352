"""Background subtraction, compensated for camera shake and exposure changes."""

import numpy as np
lazy import cv2

from viewtrace.segmentation.camera_motion import match_exposure
from viewtrace.segmentation.masks import compute_centre_distance, fill_holes

MOVING, STILL = 2.0, -2.0  # the log odds where the scene behind is known


class BackgroundModel:
    """The median background of downscaled images (N, H, W, 3), in the middle image's coordinates."""

    def __init__(
        self, images: np.ndarray, homographies: list[np.ndarray], sample_indices: np.ndarray
    ) -> None:
        self._images, self._homographies, self._sample_indices = images, homographies, sample_indices
        middle = images[len(images) // 2]
        self._aligned = np.array(
            [match_exposure(self._warp_to_reference(i, images[i]), middle) for i in sample_indices]
        )
        self._background = _compute_masked_median(self._aligned, np.zeros(self._aligned.shape[:3], bool))
        comparisons = [_detect_changes(image, self._background) for image in self._aligned]
        changed, shaded = np.stack(comparisons, axis=1)
        periphery = compute_centre_distance(middle.shape) > 0.9
        self.is_static = bool(np.median(changed[:, periphery].mean(axis=1)) < 0.25)
        # A slow object becomes part of the median, and its textureless parts never change.
        often_changed = ((changed | shaded).mean(axis=0) > 0.15).astype(np.uint8)
        often_changed = _apply_ellipse_morphology(
            _apply_ellipse_morphology(often_changed, cv2.MORPH_OPEN, 3), cv2.MORPH_CLOSE, 21
        )
        self._occluded = fill_holes(often_changed > 0)

    def compute_motion_odds(self, i: int) -> np.ndarray:
        """Return the log odds (H, W) that each pixel of image `i` belongs to a moving object."""
        image = self._images[i]
        changed, shaded = _detect_changes(
            image, match_exposure(self._warp_to_frame(i, self._background), image)
        )
        log_odds = np.full(changed.shape, STILL, np.float32)
        log_odds[shaded] = -0.7
        log_odds[changed] = MOVING
        occluded = self._warp_to_frame(i, self._occluded.astype(np.uint8)) > 0
        # Static texture is background even here: on a rotating object it would move.
        gradient = _apply_ellipse_morphology(image[..., 1].copy(), cv2.MORPH_GRADIENT, 3)
        log_odds[occluded] = np.where(changed[occluded], 1, -0.2 - (gradient[occluded] / 40).clip(0, 1))
        log_odds[occluded & shaded] = 0.3
        return log_odds

    def update_background(self, masks: np.ndarray) -> None:
        """Estimate the background again from the sample pixels outside `masks` (S, H, W)."""
        square = np.ones((3, 3), np.uint8)
        covered = np.array(
            [
                self._warp_to_reference(i, cv2.dilate(mask.astype(np.uint8), square)) > 0
                for i, mask in zip(self._sample_indices, masks, strict=True)
            ]
        )
        self._background = _compute_masked_median(self._aligned, covered)
        self._occluded = (~covered).sum(axis=0) < 2

    def _warp_to_frame(self, i: int, image: np.ndarray, flags: int = 0) -> np.ndarray:
        size, flags = image.shape[1::-1], flags | cv2.INTER_LINEAR
        return cv2.warpPerspective(
            image, self._homographies[i], size, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )

    def _warp_to_reference(self, i: int, image: np.ndarray) -> np.ndarray:
        return self._warp_to_frame(i, image, cv2.WARP_INVERSE_MAP)


def _compute_masked_median(images: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Return the median (H, W, 3) of `images` (S, H, W, 3) over the pixels not `covered` (S, H, W)."""
    counts = np.count_nonzero(~covered, axis=0)[..., None]
    ordered = np.sort(np.where(covered[..., None], np.int16(256), images), axis=0)
    median = np.take_along_axis(ordered, counts[None] // 2, axis=0)[0]
    return np.where(counts > 0, median, images[len(images) // 2]).astype(np.uint8)


def _apply_ellipse_morphology(image: np.ndarray, operation: int, width: int) -> np.ndarray:
    return cv2.morphologyEx(image, operation, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width)))


def _detect_changes(image: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # A pixel may match any neighbour in the background, to tolerate parallax.
    """Return masks (H, W) of the pixels that differ from `background`, and of those only in shadow."""
    square = np.ones((3, 3), np.uint8)
    low, high = cv2.erode(background, square), cv2.dilate(background, square)
    excess = np.maximum.reduce(cv2.split(cv2.max(cv2.subtract(low, image), cv2.subtract(image, high))))
    planes, background_planes = (np.array(cv2.split(each), np.float32) for each in (image, background))
    brightness, background_brightness = planes.sum(axis=0), background_planes.sum(axis=0)
    differs = excess >= 7 + background_brightness / 100
    ratio = brightness / (background_brightness + 1)
    chroma_error = np.abs(planes - ratio * background_planes).max(axis=0)
    shaded = differs & (ratio > 0.45) & (ratio < 1.15) & (chroma_error < 3 + brightness / 80)
    return differs & ~shaded, shaded
