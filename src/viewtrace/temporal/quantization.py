"""Growing level 0's codebook by a similarity threshold (the first paper's §5.1)."""

from collections.abc import Iterable
from copy import copy
from itertools import batched
from typing import NamedTuple, Self

import numpy as np

from viewtrace.runtime.compiled import kernel
from viewtrace.runtime.parallel import thread_map
from viewtrace.temporal.codebook import (
    Codebook,
    compute_similarities,
    decode_graphs,
    encode_graphs,
    is_masked,
)

# Views are looked up this many at a time, in parallel, and then compared among themselves.
BATCH_SIZE = 24
_QUERIES_PER_TASK = 512
_ROWS_PER_PRODUCT = 128
# Fewer than in recognition: a match above the threshold is in the first leaves, and a miss adds a prototype.
_PROBE_COUNT = 10
# Rounding must not make a graph differ from itself when the threshold is 1.
_TOLERANCE = 2e-5


class Matches(NamedTuple):
    """The spatial neuron at each node of each view, -1 if none, and its similarity: both (views, nodes)."""

    ids: np.ndarray
    similarities: np.ndarray


class _Batch(NamedTuple):
    matches: Matches  # in the codebook as it was when each graph came
    # The graphs that did not become prototypes may find a better match later.
    deferred_indices: np.ndarray
    deferred_codes: np.ndarray


class Quantizer:
    """Adds to `codebook` each graph that is less similar than `threshold` to every prototype (Eq. 4)."""

    def __init__(self, codebook: Codebook, threshold: float, exact: bool, n_jobs: int | None) -> None:
        self.codebook, self.threshold, self.exact, self.n_jobs = codebook, threshold, exact, n_jobs
        self._batches: tuple[_Batch, ...] = ()

    def fork(self) -> Self:
        """An independent copy, with its own codebook."""
        fork = copy(self)
        fork.codebook = copy(self.codebook)
        return fork

    def add_views(self, views: Iterable[np.ndarray]) -> None:
        """Each view is (nodes, jets, length). Calls that end on a multiple of `BATCH_SIZE` equal one call."""
        for batch in batched(views, BATCH_SIZE, strict=False):
            graphs = np.concatenate(batch)
            chunks = np.array_split(graphs, len(graphs) // _QUERIES_PER_TASK + 1)
            ids, best = map(np.concatenate, zip(*thread_map(self._search, chunks, self.n_jobs), strict=True))
            added = _select_new_prototypes(graphs, ids, best, len(self.codebook), self.threshold - _TOLERANCE)
            self.codebook.add(graphs[added])
            deferred = np.flatnonzero(~added & (ids >= 0))
            matches = Matches(ids.reshape(len(batch), -1), best.reshape(len(batch), -1))
            self._batches += (_Batch(matches, deferred, encode_graphs(graphs[deferred])),)

    def finish(self) -> tuple[Matches, Matches]:
        """The matches in the codebook as it was when each graph came, and in the finished codebook."""
        self.codebook.refit_index(min_growth=9 / 8)
        early, final = (
            Matches(*map(np.concatenate, zip(*matches, strict=True)))
            for matches in (
                [batch.matches for batch in self._batches],
                thread_map(self._rematch, self._batches, self.n_jobs),
            )
        )
        return early, final

    def _search(self, graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.codebook.nearest(graphs, self.exact, _PROBE_COUNT)

    def _rematch(self, batch: _Batch) -> Matches:
        ids, best = (array.copy() for array in batch.matches)
        new_ids, new_best = self._search(decode_graphs(batch.deferred_codes))
        is_better = new_best > best.flat[batch.deferred_indices]
        indices = batch.deferred_indices[is_better]
        ids.flat[indices], best.flat[indices] = new_ids[is_better], new_best[is_better]
        return Matches(ids, best)


def _select_new_prototypes(
    graphs: np.ndarray, ids: np.ndarray, best: np.ndarray, count: int, threshold: float
) -> np.ndarray:
    """Algorithm 5 for a batch: which graphs follow the `count` prototypes. Updates the matches in place."""
    added, masked = np.zeros(len(graphs), bool), is_masked(graphs)
    pending = np.flatnonzero(graphs.any(axis=(1, 2))) if masked else np.arange(len(graphs))
    while len(pending := pending[best[pending] < threshold]):
        rows, pending = pending[:_ROWS_PER_PRODUCT], pending[_ROWS_PER_PRODUCT:]
        similarities = compute_similarities(graphs[rows], graphs[rows[0] :], masked)
        count = _add_novel_rows(rows, similarities, np.float32(threshold), count, ids, best, added)
    return added


@kernel
def _add_novel_rows(
    rows: np.ndarray,
    similarities: np.ndarray,
    threshold: np.float32,
    count: int,
    ids: np.ndarray,
    best: np.ndarray,
    added: np.ndarray,
) -> int:
    """`similarities` is of the graphs at `rows` to all from the first of them on. Returns the new count."""
    for rank, row in enumerate(rows):
        if best[row] < threshold:
            added[row] = True
            later_ids, later_best = ids[row:], best[row:]
            for offset, similarity in enumerate(similarities[rank, row - rows[0] :]):
                if similarity > later_best[offset]:
                    later_ids[offset], later_best[offset] = count, similarity
            count += 1
    return count
