"""Which views of an object add something to its earlier ones."""

import math
from collections.abc import Iterable

import numpy as np

from viewtrace.backbones.base import BackboneConfig, normalize
from viewtrace.recognition.view import WEIGHT, View, scatter_cells

_DENSE_VIEW_COUNT = 16  # A clip's later views must differ ever more, so that its length hardly adds any.
_RELAXATION = 0.3  # of the range above chance similarity, each time that the view count doubles


class DuplicateFilter:
    """The views of one object, as vectors of their weighted codes on the grid."""

    def __init__(self, config: BackboneConfig, known: Iterable[View]) -> None:
        self._config, self._clip_view_count = config, 0
        self._vectors = [self._vectorize(view.codes, view.cells) for view in known]

    def start_clip(self) -> None:
        self._clip_view_count = 0

    def admit(self, codes: np.ndarray, cells: np.ndarray) -> bool:
        """Whether a view with these `View.codes` and `View.cells` is new, in which case it is recorded."""
        config, vector = self._config, self._vectorize(codes, cells)
        doublings = math.log2(max(1, self._clip_view_count / _DENSE_VIEW_COUNT))
        threshold = config.duplicate_similarity - _RELAXATION * doublings * (1 - config.null_similarity)
        if any(np.einsum("k,k", vector, other) > threshold for other in reversed(self._vectors)):
            return False
        self._vectors.append(vector)
        self._clip_view_count += 1
        return True

    def _vectorize(self, codes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        weighted = codes * cells[:, WEIGHT, None].astype(np.float32)
        return normalize(scatter_cells(cells, weighted, self._config.grid_side).ravel())
