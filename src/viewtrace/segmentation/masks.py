"""Binary mask operations and resizing. A mask is a bool array (H, W)."""

import numpy as np
lazy import cv2

from viewtrace.media.images import Box
from viewtrace.runtime.library_threads import limit_opencv_threads


def find_bounds(mask: np.ndarray) -> Box:
    """Return the bounding box of a non-empty mask."""
    left, top, width, height = cv2.boundingRect(_as_uint8(mask))
    return left, top, left + width, top + height


def find_opaque_mask(alpha: np.ndarray) -> np.ndarray | None:
    """Threshold `alpha` (H, W) at half its maximum. None if every pixel passes."""
    mask = alpha > alpha.max() // 2
    return None if mask.all() else mask


def threshold_alpha(frame: np.ndarray) -> np.ndarray:
    """An RGBA frame that is opaque on its mask and transparent black elsewhere; RGB if it has no mask."""
    if frame.shape[2] == 3:
        return frame
    if (mask := find_opaque_mask(frame[..., 3])) is None:
        return frame[..., :3]
    return np.dstack([frame[..., :3], np.full(mask.shape, 255, np.uint8)]) * mask[..., None]


def get_border(image: np.ndarray) -> np.ndarray:
    """Return the outermost pixels of `image` (H, W, ...), as (2H + 2W, ...)."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def compute_centre_distance(shape: tuple[int, ...]) -> np.ndarray:
    """Return each pixel's distance from the centre, (H, W): 1 at the midpoint of each edge."""
    rows, columns = (np.linspace(-1, 1, length, dtype=np.float32) for length in shape[:2])
    return np.sqrt(rows[:, None] ** 2 + columns**2)


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Add the background components that do not touch the border to `mask`."""
    count, labels = _label_components(~mask, connectivity=4)
    is_enclosed = np.ones(count, bool)
    is_enclosed[get_border(labels)] = False
    return mask | is_enclosed.take(labels)


def select_largest_component(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Keep the 8-connected component with the largest area, or the largest sum of `weights` (H, W)."""
    count, labels = _label_components(mask)
    if count <= 2:
        return mask
    totals = np.bincount(labels[mask], None if weights is None else weights[mask])
    return labels == 1 + totals[1:].argmax()


def remove_small_components(mask: np.ndarray) -> np.ndarray:
    """Remove the 8-connected components whose area is at most 1/20 of the largest."""
    count, labels = _label_components(mask)
    if count <= 2:
        return mask
    areas = np.bincount(labels[mask])
    return (20 * areas > areas.max()).take(labels)


@limit_opencv_threads()
def _label_components(mask: np.ndarray, connectivity: int = 8) -> tuple[int, np.ndarray]:
    """Return the label count, which includes the background label 0, and the labels (H, W)."""
    return cv2.connectedComponents(_as_uint8(mask), connectivity=connectivity)


def apply_morphology(mask: np.ndarray, operation: int) -> np.ndarray:
    """Apply a `cv2.MORPH_*` operation with a 3×3 cross. Pixels outside the image count as background."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return cv2.morphologyEx(_as_uint8(mask), operation, cross, borderValue=0) > 0


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's Euclidean distance from the nearest background pixel, float32 (H, W)."""
    return cv2.distanceTransform(_as_uint8(mask), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def _as_uint8(mask: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(mask, bool).view(np.uint8)


def downscale_frame(frame: np.ndarray, side: int) -> np.ndarray:
    """Average blocks of `frame` (H, W, 3), by the smallest integer factor that makes max(H, W) <= `side`."""
    height, width = frame.shape[:2]
    factor = -(-max(height, width) // side)
    if factor == 1:
        return np.require(frame, requirements=("C", "W"))
    if height % factor or width % factor:
        frame = cv2.copyMakeBorder(frame, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    size = frame.shape[1] // factor, frame.shape[0] // factor
    with limit_opencv_threads():
        return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def upscale_mask(mask: np.ndarray, shape: tuple[int, ...], side: int) -> np.ndarray:
    """Resize a mask of `downscale_frame(frame, side)` to the frame's `shape`."""
    height, width = shape[:2]
    factor = -(-max(height, width) // side)
    if factor == 1:
        return mask
    interpolation = cv2.INTER_NEAREST if factor == 2 else cv2.INTER_LINEAR
    with limit_opencv_threads():
        resized = cv2.resize(mask * np.uint8(255), None, fx=factor, fy=factor, interpolation=interpolation)
    return resized[:height, :width] > 110
