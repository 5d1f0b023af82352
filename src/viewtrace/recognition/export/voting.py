"""`recognition.voting` as a graph, with an exhaustive search in place of the approximate index."""

from typing import NamedTuple

import numpy as np

from viewtrace.ops.index import MAX_NEIGHBOURS
from viewtrace.recognition.export.crops import Crop
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.tensor import Tensor
from viewtrace.recognition.gallery import EVERY_OBJECT
from viewtrace.recognition.view import CODE_SCALE
from viewtrace.recognition.voting import MAX_DAMPING, SHARPNESS


class Matches(NamedTuple):
    votes: Tensor  # (cells, objects)
    view_votes: Tensor  # (cells, views)
    similarities: Tensor  # (cells, neighbours)
    negative_owners: Tensor  # (cells, neighbours)

    def measure_background(self, owner: Tensor) -> Tensor:
        """(1, cells): the cosine with the nearest code that counts against `owner`, or 0."""
        is_negative = self.negative_owners.equals(owner) + self.negative_owners.equals(EVERY_OBJECT)
        return (self.similarities * is_negative).max().transpose()


def match_cells(gallery: GalleryTables, crop: Crop) -> Matches:
    neighbour_count = min(MAX_NEIGHBOURS, gallery.code_count)
    similarities = Tensor("Gemm", (crop.descriptors / CODE_SCALE).transpose(), gallery.codes, transB=1)
    ids = similarities.find_largest(neighbour_count)
    similarities = similarities.take_along_rows(ids)
    views, is_object = gallery.code_views.take(ids), gallery.is_object_code.take(ids)
    owners = gallery.view_owners.take(views)

    is_same_owner = owners.unsqueeze(2).equals(owners.unsqueeze(1)) * is_object.unsqueeze(1)
    is_first = is_object * (1 - (is_same_owner * np.tri(neighbour_count, k=-1)).max(keepdims=False))
    odds = (SHARPNESS * (similarities - gallery.config.null_similarity)).exp()
    object_odds, scenery_odds = 1 + (odds * is_first).sum(), (odds * (1 - is_object)).max()
    votes = odds * similarities.maximum(0) / (object_odds + scenery_odds.minimum(MAX_DAMPING * object_odds))
    return Matches(
        (votes * is_first).sum_by_index(owners, gallery.object_count),
        (votes * is_object).sum_by_index(views, gallery.view_count),
        similarities,
        gallery.negative_owners.take(ids),
    )
