"""Removal of the hand and arm from a mask.

Skin colour alone would also match wood and fruit. So an arm must enter from the image border, and the
skin model is fitted to that arm's colour at its entry.
"""

import numpy as np
lazy import cv2

from viewtrace.runtime.library_threads import limit_opencv_threads
from viewtrace.segmentation.masks import (
    apply_morphology,
    compute_distance_transform,
    fill_holes,
    find_bounds,
    select_largest_component,
)
from viewtrace.segmentation.min_cut import solve_min_cut

_SKIN_COVARIANCE_FLOOR = np.diag([0.035, 0.035, 0.25]) ** 2  # added to the variance of the measured tones
_MAX_HAND_WIDTH = 1.6  # in forearm widths


@limit_opencv_threads()
def remove_arms(
    images: list[np.ndarray], masks: list[np.ndarray], allows_gap: bool = False
) -> list[np.ndarray]:
    """Return each of one clip's `masks` (H, W) without the arm, given downscaled `images` (H, W, 3).

    With `allows_gap`, an arm may end near the border, as when a dark sleeve matches a dark background.
    """
    # An object that spans the image is in a close crop, where there is no room for an arm.
    if sum(_measure_free_share(mask) < 0.1 for mask in masks) >= 0.5 * len(masks):
        return masks
    entries = {i: entry for i, mask in enumerate(masks) if (entry := _find_arm_entry(mask)) is not None}
    if allows_gap and len(entries) < 0.3 * len(masks):
        near_entries = {
            i: entry for i, mask in enumerate(masks) if (entry := _find_arm_entry(mask, 0.2)) is not None
        }
        entries = near_entries if len(near_entries) > 0.5 * len(masks) else {}
    if len(entries) < 0.3 * len(masks):
        return masks
    entry_distances = {i: compute_distance_transform(~entry) for i, entry in entries.items()}
    skin = np.concatenate(
        [
            _sample_skin(images[i], masks[i], entry_distances[i])
            for i in list(entries)[:: 1 + len(entries) // 8]
        ]
    )
    if len(skin):
        skin = skin[np.abs(skin - np.median(skin, axis=0))[:, :2].max(axis=1) < 0.12]
    object_masks, skin_only_indices = list(masks), []
    for i, (image, mask) in enumerate(zip(images, masks, strict=True)):
        # A frame without an entry uses that of the nearest frame with one.
        nearest = min(entries, key=lambda j: abs(j - i))
        if not mask.any() or entry_distances[nearest].shape != mask.shape:
            continue
        left, top, right, bottom = find_bounds(mask)
        region = slice(max(top - 2, 0), bottom + 2), slice(max(left - 2, 0), right + 2)
        without_skin = (
            _remove_skin(image[region], mask[region], entry_distances[nearest][region], skin)
            if len(skin) > 20
            else None
        )
        if without_skin is None:
            skin_only_indices.append(i)
        object_masks[i] = np.zeros_like(mask)
        object_masks[i][region] = _remove_thin_limb(
            mask[region] if without_skin is None else without_skin, entries[nearest][region]
        )
    # If most masks are all skin, the object is skin-coloured. If few are, it is occluded there.
    if len(skin_only_indices) < 0.5 * len(masks):
        for i in skin_only_indices:
            object_masks[i] = np.zeros_like(masks[i])
    return object_masks


def _measure_free_share(mask: np.ndarray) -> float:
    """The share of the image's width or height that a mask leaves free, whichever is less."""
    return 1 - max(np.count_nonzero(mask.any(axis=1 - axis)) / mask.shape[axis] for axis in (0, 1))


def _find_arm_entry(mask: np.ndarray, gap: float = 0) -> np.ndarray | None:
    """Where an arm may come in: the mask's end, if within `gap` short sides of the image's edge."""
    if not mask.any():
        return None
    height, width = mask.shape
    left, top, right, bottom = find_bounds(mask)
    margin = min(left, top, width - right, height - bottom)
    # Near an edge means much nearer than to the opposite one.
    if margin > 1 + gap * min(height, width) or _measure_free_share(mask) < 0.1 + 3 * margin / max(
        height, width
    ):
        return None
    entry = mask.copy()
    entry[margin + 2 : -margin - 2, margin + 2 : -margin - 2] = False
    if not gap and np.count_nonzero(entry) < 0.1 * min(height, width):
        return None
    # A limb is longer than it is wide, unlike an object that crosses the border.
    length = cv2.distanceTransform((~entry).astype(np.uint8), cv2.DIST_L1, 3)[mask].max()
    return entry if length**2 > (4 if gap else 1.3) * np.count_nonzero(mask) else None


def _to_log_chroma(pixels: np.ndarray) -> np.ndarray:
    """Convert RGB `pixels` (..., 3) to log(R/G) and log(G/B), which are invariant to shading, and log(G)."""
    red, green, blue = np.log(np.moveaxis(pixels, -1, 0) + np.float32(10))
    return np.stack([red - green, green - blue, green], axis=-1)


def _sample_skin(image: np.ndarray, mask: np.ndarray, entry_distance: np.ndarray) -> np.ndarray:
    """Return the log-chroma colours (N, 3) of the skin-coloured pixels nearest to the arm's entry."""
    inner = apply_morphology(mask, cv2.MORPH_ERODE)
    colours, entry_distance = _to_log_chroma(image[inner]), entry_distance[inner]
    redness, yellowness, _ = colours.T
    skin = (redness > 0.08) & (redness < 0.7) & (yellowness > -0.08) & (yellowness < 0.1 + 1.2 * redness)
    if skin.sum() <= 0.08 * len(skin):
        return colours[:0]
    end = min(
        np.quantile(entry_distance[skin], 0.03) + 0.15 * entry_distance.max(), 0.7 * entry_distance.max()
    )
    return colours[skin & (entry_distance <= end)]


def _remove_skin(
    image: np.ndarray, mask: np.ndarray, entry_distance: np.ndarray, skin: np.ndarray
) -> np.ndarray | None:
    """Return the part of `mask` (H, W) beyond the skin-coloured region, or None if there is none."""
    entry_distance = entry_distance / max(entry_distance[mask].max(), 1)
    covariance = np.cov(skin.T) + _SKIN_COVARIANCE_FLOOR
    offsets = (_to_log_chroma(image) - skin.mean(axis=0)) @ np.linalg.cholesky(np.linalg.inv(covariance))
    deviations = np.sqrt(np.einsum("yxc,yxc->yx", offsets, offsets))
    log_odds = (deviations - 2.8).clip(-2, 2) + 1.2 * (entry_distance - 0.7)
    remainder = solve_min_cut(image, np.where(mask, log_odds, -1), steps=30) & mask
    # The arm's blurred contour is not skin-coloured either.
    remainder = apply_morphology(remainder, cv2.MORPH_OPEN)
    thick = _find_thick_regions(mask, entry_distance)
    if np.count_nonzero(thick & remainder) < 0.7 * np.count_nonzero(thick):
        remainder |= thick
    # A sleeve is not skin, but it is at the near end.
    result = fill_holes(select_largest_component(remainder, (entry_distance - 0.5).clip(0) ** 2))
    return result if result.sum() > 0.05 * mask.sum() and entry_distance[result].mean() > 0.5 else None


def _find_thick_regions(mask: np.ndarray, entry_distance: np.ndarray) -> np.ndarray:
    """The parts much thicker than the forearm. They are the object, whatever their colour."""
    depth = compute_distance_transform(mask)
    forearm = depth[entry_distance <= entry_distance[mask].min() + 0.25].max()
    core = depth > _MAX_HAND_WIDTH * forearm
    if not core.any():
        return core
    return mask & (compute_distance_transform(~core) <= _MAX_HAND_WIDTH * forearm + 1)


def _remove_thin_limb(mask: np.ndarray, entry: np.ndarray) -> np.ndarray:
    """The mask less a thinner limb that joins it to the edge, such as a gloved arm or a stick."""
    if not (mask & entry).any():
        return mask
    depth = compute_distance_transform(mask)
    core = select_largest_component(depth > 0.7 * depth.max())
    body = compute_distance_transform(~core) <= 0.8 * depth.max() + 1
    if (body & entry).any():
        return mask
    _, limbs = cv2.connectedComponents((mask & ~body).astype(np.uint8), connectivity=4)
    return mask & ~np.isin(limbs, limbs[entry & mask])
