"""Which taught objects are nearly alike."""

from collections.abc import Iterable

import numpy as np

from viewtrace.recognition.alignment import align_to_view
from viewtrace.recognition.gallery import Gallery

MIN_SIMILARITY = 0.45  # on a scale from chance, 0, to identical, 1
_NEIGHBOUR_COUNT = 3  # objects that each is compared with


def find_similar_objects(gallery: Gallery, owners: Iterable[int]) -> list[tuple[int, int, float]]:
    """(class index, class index, similarity) of the pairs with one of `owners`, most similar first."""
    head = gallery.backbone.config.light_invariant_head
    means = np.array(
        [gallery.stack_global_descriptors(each, head).mean(axis=0) for each in range(len(gallery.objects))]
    )
    squared_lengths = np.einsum("nk,nk->n", means, means)
    pairs = {
        (min(owner, other), max(owner, other))
        for owner in owners
        for other in np.argsort(squared_lengths - 2 * means @ means[owner])[: _NEIGHBOUR_COUNT + 1].tolist()
        if other != owner
    }
    scored = [(*pair, _measure_similarity(gallery, *pair, head)) for pair in sorted(pairs)]
    return sorted((each for each in scored if each[2] >= MIN_SIMILARITY), key=lambda each: -each[2])


def _measure_similarity(gallery: Gallery, owner: int, other: int, head: int) -> float:
    """The mean cosine of aligned cells, in the two views whose global descriptors are nearest."""
    config = gallery.backbone.config
    first, second = (gallery.stack_global_descriptors(each, head) for each in (owner, other))
    distances = (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)
    row, column = divmod(int(distances.argmin()), len(second))
    views = gallery.objects[owner][row], gallery.objects[other][column]
    cosine = (align_to_view(config, *views).recall + align_to_view(config, *views[::-1]).recall) / 2
    return float(np.clip((cosine - config.null_similarity) / (1 - config.null_similarity), 0, 1))
