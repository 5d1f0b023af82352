"""Novelty detection for the paper networks, whose scores only rank the taught classes.

A view's distance is 1 minus its nodes' mean similarity to their nearest prototypes. The scale of that
depends on the features and the codebook's size, so it is divided by the distance of generated clutter.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image

from viewtrace.backbones.parquet import VIEW_SIZE
from viewtrace.ops.clutter import generate_clutter

MIN_FAMILIARITY = 0.5

_MAX_RELATIVE_DISTANCE = 0.8  # where familiarity is `MIN_FAMILIARITY`
_RAMP_WIDTH = 0.2  # of relative distance, over which familiarity falls from 1 to 0
_CLUTTER_VIEW_COUNT = 16
_GRID_SIDE, _CELL_SIDE = 9, 3
_MIN_CONTRAST, _MIN_CELL_COUNT = 8, 3  # in 8-bit levels within a cell; cells that must exceed it


def is_blank(view: np.ndarray) -> bool:
    """Whether an RGB view has almost no contrast. Its graphs would match those of a taught backdrop."""
    side = _GRID_SIDE * _CELL_SIDE
    means = np.asarray(Image.fromarray(view).resize((side, side), Image.Resampling.BOX))
    contrasts = np.ptp(means.reshape(_GRID_SIDE, _CELL_SIDE, _GRID_SIDE, _CELL_SIDE, -1), axis=(1, 3))
    return bool(np.count_nonzero(contrasts.max(axis=2) > _MIN_CONTRAST) < _MIN_CELL_COUNT)


def measure_clutter_distance(compute_similarities: Callable[[np.ndarray], np.ndarray]) -> float:
    """The median distance of clutter. `compute_similarities` maps a view to its similarities (nodes,)."""
    distances = [1 - compute_similarities(view).mean() for view in _generate_clutter_views()]
    return max(float(np.median(distances)), 1e-6)


def compute_familiarity(similarities: np.ndarray, clutter_distance: float) -> float:
    """From 0 for a view as distant as clutter to 1 for a taught one, given its similarities (nodes,)."""
    relative_distance = (1 - float(similarities.mean())) / clutter_distance
    return min(1.0, max(0.0, MIN_FAMILIARITY + (_MAX_RELATIVE_DISTANCE - relative_distance) / _RAMP_WIDTH))


@cache
def _generate_clutter_views() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [generate_clutter(rng, VIEW_SIZE) for _ in range(_CLUTTER_VIEW_COUNT)]
