"""Competition and hierarchy: cells vote for the objects that match them best, and regions pool the votes."""

from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.ops.index import MAX_NEIGHBOURS
from viewtrace.recognition.crops import Crop
from viewtrace.recognition.gallery import EVERY_OBJECT, Gallery
from viewtrace.runtime.compiled import kernel

SHARPNESS = 25.0  # of the softmax over cosines
_SEARCH_BUDGET = 1024  # codes that are compared with each cell
MAX_DAMPING = 4.0  # Scenery cannot silence a cell: a taught object may have stood in another's.


class Matches(NamedTuple):
    """Each cell's nearest codes, best first. Each array is (cells, MAX_NEIGHBOURS)."""

    views: np.ndarray  # indices into `Gallery.views`
    owners: np.ndarray  # class indices
    votes: np.ndarray  # for the owner, at its nearest code only; a cell's sum to at most 1
    view_votes: np.ndarray  # the same at every code
    similarities: np.ndarray
    negative_owners: np.ndarray  # as in `Gallery.negative_owners`

    def measure_background(self, owner: int) -> np.ndarray:
        """(cells,): the cosine with the nearest code that counts against this class index, or 0."""
        is_negative = (self.negative_owners == owner) | (self.negative_owners == EVERY_OBJECT)
        return (self.similarities * is_negative).max(axis=1)


def match_cells(gallery: Gallery, crop: Crop, cells: np.ndarray | None = None) -> Matches:
    """With `cells`, bool (rows, columns), the other cells are not searched and have no votes."""
    queries = crop.features.descriptors.reshape(crop.points.size, -1)
    rows = slice(None) if cells is None else cells.ravel()
    ids, similarities = (np.full((len(queries), MAX_NEIGHBOURS), -1, kind) for kind in (np.int32, np.float32))
    index = gallery.fitted.descriptor_index
    ids[rows], similarities[rows] = index.search(queries[rows], MAX_NEIGHBOURS, _SEARCH_BUDGET)
    views = gallery.code_views[np.minimum(ids, object_code_count := len(gallery.code_views) - 1)]
    negative_owners = gallery.negative_owners[np.maximum(ids - object_code_count + 1, 0)]
    owners = np.where(views < 0, -1, gallery.view_owners[views.clip(0)])
    votes, view_votes = _compete(owners, similarities, gallery.backbone.config.null_similarity)
    return Matches(views.clip(0), owners.clip(0), votes, view_votes, similarities, negative_owners)


def map_votes(matches: Matches, class_indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """float32 (rows, columns, len(numbers)): the votes for these class indices."""
    slots = np.full(max(class_indices.max(), matches.owners.max()) + 1, len(class_indices))
    slots[class_indices] = np.arange(len(class_indices))
    bins = slots[matches.owners] + (len(class_indices) + 1) * np.arange(len(matches.owners))[:, None]
    totals = np.bincount(bins.ravel(), matches.votes.ravel(), len(bins) * (len(class_indices) + 1))
    return totals.reshape(*shape, -1)[..., :-1].astype(np.float32)


def pool_regions(votes: np.ndarray, size: int = 3) -> np.ndarray:
    """The mean of (rows, columns, at most 128 objects) over each cell's neighbourhood."""
    return cv2.blur(votes, (size, size), borderType=cv2.BORDER_CONSTANT).reshape(votes.shape)


def sum_votes(indices: np.ndarray, votes: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """(count,): the total for each index, with a weight for each cell."""
    return np.bincount(indices.ravel(), (votes * weights.reshape(-1, 1)).ravel(), count)


@kernel
def _compete(
    owners: np.ndarray, similarities: np.ndarray, null_similarity: float
) -> tuple[np.ndarray, np.ndarray]:
    """A softmax over the objects' best cosines, the scenery's best, and a null class."""
    votes, view_votes = np.zeros(owners.shape, np.float32), np.zeros(owners.shape, np.float32)
    for cell in range(len(owners)):
        objects, scenery = 1.0, 0.0
        for rank in range(owners.shape[1]):
            odds = np.exp(SHARPNESS * (similarities[cell, rank] - null_similarity))
            if owners[cell, rank] < 0:
                scenery = max(scenery, odds)
                continue
            is_first = True
            for earlier in range(rank):
                is_first &= owners[cell, earlier] != owners[cell, rank]
            view_votes[cell, rank] = odds * max(similarities[cell, rank], 0)
            if is_first:
                votes[cell, rank] = view_votes[cell, rank]
                objects += odds
        total = objects + min(scenery, MAX_DAMPING * objects)
        for rank in range(owners.shape[1]):
            votes[cell, rank] /= total
            view_votes[cell, rank] /= total
    return votes, view_votes
