"""Views of a clip that show its surroundings, because tracking or segmentation lost the object."""

from collections.abc import Sequence

import numpy as np

from viewtrace.backbones.base import BackboneConfig
from viewtrace.recognition.view import CODE_SCALE, WEIGHT, View

_REFERENCE_COUNT = 16  # views that stand for the clip
_MIN_SCENERY_SIMILARITY, _MIN_LEAD = 0.3, 0.2  # as shares of the range above chance similarity


def find_outliers(config: BackboneConfig, views: Sequence[View]) -> list[bool]:
    """Whether each view matches the clip's scenery well, and better than the clip's other views."""
    scenery = np.concatenate([view.scenery for view in views]).astype(np.float32)
    if len(views) < 3 or not len(scenery):
        return [False] * len(views)
    references = views[:: -(-len(views) // _REFERENCE_COUNT)]
    scale = 1 - config.null_similarity

    def is_outlier(view: View) -> bool:
        to_scenery = _measure_similarity(view, scenery)
        if to_scenery < config.null_similarity + _MIN_SCENERY_SIMILARITY * scale:
            return False
        to_others = [_measure_similarity(view, other.codes) for other in references if other is not view]
        return bool(to_scenery > np.quantile(to_others, 0.6) + _MIN_LEAD * scale)

    return list(map(is_outlier, views))


def _measure_similarity(view: View, codes: np.ndarray) -> float:
    """The weighted mean, over the view's cells, of the cosine with the nearest of `codes`."""
    cosines = (view.codes / np.float32(CODE_SCALE**2) @ codes.T).max(axis=1)
    return float(np.average(cosines, weights=view.cells[:, WEIGHT].astype(np.float32) ** 2 + 1))
