"""Linear slow-feature analysis: the directions that change least while one surface point is tracked."""

from collections.abc import Callable

import numpy as np
lazy from scipy import linalg

from viewtrace.ops.clutter import generate_clutter
from viewtrace.ops.views import Pose, warp_view
from viewtrace.runtime.library_threads import limit_blas_threads

DIMENSION = 128
_SHRINKAGE = 0.3
_SLOWNESS_EXPONENT = 0.4


def fit_slow_features(first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
    """A `mean` and a `projection` (length, at most DIMENSION), from matching rows of two views."""
    mean = (first.mean(axis=0) + second.mean(axis=0)) / 2
    with limit_blas_threads():
        centred, changes = np.concatenate([first, second]) - mean, first - second
        total, change = ((rows.T @ rows).astype(np.float64) / len(rows) for rows in (centred, changes))
        change += np.eye(len(mean)) * (_SHRINKAGE * change.trace() / len(mean) + 1e-6 * total.trace() + 1e-12)
        index_range = max(0, len(mean) - DIMENSION), len(mean) - 1
        ratios, axes = linalg.eigh(total, change, subset_by_index=index_range)
    projection = axes * np.maximum(ratios, 1e-9) ** (_SLOWNESS_EXPONENT - 0.5)
    projection = np.pad(projection / np.abs(projection).max(), [(0, 0), (0, projection.shape[1] % 2)])
    return {"mean": mean.astype(np.float32), "projection": projection.astype(np.float16)}


def track_generated_scenes(
    describe: Callable[[np.ndarray], np.ndarray], side: int, scene_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Descriptors of the same points in two views each of generated scenes, which turn and are relit."""
    rng, pairs = np.random.default_rng(0), []
    for _ in range(scene_count):
        scene, pose = generate_clutter(rng, 2 * side), Pose(complex(side, side), 1 + 0j)
        motion = Pose(complex(*rng.normal(0, side / 20, 2)), 1).changed(
            rng.uniform(0.8, 1.25), rng.normal(0, 15)
        )
        relit = (scene * rng.uniform(0.6, 1.2) * rng.uniform(0.88, 1.12, 3)).clip(0, 255).astype(np.uint8)
        first = describe(warp_view(scene, pose, side, side))
        second = describe(warp_view(relit, pose.then(motion), side, side))
        rows, columns = (np.indices(first.shape[:2]) + 0.5) / len(first) - 0.5
        moved = (motion.centre / side + motion.step * (columns + 1j * rows) + 0.5 + 0.5j) * len(first)
        row, column = np.floor([moved.imag, moved.real]).astype(int)
        is_inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < len(first))
        pairs.append((first[row[is_inside], column[is_inside]], second[is_inside]))
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    return first, second
