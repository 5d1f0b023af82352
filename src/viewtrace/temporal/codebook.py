"""Level 0's prototypes, and the search for a graph's nearest one (the first paper's Eqs. 5 and 12).

A graph is an array (jets, length) whose jets have length 1, or are 0 where a mask makes them inactive.
"""

from collections.abc import Mapping

import numpy as np

from viewtrace.ops.validation import get_checked_array
from viewtrace.runtime.compiled import kernel
from viewtrace.temporal.sketch_index import SketchIndex

_CODE_SCALE = 32767  # Prototypes are kept as int16: half the memory, and similarities good to 1e-5.
_PROBE_COUNT = 64  # leaves of the index that a search visits
_MIN_INDEXED_COUNT = 2048  # Fewer prototypes than this are searched exactly.
_BLOCK_SIZE = 4096


def encode_graphs(graphs: np.ndarray) -> np.ndarray:
    """Convert float32 graphs to the stored int16 codes."""
    return np.rint(graphs * np.float32(_CODE_SCALE)).astype(np.int16)


def decode_graphs(codes: np.ndarray) -> np.ndarray:
    return codes * np.float32(1 / _CODE_SCALE)


def compute_similarities(first: np.ndarray, second: np.ndarray, masked: bool = True) -> np.ndarray:
    """Eq. 12 for all pairs: the mean product of the jets that are active in both, or 0 if none is."""
    width = first.shape[1] * first.shape[2]
    products = first.reshape(-1, width) @ second.reshape(-1, width).T
    if masked:
        active = [np.asarray(graphs.any(axis=2), np.float32) for graphs in (first, second)]
        products /= np.maximum(active[0] @ active[1].T, 1)
    else:
        products /= first.shape[1]
    return products


def is_masked(graphs: np.ndarray) -> bool:
    """Whether any jet is inactive."""
    return not (graphs[..., 0].all() or graphs.any(axis=2).all())


class Codebook:
    """A growing list of prototypes. A prototype's index is that of its spatial neuron.

    The fast search asks an index for a few candidates, and ranks those by Eq. 12. With masks, Eq. 12 is
    no inner product, and every search is exact.

    Shallow copies are independent. They share the buffer, whose spare rows go to the first copy that
    appends; any other reallocates.
    """

    def __init__(self, jet_count: int, length: int) -> None:
        self._codes = np.empty((0, jet_count, length), np.int16)
        self._count = 0
        self._append_offsets: set[int] = set()  # the buffer's first spare row, shared like the buffer
        self._index = SketchIndex.create_unfitted(jet_count * length)
        self._index_fit_count = 0  # prototypes when the index was fitted
        self._masked = False

    def __len__(self) -> int:
        return self._count

    @property
    def has_masked_prototypes(self) -> bool:
        return self._masked

    def prototypes(self, selection: slice | np.ndarray = slice(None)) -> np.ndarray:
        return decode_graphs(self._codes[: self._count][selection])

    def nearest(
        self, graphs: np.ndarray, exact: bool = False, probe_count: int = _PROBE_COUNT
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each graph's nearest prototype and its similarity; -1 and 0 if no similarity is positive."""
        ids, best = np.full(len(graphs), -1, np.int32), np.zeros(len(graphs), np.float32)
        masked = self._masked or is_masked(graphs)
        if exact or masked or not self._index_fit_count:
            for first in range(0, self._count, _BLOCK_SIZE):
                block = compute_similarities(
                    graphs, self.prototypes(slice(first, first + _BLOCK_SIZE)), masked
                )
                winners = block.argmax(axis=1)
                block_best = block[np.arange(len(graphs)), winners]
                ids, best = np.where(block_best > best, first + winners, ids), np.maximum(block_best, best)
            return ids.astype(np.int32), best
        queries = graphs.reshape(-1, self._width)
        candidates = self._index.find_candidates(queries, probe_count)
        _rerank(queries, self._codes.reshape(-1, self._width), candidates, graphs.shape[1], ids, best)
        return ids, best

    def add(self, graphs: np.ndarray) -> None:
        """Append prototypes."""
        if not len(graphs):
            return
        first, self._count = self._count, self._count + len(graphs)
        if self._count > len(self._codes) or not self._claim_spare_rows(first):
            self._append_offsets = set()
            self._codes = _pad_rows(self._codes[:first], self._count * 3 // 2)
        self._codes[first : self._count] = encode_graphs(graphs)
        self._append_offsets.add(self._count)
        self._masked |= is_masked(graphs)
        self._index = self._index.copy_with_vectors(graphs.reshape(-1, self._width))
        self.refit_index(min_growth=2)

    def keep_prototypes(self, keep_mask: np.ndarray) -> None:
        """Drop the prototypes for which `keep_mask` is false, and renumber the others."""
        self._replace_codes(self._codes[: self._count][keep_mask])

    def refit_index(self, min_growth: float) -> None:
        """Fit the index to all prototypes, if their number has grown by this factor since it last was."""
        if self._count >= max(_MIN_INDEXED_COUNT, min_growth * self._index_fit_count) and not self._masked:
            self._index = SketchIndex.build(self._codes[: self._count].reshape(-1, self._width), _CODE_SCALE)
            self._index_fit_count = self._count

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self._index.to_arrays() | {
            "codebook.codes": self._codes[: self._count],
            "codebook.state": np.array([self._count, self._index_fit_count, self._masked]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], jet_count: int, length: int) -> Codebook:
        """Undo `to_arrays`. Raises `InputError` unless they are a codebook of graphs of this shape."""
        codebook = cls(jet_count, length)
        codes = get_checked_array(arrays, "codebook.codes", np.int16, (None, jet_count, length))
        state = get_checked_array(arrays, "codebook.state", np.int64, (3,), 0, len(codes))
        if "codebook.leaves" not in arrays:  # Earlier releases stored the sketches of another index.
            codebook._replace_codes(codes)
            return codebook
        codebook._codes, codebook._count = codes, len(codes)
        codebook._index_fit_count, codebook._masked = int(state[1]), bool(state[2])
        codebook._index = SketchIndex.from_arrays(arrays, len(codes), codebook._width)
        return codebook

    @property
    def _width(self) -> int:
        return self._codes.shape[1] * self._codes.shape[2]

    def _replace_codes(self, codes: np.ndarray) -> None:
        self._codes, self._count, self._masked = codes, len(codes), is_masked(codes)
        self._index, self._index_fit_count = SketchIndex.create_unfitted(self._width), 0
        self.refit_index(min_growth=1)
        if not self._index_fit_count:
            self._index = self._index.copy_with_vectors(self.prototypes().reshape(-1, self._width))

    def _claim_spare_rows(self, first: int) -> bool:
        try:
            self._append_offsets.remove(first)  # atomic, so only one thread succeeds
        except KeyError:
            return False
        return True


def _pad_rows(array: np.ndarray, length: int) -> np.ndarray:
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _rerank(
    graphs: np.ndarray,
    codes: np.ndarray,
    candidates: np.ndarray,
    jet_count: int,
    ids: np.ndarray,
    best: np.ndarray,
) -> None:
    for row in range(len(graphs)):
        for rank in range(candidates.shape[1]):
            candidate = candidates[row, rank]
            if candidate < 0:
                break
            product = np.float32(0)
            for axis in range(graphs.shape[1]):
                product += graphs[row, axis] * np.float32(codes[candidate, axis])
            # Eq. 12, with every jet active.
            similarity = product / np.float32(_CODE_SCALE * jet_count)
            if similarity > best[row]:
                ids[row], best[row] = candidate, similarity
