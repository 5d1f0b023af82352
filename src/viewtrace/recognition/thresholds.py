"""A confidence threshold from labelled results."""

import math
from collections.abc import Iterable

import numpy as np


def select_threshold(error_confidences: Iterable[np.ndarray], max_rate: float) -> float:
    """The lowest threshold, in thousandths, that at most `max_rate` of each array reaches.

    Each array has a confidence for every image of one kind: that of its wrong label, or 0 if it is right.
    """
    highest_refused = max(
        np.sort(each)[::-1][min(math.floor(max_rate * len(each)), len(each) - 1)]
        for each in error_confidences
        if len(each)
    )
    return min(1.0, (math.floor(1000 * highest_refused) + 1) / 1000)
