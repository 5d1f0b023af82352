"""The geometric check: lay a taught view on a crop, and see how well cells match where they should."""

import math
from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.backbones.base import BackboneConfig
from viewtrace.ops.views import Pose, compute_log_opponents
from viewtrace.recognition.view import CODE_SCALE, COLOUR, WEIGHT, View
from viewtrace.runtime.compiled import kernel, subroutine

ANCHOR_COUNT = 12  # the strongest matches, each pair of which proposes a pose
TOLERANCE = 1.6  # cells: the distance at which a match stops being an inlier
MAX_PENALTY = 0.3  # what a cosine loses at twice that distance, and beyond
MAX_VIEW_CELLS = 2**10
_UNIT, _INDEX_MASK = np.float32(2**24), MAX_VIEW_CELLS - 1  # of a key
USUAL_HUE_GAP = 0.08
MIN_SCALE, MAX_SCALE = 0.2, 2.2


class Alignment(NamedTuple):
    view: View
    pose: Pose  # of the taught view, in the crop
    shear: complex  # which adds `shear * conj(p)` to the position of the view's point p
    nearest: np.ndarray  # (cells,): each cell's best cosine anywhere in the view
    aligned: np.ndarray  # (cells,): the same, less a penalty for lying elsewhere than the pose predicts
    recall: float  # the mean of that over the view's own cells
    recall_gap: float  # the root mean square by which those fall short of the best

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """From the view's pixels to the crop's, both as complex numbers measured from the centre."""
        return self.pose.centre + self.pose.step * points + self.shear * points.conj()


def align_view(
    config: BackboneConfig,
    view: View,
    descriptors: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    is_framed: bool = False,
) -> Alignment:
    """Fit `view` to cells with `descriptors` (n, dimension), complex `points` (n,) and `weights` (n,).

    If the cells' crop `is_framed` around its object, the view's reduced sizes are left out.
    """
    count = view.full_size_count if is_framed else len(view.cells)
    similarities = (descriptors / np.float32(CODE_SCALE)) @ view.codes[:count].T.astype(np.float32)
    taught_points = view.points[:count] * np.float32(config.grid_side)
    uprightness = 0.05 if config.is_rotation_invariant else 1.5
    centre, step, shear, nearest, aligned, recalled = _align(
        similarities, points / np.float32(config.stride), weights, taught_points, uprightness
    )
    recalled, shares = recalled / _UNIT, view.cells[:count, WEIGHT].astype(np.float32) ** 2 + 1
    shares /= shares.sum()
    gap = math.sqrt((recalled.max() - recalled) ** 2 @ shares)
    pose = Pose(centre * config.stride, step)
    return Alignment(view, pose, shear, nearest, aligned, float(recalled @ shares), gap)


def align_to_view(config: BackboneConfig, view: View, target: View) -> Alignment:
    """Fit `view` to the full-size cells of another taught view."""
    cells = slice(target.full_size_count)
    descriptors, points = (
        target.codes[cells] / np.float32(CODE_SCALE),
        target.points[cells] * np.float32(config.side),
    )
    return align_view(
        config, view, descriptors, points, target.cells[cells, WEIGHT] / np.float32(255), is_framed=True
    )


def compare_colours(
    config: BackboneConfig, fit: Alignment, colours: np.ndarray, lacks_colour: bool
) -> tuple[float, float, float]:
    """How an aligned view's colours differ from the float RGB `colours` that cover the crop.

    `colours` has two pixels to a cell. Returns the size of the change that is common to all cells, as one of
    light would be, and of what remains in lightness and in hue.
    """
    count = fit.view.full_size_count
    points, cells = fit.view.points[:count] * config.side, fit.view.cells[:count]
    points = fit.map_points(points) * (2 / config.stride)
    positions = (points + complex(colours.shape[1] - 1, len(colours) - 1) / 2).astype(np.complex64)
    seen = cv2.remap(
        colours,
        positions.view(np.float32).reshape(1, -1, 2),
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )[0]
    changes = compute_log_opponents(seen) - compute_log_opponents(cells[:, COLOUR])
    shares = (cells[:, WEIGHT] + np.float32(1)) ** 4
    shares /= shares.sum()
    common = shares @ changes
    lightness, *hues = np.sqrt(shares @ (changes - common) ** 2)
    if lacks_colour:  # A grey camera says nothing about hue, so it is taken to differ as much as is usual.
        return 0.3 * abs(common[0]), float(lightness), USUAL_HUE_GAP
    return math.hypot(0.3 * common[0], *common[1:]), float(lightness), math.hypot(*hues)


@kernel
def _align(
    similarities: np.ndarray, points: np.ndarray, weights: np.ndarray, taught: np.ndarray, uprightness: float
) -> tuple[complex, complex, complex, np.ndarray, np.ndarray, np.ndarray]:
    """The affine map `centre + step * p + shear * conj(p)` from `taught` to `points`, both in cells."""
    (count, taught_count), whole = similarities.shape, np.int32
    # A key is a fixed-point cosine above the taught cell's index: an integer max vectorises, unlike argmax.
    keys, recalled = np.empty((count, taught_count), whole), np.zeros(taught_count, whole)
    best_keys = np.empty(count, whole)
    for cell in range(count):
        best = whole(0)
        for other in range(taught_count):
            keys[cell, other] = key = whole(whole(similarities[cell, other] * _UNIT) & ~_INDEX_MASK | other)
            best, recalled[other] = max(best, key), max(recalled[other], key)
        best_keys[cell] = best
    nearest, aligned = np.empty(count, np.float32), np.empty(count, np.float32)
    sources, strengths = np.empty(count, np.complex64), np.empty(count, np.float32)
    for cell in range(count):
        other = best_keys[cell] & _INDEX_MASK
        nearest[cell], sources[cell] = best_keys[cell] / _UNIT, taught[other]
        # A match counts for less if another cell fits the same taught one better.
        strengths[cell] = weights[cell] * np.exp(14 * nearest[cell] - 8 * recalled[other] / _UNIT - 6)

    centre, step = _sample_consensus(points, sources, strengths, uprightness)
    shear, x, y = 0j, np.empty(taught_count, np.float32), np.empty(taught_count, np.float32)
    limit = np.float32(MAX_PENALTY * _UNIT)
    gain = limit / np.float32(2 * TOLERANCE) ** 2
    for _ in range(2):
        centre, step, shear = _refine_affine(points, sources, strengths, centre, step, shear)
        for other in range(taught_count):
            moved = centre + step * taught[other] + shear * taught[other].conjugate()
            x[other], y[other], recalled[other] = moved.real, moved.imag, 0
        for cell in range(count):
            u, v, best = points[cell].real, points[cell].imag, whole(0)
            for other in range(taught_count):
                across, down = x[other] - u, y[other] - v
                penalty = whole(min(gain * (across * across + down * down), limit)) & ~_INDEX_MASK
                key = whole(keys[cell, other] - penalty)
                best, recalled[other] = max(best, key), max(recalled[other], key)
            aligned[cell], sources[cell] = best / _UNIT, taught[best & _INDEX_MASK]
            strengths[cell] = weights[cell] * np.exp(6 * aligned[cell] - 6)
    return centre, step, shear, nearest, aligned, recalled


@subroutine
def _find_maximum(values: np.ndarray) -> int:
    best, highest = 0, values[0]
    for index in range(1, len(values)):
        if values[index] > highest:
            best, highest = index, values[index]
    return best


@subroutine
def _sample_consensus(
    points: np.ndarray, sources: np.ndarray, strengths: np.ndarray, uprightness: float
) -> tuple[complex, complex]:
    """The best-supported similarity transform through one or two of the strongest matches."""
    anchors, remaining = np.empty(min(ANCHOR_COUNT, len(points)), np.intp), np.empty(len(points), np.float32)
    for cell in range(len(points)):
        remaining[cell] = strengths[cell]
    for rank in range(len(anchors)):
        anchors[rank] = anchor = _find_maximum(remaining)
        for cell in range(len(points)):  # Neighbours say little about scale and angle.
            remaining[cell] *= min(1, 0.15 * _square(points[cell] - points[anchor]))
    best_support, best_centre, best_step = 0.0, 0j, 1 + 0j
    for rank, first in enumerate(anchors):
        for second in anchors[: rank + 1]:
            baseline = complex(sources[first] - sources[second])
            step = complex(points[first] - points[second]) / baseline if _square(baseline) > 1 else 1 + 0j
            if not MIN_SCALE <= abs(step) <= MAX_SCALE:
                continue
            centre = (points[first] + points[second] - step * (sources[first] + sources[second])) / 2
            support = 0.0
            for cell in range(len(points)):
                support += strengths[cell] * _weigh_residual(centre + step * sources[cell] - points[cell])
            support *= np.exp(uprightness * (step.real / abs(step) - 1))
            if support > best_support:
                best_support, best_centre, best_step = support, centre, step
    return best_centre, best_step


@subroutine
def _refine_affine(
    points: np.ndarray,
    sources: np.ndarray,
    strengths: np.ndarray,
    centre: complex,
    step: complex,
    shear: complex,
) -> tuple[complex, complex, complex]:
    """One round of reweighted least squares, with ridges towards the present step and no shear."""
    total, spread = 1e-12, 0.0
    source_sum = point_sum = square_sum = along = across = 0j
    for cell in range(len(points)):
        source, point = complex(sources[cell]), complex(points[cell])
        residual = centre + step * source + shear * source.conjugate() - point
        weight = strengths[cell] * _weigh_residual(residual / 1.5)
        total, spread = total + weight, spread + weight * _square(source)
        source_sum, point_sum = source_sum + weight * source, point_sum + weight * point
        square_sum += weight * source * source
        along, across = along + weight * point * source.conjugate(), across + weight * point * source
    if total < 1e-11:
        return centre, step, shear
    source, point = source_sum / total, point_sum / total
    spread, skew = spread / total - _square(source), square_sum / total - source * source
    along, across = along / total - point * source.conjugate() + 0.3 * step, across / total - point * source
    determinant = (spread + 0.3) * (spread + 3) - _square(skew)
    fitted = (along * (spread + 3) - across * skew.conjugate()) / determinant
    if not MIN_SCALE <= abs(fitted) <= MAX_SCALE:
        return centre, step, shear
    shear = (across * (spread + 0.3) - along * skew) / determinant
    return point - fitted * source - shear * source.conjugate(), fitted, shear


@subroutine
def _weigh_residual(residual: complex) -> float:
    return max(0.0, 1 - _square(residual) / TOLERANCE**2)


@subroutine
def _square(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag
