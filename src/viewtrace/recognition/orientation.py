"""An object's angle in the image plane, where its appearance determines one."""

import cmath
import math

import numpy as np

from viewtrace.backbones.base import BackboneConfig
from viewtrace.recognition.alignment import Alignment
from viewtrace.recognition.crops import Crop
from viewtrace.recognition.view import CODE_SCALE, WEIGHT

_ROTATIONS = np.exp(1j * np.radians([0, *range(45, 316, 15)]))  # the fitted angle, then its rivals
_MIN_LEAD = 0.15  # over the best rival, as a share of the range above chance similarity


def estimate_angle(config: BackboneConfig, crop: Crop, fit: Alignment) -> float | None:
    """Degrees anticlockwise from the aligned view; None if it matches nearly as well at another angle."""
    cells, (rows, columns) = slice(fit.view.full_size_count), crop.points.shape
    weights = fit.view.cells[cells, WEIGHT].astype(np.float32) ** 2 + 1
    points = fit.view.points[cells] * config.side
    centroid = np.average(points, weights=weights)
    points = centroid + _ROTATIONS[:, None] * (points - centroid)
    points = fit.map_points(points) / config.stride
    row = (points.imag + rows / 2).clip(0, rows - 1).astype(int)
    column = (points.real + columns / 2).clip(0, columns - 1).astype(int)
    cosines = crop.features.descriptors @ (fit.view.codes[cells].T / np.float32(CODE_SCALE))
    scores = cosines[row, column, np.arange(cells.stop)] @ (weights / weights.sum())
    if scores[0] - scores[1:].max() < _MIN_LEAD * (1 - config.null_similarity):
        return None
    return round(-math.degrees(cmath.phase(crop.pose.step * fit.pose.step)), 1) + 0.0
