"""Approximate search for the largest inner products: a k-means tree over 8-bit codes.

It is hand-written for speed: at a similar recall it searches a crop's descriptors in a third of the time
of faiss's IVF-SQ8. See `benchmarks/index.py`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.runtime.compiled import kernel
from viewtrace.runtime.simd import (
    LANES,
    insert_sorted,
    lane,
    lanes_above,
    load,
    maximum,
    minimum,
    pair_products,
    splat,
    store,
    trailing_zeros,
)

MAX_NEIGHBOURS = LANES
_SCALE = 180.0  # a product of two scaled unit vectors fits 16 bits
_MAX_SCAN_LENGTH = 1 << 15  # and a candidate's position in the scan fits below it
_EMPTY = -(2**31)
_LANE_INDICES = np.arange(LANES, dtype=np.int32)
_LANE_LIMITS = np.repeat([-_EMPTY - 1, _EMPTY], LANES).astype(
    np.int32
)  # a window on it empties the last lanes
_LEAF_SIZE, _BRANCHING_FACTOR = 64, 96
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Index:
    """A tree of cells. Cell c owns the blocks `starts[c]` to `starts[c + 1]`, of 16 entries each.

    An entry is a child cell's centre or, `depth` steps below the root (cell 0), one of the vectors.
    """

    blocks: np.ndarray  # (blocks, dimensions / 2, 16, 2) int8
    targets: np.ndarray  # (blocks * 16,) each entry's cell or vector; -1 pads a cell's last block
    starts: np.ndarray
    sizes: np.ndarray  # entries in each cell
    depth: int
    scale: float  # of the codes

    @classmethod
    def from_codes(cls, codes: np.ndarray, scale: float) -> Index:
        """Index int8 `vector * scale` (n, d), for vectors of length at most 1, d even and `scale` ≤ 180."""
        leaves = max(1, len(codes) // _LEAF_SIZE)
        depth = math.ceil(math.log(leaves, _BRANCHING_FACTOR)) if leaves > 4 else 0
        cells: list[tuple[np.ndarray, np.ndarray]] = []
        members = [np.arange(len(codes), dtype=np.int32)]
        for remaining in range(depth, 0, -1):
            first_child = len(cells) + len(members)
            child_members: list[np.ndarray] = []
            for ids in members:
                count = math.ceil((len(ids) / _LEAF_SIZE) ** (1 / remaining))
                centres, parts = _cluster_codes(
                    codes if remaining == depth else codes.take(ids, 0), count, scale
                )
                cells.append((centres, first_child + len(child_members) + np.arange(len(parts))))
                child_members += [ids[part] for part in parts]
            members = child_members
        return cls._assemble(cells, members, codes, depth, scale)

    @classmethod
    def _assemble(
        cls, cells: list[tuple], members: list[np.ndarray], codes: np.ndarray, depth: int, scale: float
    ) -> Index:
        """From each inner cell's (centres, child cells), and each leaf's rows of `codes`."""
        sizes = np.array([*(len(children) for _, children in cells), *map(len, members)])
        starts = _compute_block_starts(sizes)
        targets = np.full(LANES * starts[-1], -1, np.int32)
        targets[_compute_entry_positions(sizes, starts)] = np.concatenate(
            [*(each for _, each in cells), *members]
        )
        blocks = np.empty((starts[-1], codes.shape[1] // 2, LANES, 2), np.int8)
        inner_count = starts[len(cells)]
        if cells:  # A child's number is its centre's row, after the root's.
            centres = np.concatenate([centres for centres, _ in cells])
            _fill_blocks(blocks[:inner_count], targets[: LANES * inner_count] - 1, centres)
        _fill_blocks(blocks[inner_count:], targets[LANES * inner_count :], codes)
        return cls(blocks, targets, starts, sizes, depth, scale)

    def renumber(self, ids: np.ndarray) -> Index:
        """A copy in which vector i has the id `ids[i]`."""
        targets = self.targets.copy()
        leaves = targets[LANES * self._count_inner_blocks() :]
        leaves[leaves >= 0] = ids[leaves[leaves >= 0]]
        return replace(self, targets=targets)

    def _count_inner_blocks(self) -> int:
        return self.starts[self.sizes.cumsum().searchsorted(len(self.sizes) - 1) + 1 if self.depth else 0]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The tree without the indexed codes, which are most of its size."""
        return {
            "blocks": self.blocks[: self._count_inner_blocks()],
            "targets": self.targets,
            "starts": self.starts,
            "sizes": self.sizes,
            "depth": np.array([self.depth]),
            "scale": np.array([self.scale]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], codes: np.ndarray) -> Index:
        """Undo `to_arrays`, given the indexed codes. Raises `InputError` unless they form a valid tree."""
        _check_tree(arrays, codes)
        inner, depth, scale = arrays["blocks"], arrays["depth"], arrays["scale"]
        blocks = np.empty((arrays["starts"][-1], *inner.shape[1:]), np.int8)
        blocks[: len(inner)] = inner
        _fill_blocks(blocks[len(inner) :], arrays["targets"][LANES * len(inner) :], codes)
        return cls(blocks, arrays["targets"], arrays["starts"], arrays["sizes"], depth.item(), scale.item())

    @classmethod
    def from_renumbered_arrays(
        cls, arrays: Mapping[str, np.ndarray], id_count: int, take_codes: Callable[[np.ndarray], np.ndarray]
    ) -> Index:
        """`from_arrays` that asks `take_codes` for only the indexed ids, ascending and below `id_count`."""
        targets = get_checked_array(arrays, "targets", np.int32, (None,), -1).copy()
        leaves = targets[LANES * len(get_checked_array(arrays, "blocks", np.int8, (None,) * 4)) :]
        ids, leaves[leaves >= 0] = np.unique(leaves[leaves >= 0], return_inverse=True)
        check_stored(len(ids) > 0 and ids[-1] < id_count, "targets", "has an invalid code index")
        return cls.from_arrays({**arrays, "targets": targets}, take_codes(ids)).renumber(ids)

    def search(self, queries: np.ndarray, k: int, budget: int = 512) -> tuple[np.ndarray, np.ndarray]:
        """The k ≤ 16 best of about `budget` likely vectors, for each query (n, d) of length at most 1.

        Returns ids (n, k), best first, and inner products to about 0.003. Missing neighbours have id -1.
        """
        if not 1 <= k <= MAX_NEIGHBOURS or queries.shape[1] != 2 * self.blocks.shape[1]:
            raise ValueError(f"cannot search for {k} neighbours of queries shaped {queries.shape}")
        ids, products = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
        tree = self.blocks, self.targets, self.starts, self.sizes, self.depth, self.scale
        _search(*tree, np.ascontiguousarray(queries, np.float32), budget, ids, products)
        return ids, products


def _fill_blocks(blocks: np.ndarray, ids: np.ndarray, codes: np.ndarray) -> None:
    """Write `codes[ids]` into `blocks`, and zero for a negative id. Chunks bound the temporary memory."""
    pairs, ids = np.ascontiguousarray(codes).view(np.int16), ids.reshape(-1, LANES)
    for start in range(0, len(blocks), 256):
        chunk = pairs.take(ids[start : start + 256], axis=0, mode="clip")
        chunk[ids[start : start + 256] < 0] = 0
        blocks[start : start + 256].view(np.int16)[..., 0] = chunk.swapaxes(1, 2)


def _compute_block_starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(-(-sizes // LANES))])


def _compute_entry_positions(sizes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The index in `targets` of each entry that is not padding."""
    return np.arange(sizes.sum()) + np.repeat(LANES * starts[:-1] - (np.cumsum(sizes) - sizes), sizes)


def _check_tree(arrays: Mapping[str, np.ndarray], codes: np.ndarray) -> None:
    """Check all that `_search` assumes."""
    code_count, width = get_checked_array({"codes": codes}, "codes", np.int8, (None, None)).shape
    check_stored(width > 0 and width % 2 == 0, "codes", f"has the width {width}")
    get_checked_array(arrays, "scale", np.float64, (1,), 1e-9)
    depth = get_checked_array(arrays, "depth", np.int64, (1,), 0, _MAX_DEPTH).item()
    targets = get_checked_array(arrays, "targets", np.int32, (None,), -1)
    sizes = get_checked_array(arrays, "sizes", np.int64, (None,), 0, len(targets))
    starts = get_checked_array(arrays, "starts", np.int64, (len(sizes) + 1,))
    check_stored(np.array_equal(starts, _compute_block_starts(sizes)), "starts", "does not match `sizes`")
    check_stored(len(targets) == LANES * starts[-1], "targets", "does not match `sizes`")

    # Cells are numbered breadth-first, so the inner cells' entries are all cells but the root, in order.
    first_leaf, cell_count = 0, 1
    for _ in range(depth):
        first_leaf, cell_count = cell_count, cell_count + sizes[first_leaf:cell_count].sum()
    check_stored(cell_count == len(sizes), "sizes", f"is not a tree of depth {depth}")
    get_checked_array(arrays, "blocks", np.int8, (int(starts[first_leaf]), width // 2, LANES, 2))
    entries = targets[_compute_entry_positions(sizes, starts)]
    children, ids = np.split(entries, [cell_count - 1])
    check_stored(np.array_equal(children, np.arange(1, cell_count)), "targets", "has an invalid cell index")
    check_stored(((ids >= 0) & (ids < code_count)).all(), "targets", "has an invalid code index")
    check_stored(np.count_nonzero(targets >= 0) == len(entries), "targets", "has invalid padding")


def _cluster_codes(codes: np.ndarray, count: int, scale: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """Spherical k-means on a sample: the non-empty clusters' centres, and the row indices of each."""

    def assign_centres(centres: np.ndarray, codes: np.ndarray) -> np.ndarray:
        flat = Index._assemble([], [np.arange(len(centres))], centres, 0, scale)
        chunks = np.array_split(codes, len(codes) // 65536 + 1)
        return np.concatenate([flat.search(chunk / np.float32(scale), 1)[0][:, 0] for chunk in chunks])

    sample = codes[np.random.default_rng(0).permutation(len(codes))[: 32 * count]]
    centres = sample[:count].copy()
    for _ in range(4):
        _update_centres(sample, assign_centres(centres, sample), scale, centres)
    assignments = assign_centres(centres, codes).astype(np.uint16)
    sizes = np.bincount(assignments, minlength=len(centres))
    parts = np.split(np.argsort(assignments, kind="stable"), np.cumsum(sizes)[:-1])
    return centres[sizes > 0], [part for part in parts if len(part)]


@kernel
def _update_centres(codes: np.ndarray, assignments: np.ndarray, scale: float, centres: np.ndarray) -> None:
    sums = np.zeros(centres.shape, np.float64)
    for row in range(len(codes)):
        for axis in range(codes.shape[1]):
            sums[assignments[row], axis] += codes[row, axis]
    for centre in range(len(centres)):
        square = 0.0
        for axis in range(codes.shape[1]):
            square += sums[centre, axis] ** 2
        for axis in range(codes.shape[1] if square else 0):
            centres[centre, axis] = max(-127, min(127, round(scale * sums[centre, axis] / math.sqrt(square))))


@kernel
def _search(
    blocks: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    depth: int,
    scale: float,
    queries: np.ndarray,
    budget: int,
    ids: np.ndarray,
    products: np.ndarray,
) -> None:
    dimensions, k = queries.shape[1], ids.shape[1]
    query = np.empty(dimensions, np.int16)
    cells, ranked = np.empty(LANES, np.int32), np.empty(LANES, np.int32)
    scanned, sort_keys = np.empty(_MAX_SCAN_LENGTH // LANES, np.int32), np.empty(_MAX_SCAN_LENGTH, np.int32)
    hits = np.empty((_MAX_SCAN_LENGTH // LANES + 1, 2), np.intp)
    for row in range(len(queries)):
        for axis in range(dimensions):
            query[axis] = np.rint(queries[row, axis] * np.float32(_SCALE))
        cells[0], found_count = 0, 1
        for level in range(depth + 1):
            level_budget = budget if level == depth else budget // 2
            keep_count = k if level == depth else min(LANES, 2 + budget // _LEAF_SIZE)
            # An entry's sort key has its product in the high bits, and its scan position in the low bits.
            highest, count = splat(np.int32(_EMPTY)), 0
            for rank in range(found_count):
                cell = cells[rank]
                for block in range(starts[cell], min(starts[cell + 1], starts[cell] + len(scanned) - count)):
                    sums = splat(np.int32(0))
                    for axis in range(0, dimensions, 2):
                        sums += pair_products(blocks, (block * dimensions + axis) * LANES, query, axis)
                    sums = (
                        sums * splat(np.int32(_MAX_SCAN_LENGTH))
                        + splat(np.int32(count * LANES))
                        + load(_LANE_INDICES, 0)
                    )
                    filled = min(LANES, sizes[cell] - (block - starts[cell]) * LANES)
                    sums = minimum(sums, load(_LANE_LIMITS, LANES - filled))
                    store(sort_keys, count * LANES, sums)
                    highest, scanned[count] = maximum(highest, sums), block
                    count += 1
                if count * LANES >= level_budget:
                    break

            # The lane maxima set a threshold that few entries pass, which avoids mispredicted branches.
            ranking = splat(np.int32(_EMPTY))
            for entry in range(LANES):
                ranking = insert_sorted(ranking, lane(highest, entry))
            threshold, hit_count = splat(lane(ranking, keep_count - 1)), 0
            for first in range(0, count * LANES, LANES):
                sums = load(sort_keys, first)
                hits[hit_count, 0], hits[hit_count, 1] = (
                    first,
                    lanes_above(sums, threshold) & lanes_above(highest, sums),
                )
                hit_count += hits[hit_count, 1] != 0
            for hit in range(hit_count):
                lane_mask = hits[hit, 1]
                while lane_mask:
                    ranking = insert_sorted(ranking, sort_keys[hits[hit, 0] + trailing_zeros(lane_mask)])
                    lane_mask &= lane_mask - 1

            store(ranked, 0, ranking)
            found_count = 0
            while found_count < keep_count and ranked[found_count] != _EMPTY:
                position = ranked[found_count] % _MAX_SCAN_LENGTH
                cells[found_count] = targets[scanned[position // LANES] * LANES + position % LANES]
                found_count += 1
        for rank in range(k):
            ids[row, rank] = cells[rank] if rank < found_count else -1
            products[row, rank] = (
                (ranked[rank] // _MAX_SCAN_LENGTH) / (_SCALE * scale) if rank < found_count else -1.0
            )
