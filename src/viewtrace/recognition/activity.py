"""A crop's evidence in the forms that an explanation draws."""

import numpy as np

from viewtrace.recognition.evidence import Evidence
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.voting import map_votes, pool_regions, sum_votes

_WINNER_COUNT = 24


class VoteActivity:
    """The votes at each level of the hierarchy, with the interface of the paper networks' activity.

    Attributes:
        levels: the name of each, and how many things can get its votes.
        descriptors: the crop's local descriptors, (cells, dimension).
    """

    def __init__(self, gallery: Gallery, evidence: Evidence) -> None:
        matches, weights = evidence.matches, evidence.weights
        assert matches is not None
        view_count, object_count = len(gallery.views), len(gallery.objects)
        regions = pool_regions(map_votes(matches, evidence.candidates, weights.shape) * weights[..., None])
        region_ranks, region_votes = _rank(regions.reshape(weights.size, -1))
        cell_ranks, cell_votes = _rank(matches.view_votes)
        self.levels = [
            ("Cells", view_count),
            ("Regions", object_count),
            ("Views", view_count),
            ("Objects", object_count),
        ]
        self.descriptors = evidence.crop.features.descriptors.reshape(weights.size, -1)
        self._winners = [
            (np.take_along_axis(matches.views, cell_ranks, axis=1), cell_votes),
            (evidence.candidates[region_ranks], region_votes),
            _rank(sum_votes(matches.views, matches.view_votes, weights, view_count)[None]),
            _rank(sum_votes(matches.owners, matches.votes, weights, object_count)[None]),
        ]

    def winners(self, sublayer: int) -> tuple[np.ndarray, np.ndarray]:
        """The views or objects (nodes, winners) with the most votes, best first, and their votes."""
        return self._winners[sublayer]


def map_evidence(gallery: Gallery, evidence: Evidence, class_index: int) -> np.ndarray:
    """(rows, columns): how far each cell exceeds chance where the class's best view predicts it."""
    result, null_similarity = np.zeros(evidence.cells.shape), gallery.backbone.config.null_similarity
    for candidate, fit in zip(evidence.candidates, evidence.alignments, strict=True):
        if candidate == class_index:
            result[evidence.cells] = (fit.aligned - null_similarity).clip(0) ** 2
    return result * evidence.weights


def _rank(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranks = np.argsort(-votes, axis=1, kind="stable")[:, :_WINNER_COUNT]
    return ranks, np.take_along_axis(votes, ranks, axis=1)
