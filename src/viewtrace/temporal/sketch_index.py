"""Candidates for a vector's nearest prototype: an inverted file over 8-bit principal components.

`ops/index.py` ranks by cosine and visits at most 16 leaves, which misses a tenth of level 0's nearest
prototypes. This index estimates the Euclidean distance, and visits any number of leaves.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isqrt
from typing import Any, Self

import numpy as np

from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.runtime.compiled import kernel, subroutine
from viewtrace.runtime.simd import (
    LANES,
    lane,
    lanes_above,
    load,
    maximum,
    pair_products,
    splat,
    store,
    trailing_zeros,
)

_SKETCH_LENGTH, _MAX_COMPONENT = 64, 127
_HALF_LENGTH = _SKETCH_LENGTH // 2
_MAX_CANDIDATES = 64
_COVARIANCE_SAMPLE_SIZE = _BLOCK_SIZE = 4096
_K_MEANS_STEPS = 3
# A score omits the product of two residuals, and is rounded. So a prototype stays a candidate while its score
# is within this share of the query's squared residual, plus this constant, of the best score.
_RESIDUAL_MARGIN, _ROUNDING_MARGIN = 0.55, 64
_MIN_SCORE = -(2**30)


@dataclass(frozen=True)
class SketchIndex:
    """Prototypes' sketches, by leaf. Leaf n owns the blocks `starts[n]` to `starts[n + 1]`, of 16 entries.

    Measured from the mean, prototype p is nearest to q if it maximises q·p − |p|²/2. A score is that, with
    the product of the sketches in place of q·p.
    """

    mean: np.ndarray  # (width,)
    basis: np.ndarray  # (width + 1, 64): scaled principal axes; the last row subtracts the mean
    centres: np.ndarray  # (leaves, 64)
    starts: np.ndarray  # (leaves + 1,)
    sizes: np.ndarray  # (leaves,): entries in use
    blocks: np.ndarray  # (blocks, 32, 16, 2) int8: the sketches
    biases: np.ndarray  # (blocks, 16) int32: −|p|²/2
    ids: np.ndarray  # (blocks, 16) int32; −1 pads a leaf's last block

    @classmethod
    def create_empty(cls, mean: np.ndarray, basis: np.ndarray, centres: np.ndarray) -> Self:
        starts, sizes = np.zeros(len(centres) + 1, np.int64), np.zeros(len(centres), np.int64)
        blocks, entries = (
            np.zeros((0, _SKETCH_LENGTH // 2, LANES, 2), np.int8),
            np.zeros((0, LANES), np.int32),
        )
        return cls(mean, basis, centres, starts, sizes, blocks, entries, entries)

    @classmethod
    def create_unfitted(cls, width: int) -> Self:
        """An empty index in which every sketch is 0."""
        shapes = width, (width + 1, _SKETCH_LENGTH), (1, _SKETCH_LENGTH)
        return cls.create_empty(*(np.zeros(shape, np.float32) for shape in shapes))

    @classmethod
    def build(cls, codes: np.ndarray, code_scale: float) -> Self:
        """Fit the axes and the leaves to the vectors `codes / code_scale`, (n, width), and index them."""
        rng, step = np.random.default_rng(0), np.float32(1 / code_scale)
        leaf_count = max(1, min(5 * isqrt(len(codes)) // 2, len(codes) // LANES))
        sample = codes[rng.permutation(len(codes))[: max(_COVARIANCE_SAMPLE_SIZE, 24 * leaf_count)]] * step
        mean = sample.mean(axis=0)
        sample -= mean
        head = sample[:_COVARIANCE_SAMPLE_SIZE]
        axes = np.linalg.eigh(head.T @ head)[1][:, ::-1][:, :_SKETCH_LENGTH]
        axes = np.pad(axes, [(0, 0), (0, _SKETCH_LENGTH - axes.shape[1])])  # if the vectors are shorter
        sketches = sample @ axes
        scale = np.float32(_MAX_COMPONENT / max(np.abs(sketches).max(), 0.1))
        centres = _run_k_means(sketches * scale, leaf_count)
        index = cls.create_empty(mean, np.vstack([axes, -mean @ axes]) * scale, centres)
        parts = (codes[first : first + _BLOCK_SIZE] * step for first in range(0, len(codes), _BLOCK_SIZE))
        return index._insert(*map(np.concatenate, zip(*map(index._encode, parts), strict=True)))

    def copy_with_vectors(self, vectors: np.ndarray) -> Self:
        """A copy that also holds `vectors` (n, width), numbered after the others, in the existing leaves."""
        return self._insert(*self._encode(vectors))

    def find_candidates(self, queries: np.ndarray, probe_count: int) -> np.ndarray:
        """Ids (n, 64), padded with −1, from about `probe_count` leaves around each query (n, width)."""
        sketches, squares = self._project(queries)
        residuals = squares[:, None] - np.square(sketches).reshape(-1, 2, _HALF_LENGTH).sum(axis=2).cumsum(
            axis=1
        )
        margins = _RESIDUAL_MARGIN * residuals.clip(0) + _ROUNDING_MARGIN
        candidates = np.full((len(queries), _MAX_CANDIDATES), -1, np.int32)
        _scan_leaves(
            (self.starts, self.blocks, self.biases, self.ids),
            np.rint(sketches).astype(np.int16),
            _compute_distances(sketches, self.centres),
            probe_count,
            margins.astype(np.int32),
            candidates,
        )
        return candidates

    def to_arrays(self) -> dict[str, np.ndarray]:
        """`sketches`, `biases` and `leaves` have a row for each prototype."""
        positions = np.argsort(self.ids, axis=None)[self.ids.size - self.sizes.sum() :]
        blocks, lanes = np.divmod(positions, LANES)
        return {
            "codebook.mean": self.mean,
            "codebook.basis": self.basis,
            "codebook.centres": self.centres,
            "codebook.sketches": self.blocks[blocks, :, lanes].reshape(-1, _SKETCH_LENGTH),
            "codebook.biases": self.biases[blocks, lanes],
            "codebook.leaves": (np.searchsorted(self.starts, blocks, "right") - 1).astype(np.int32),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], count: int, width: int) -> Self:
        """Undo `to_arrays`. Raises `InputError` unless they index `count` vectors of length `width`."""
        leaves = get_checked_array(arrays, "codebook.leaves", np.int32, (count,), 0)
        centres = get_checked_array(arrays, "codebook.centres", np.float32, (None, _SKETCH_LENGTH))
        check_stored(leaves.max(initial=0) < len(centres), "codebook.leaves", "has a leaf without a centre")
        return cls.create_empty(
            get_checked_array(arrays, "codebook.mean", np.float32, (width,)),
            get_checked_array(arrays, "codebook.basis", np.float32, (width + 1, _SKETCH_LENGTH)),
            centres,
        )._insert(
            get_checked_array(arrays, "codebook.sketches", np.int8, (count, _SKETCH_LENGTH)),
            get_checked_array(arrays, "codebook.biases", np.int32, (count,), _MIN_SCORE, 0),
            leaves,
        )

    def _project(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unrounded sketches (n, 64), and on the same scale the squared distances from the mean."""
        centred, axis = vectors - self.mean, self.basis[:-1, 0]
        return vectors @ self.basis[:-1] + self.basis[-1], np.vecdot(centred, centred) * (axis @ axis)

    def _encode(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each vector's sketch, bias and leaf."""
        sketches, squares = self._project(vectors)
        return (
            np.rint(sketches).clip(-_MAX_COMPONENT, _MAX_COMPONENT).astype(np.int8),
            np.rint(-squares / 2).astype(np.int32),
            _compute_distances(sketches, self.centres).argmin(axis=1),
        )

    def _insert(self, sketches: np.ndarray, biases: np.ndarray, leaves: np.ndarray) -> Self:
        sizes = self.sizes + np.bincount(leaves, minlength=len(self.sizes))
        starts = np.cumulative_sum(-(-sizes // LANES), include_initial=True)
        index = replace(
            self,
            starts=starts,
            sizes=sizes,
            blocks=np.zeros((starts[-1], *self.blocks.shape[1:]), np.int8),
            biases=np.full((starts[-1], LANES), _MIN_SCORE, np.int32),
            ids=np.full((starts[-1], LANES), -1, np.int32),
        )
        moved = np.arange(len(self.ids)) + np.repeat((starts - self.starts)[:-1], np.diff(self.starts))
        index.blocks[moved], index.biases[moved], index.ids[moved] = self.blocks, self.biases, self.ids
        order = np.argsort(leaves, kind="stable")
        leaves = leaves[order]
        ranks = self.sizes[leaves] + np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        blocks, lanes = starts[leaves] + ranks // LANES, ranks % LANES
        index.blocks.view(np.int16)[blocks, :, lanes, 0] = sketches[order].view(np.int16)
        index.biases[blocks, lanes], index.ids[blocks, lanes] = biases[order], self.sizes.sum() + order
        return index


def _compute_distances(sketches: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Half the squared distances (sketches, centres), less a constant for each sketch."""
    products = sketches @ centres.T
    return np.subtract(np.vecdot(centres, centres) / 2, products, out=products)


def _run_k_means(points: np.ndarray, count: int) -> np.ndarray:
    """The centres of the clusters that stay non-empty, started from the first `count` points."""
    centres = points[:count]
    for _ in range(_K_MEANS_STEPS):
        parts = np.array_split(points, len(points) // _BLOCK_SIZE + 1)
        clusters = np.concatenate([_compute_distances(part, centres).argmin(axis=1) for part in parts])
        sizes = np.bincount(clusters)
        sums = np.stack([np.bincount(clusters, column) for column in points.T], axis=1)
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    return centres


@subroutine
def _select_smallest(values: np.ndarray, count: int, buffer: np.ndarray) -> np.ndarray:
    """The indices of at least the `count` smallest values. Bisection is faster than `np.argpartition`."""
    low, high = np.float32(-(2**20)), np.float32(2**20)
    while high - low > 16:
        middle, below_count = (low + high) * np.float32(0.5), np.int32(0)
        for index in range(len(values)):
            below_count = np.int32(below_count + (values[index] <= middle))
        low, high = (middle, high) if below_count < count else (low, middle)
    selected_count = 0
    for index in range(len(values)):
        buffer[selected_count] = index
        selected_count += values[index] <= high
    return buffer[:selected_count]


@subroutine
def _find_highest_lane(vector: Any) -> int:
    highest = lane(vector, 0)
    for index in range(1, LANES):
        highest = max(highest, lane(vector, index))
    return highest


@kernel
def _scan_leaves(
    index: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    queries: np.ndarray,
    leaf_distances: np.ndarray,
    probe_count: int,
    margins: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Score by the sketches' first halves, then complete the scores of the blocks that stay candidates."""
    starts, blocks, biases, ids = index
    scanned, scores = np.empty(len(ids), np.int64), np.empty(ids.size, np.int32)
    leaves, length = np.empty(len(starts), np.int64), queries.shape[1]
    for row in range(len(queries)):
        query, highest, scanned_count = queries[row], splat(np.int32(_MIN_SCORE)), 0
        for leaf in _select_smallest(leaf_distances[row], probe_count, leaves):
            for block in range(starts[leaf], starts[leaf + 1]):
                sums = load(biases, block * LANES)
                for axis in range(0, length // 2, 2):
                    sums += pair_products(blocks, (block * length + axis) * LANES, query, axis)
                store(scores, scanned_count * LANES, sums)
                highest, scanned[scanned_count] = maximum(highest, sums), block
                scanned_count += 1

        threshold = splat(np.int32(_find_highest_lane(highest) - margins[row, 0]))
        highest, block_count = splat(np.int32(_MIN_SCORE)), 0
        for position in range(scanned_count):
            sums, block = load(scores, position * LANES), scanned[position]
            if lanes_above(sums, threshold):
                for axis in range(length // 2, length, 2):
                    sums += pair_products(blocks, (block * length + axis) * LANES, query, axis)
                store(scores, block_count * LANES, sums)
                highest, scanned[block_count] = maximum(highest, sums), block
                block_count += 1

        # Among many near duplicates, the margin shrinks until the candidates fit.
        best, margin = _find_highest_lane(highest), np.int64(margins[row, 1])
        while True:
            threshold, count = splat(np.int32(best - margin - 1)), 0
            for position in range(block_count):
                lane_mask = lanes_above(load(scores, position * LANES), threshold)
                while lane_mask and count < _MAX_CANDIDATES:
                    candidates[row, count] = ids[scanned[position], trailing_zeros(lane_mask)]
                    lane_mask &= lane_mask - 1
                    count += 1
            if count < _MAX_CANDIDATES or margin <= 0:
                break
            candidates[row], margin = -1, margin * 2 // 3
