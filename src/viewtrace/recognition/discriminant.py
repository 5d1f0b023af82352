"""The LDA head: global descriptors, projected to where objects differ and one object's views agree."""

from typing import NamedTuple

import numpy as np

SHRINKAGE = 0.15
_MAX_RANK, _SPARE_RANK = 256, 32
_MAX_OBJECTS = 1500  # more would hardly change which directions matter


class Discriminant(NamedTuple):
    """A projection in which the views of one object scatter alike in every direction."""

    projection: np.ndarray  # (descriptor length, r)
    centres: np.ndarray  # (objects, r)

    def compute_distances(self, descriptor: np.ndarray) -> np.ndarray:
        """The mean squared difference from each object's centre."""
        projected, squares = descriptor @ self.projection, np.empty(len(self.centres), np.float32)
        for start in range(0, len(squares), 256):  # The differences then stay in the cache.
            differences = self.centres[start : start + 256] - projected
            squares[start : start + 256] = np.vecdot(differences, differences)
        return (squares + 1e-6) / len(projected)


def fit_discriminant(means: np.ndarray, samples: np.ndarray, owners: np.ndarray) -> Discriminant:
    """Linear discriminant analysis with shrinkage.

    Args:
        means: (objects, length), each object's mean descriptor.
        samples: (n, length), descriptors in 127ths.
        owners: (n,), each sample's object.
    """
    deviations = samples.astype(np.float32)
    deviations /= 127
    for start in range(0, len(samples), 512):
        deviations[start : start + 512] -= means[owners[start : start + 512]]
    deviations /= np.float32(len(samples) ** 0.5)

    # A few directions beyond the objects' own measure how strange a view is, even with a single object.
    spare = np.random.default_rng(0).standard_normal((_SPARE_RANK, means.shape[1]), np.float32)
    differences = means[1 :: -(-len(means) // _MAX_OBJECTS)] - means.mean(axis=0)
    directions = np.concatenate([differences, 1e-3 * spare])
    whitened = _solve(deviations, directions.T)
    spreads, axes = np.linalg.eigh((directions @ whitened).astype(np.float64))
    kept = np.flatnonzero(spreads > 1e-6 * spreads[-1])[-_MAX_RANK:]
    projection = whitened @ (axes[:, kept] / np.sqrt(spreads[kept])).astype(np.float32)
    return Discriminant(projection, means @ projection)


def _solve(deviations: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(ZᵀZ + λI)⁻¹ · columns, through whichever of ZᵀZ and ZZᵀ is smaller."""
    from scipy import linalg  # slow to import, and not needed to answer

    count, length = deviations.shape
    products = deviations @ deviations.T if count < length else deviations.T @ deviations
    ridge = np.float32(SHRINKAGE * products.trace() / length + 1e-7)
    products[np.diag_indices_from(products)] += ridge
    factor = linalg.cho_factor(products.T, overwrite_a=True, check_finite=False)
    if count >= length:
        return linalg.cho_solve(factor, columns, check_finite=False)
    return (
        columns - deviations.T @ linalg.cho_solve(factor, deviations @ columns, check_finite=False)
    ) / ridge


def compute_nearest_distances(queries: np.ndarray, stored: np.ndarray, rank: int = 0) -> np.ndarray:
    """(queries,): the log squared distance to the nearest row of `stored`, or the `rank`-th next."""
    squares = [np.einsum("nk,nk->n", each, each) for each in (queries, stored)]
    distances = squares[0][:, None] - 2 * queries @ stored.T + squares[1]
    return compute_log_distances(np.partition(distances, rank, axis=1)[:, rank].clip(0))


def compute_log_distances(squares: np.ndarray) -> np.ndarray:
    return np.log(
        squares + 0.005
    )  # The constant keeps a repeat of a taught image from being infinitely near.
