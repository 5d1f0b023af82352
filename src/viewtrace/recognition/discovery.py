"""Groups of keyframes that show one object: the components of a temporal correlation graph.

Every distance is 1 minus the cosine of two embeddings.
"""

from collections.abc import Iterator
from itertools import pairwise, permutations

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from viewtrace.recognition.discovery_cuts import (
    compute_short_duration,
    find_cuts,
    find_empty_scene,
    label_segments,
    measure_durations,
    measure_gaps,
    sample_indices,
)
from viewtrace.recognition.discovery_keyframes import Keyframes
from viewtrace.temporal.graph import build_correlation_graph

NO_OBJECT = -1

_MIN_OVERLAP = 0.1  # the share of a segment's keyframes that must match another segment
_MATCH_RATIO, _REFERENCE_RANK = 0.5, 2  # The threshold is half of the distance to the third nearest segment,
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.02, 0.1  # within these limits.
_MAX_FRAGMENT_GAP = 0.2  # across which a short group joins an adjacent one
_MIN_OBJECTNESS = 0.5  # the median of a group that shows an object
_MAX_QUERIES = _MAX_MATCHES = 64  # for each segment, so that memory is linear in the keyframe count


def group_keyframes(keyframes: Keyframes) -> np.ndarray:
    """(n,): each keyframe's group, numbered from 0 in order of first appearance, or `NO_OBJECT`."""
    if not len(keyframes.embeddings):
        return np.empty(0, np.intp)
    is_cut = find_cuts(keyframes)
    is_scene = find_empty_scene(keyframes, is_cut)
    segments = label_segments(is_cut, is_scene)
    # Matched keyframes are one spatial pattern, and a cut clears the activity stack.
    patterns = _label_components(len(segments), _match_segments(keyframes.embeddings, segments, is_scene))
    graph = build_correlation_graph(patterns[:, None], segments, memory=2)
    groups = connected_components(graph, directed=False)[1][patterns]

    objectness = ndimage.median(keyframes.objectness, groups, np.arange(groups.max() + 1))
    has_object = (objectness[groups] >= _MIN_OBJECTNESS) & ~is_scene
    short_duration = compute_short_duration(measure_durations(keyframes, is_cut, is_scene))
    groups = _merge_fragments(keyframes, groups, has_object, short_duration)
    # SciPy numbers components in the order of their first vertices.
    result = np.full(len(groups), NO_OBJECT)
    result[has_object] = np.unique_inverse(groups[has_object]).inverse_indices
    return result


def _label_components(vertex_count: int, edges: list[tuple[int, int]]) -> np.ndarray:
    coordinates = tuple(np.array(edges, np.intp).reshape(-1, 2).T)
    graph = coo_array((np.ones(len(edges)), coordinates), shape=(vertex_count, vertex_count))
    return connected_components(graph, directed=False)[1]


def _merge_fragments(
    keyframes: Keyframes, groups: np.ndarray, has_object: np.ndarray, short_duration: float
) -> np.ndarray:
    """Join each short group to one adjacent group, across its smallest gap. No two long groups merge."""
    gaps = measure_gaps(keyframes, keyframes.embeddings)
    is_short = np.bincount(groups, keyframes.frame_counts) < short_duration
    is_candidate = (np.diff(groups) != 0) & has_object[:-1] & has_object[1:] & (gaps < _MAX_FRAGMENT_GAP)
    neighbours: dict[int, int] = {}
    for index in sorted(np.flatnonzero(is_candidate), key=lambda index: gaps[index]):
        for group, neighbour in permutations(groups[index : index + 2].tolist()):
            if is_short[group]:
                neighbours.setdefault(group, neighbour)
    return _label_components(len(is_short), list(neighbours.items()))[groups]


def _match_segments(
    embeddings: np.ndarray, segments: np.ndarray, is_scene: np.ndarray
) -> list[tuple[int, int]]:
    """The nearest two keyframes of each pair of segments that show the same object.

    A segment joins its nearest match, and others only if they match it too. A short segment that resembles
    two objects therefore does not merge them.
    """
    bounds = np.searchsorted(segments, np.arange(segments[-1] + 2))
    is_excluded = is_scene[bounds[:-1]]
    pairs, nearest = {}, set()
    for segment in np.flatnonzero(~is_excluded).tolist():
        for rank, (other, pair) in enumerate(_list_matches(embeddings, bounds, segment, is_excluded)):
            pairs[segment, other] = pair
            if rank == 0:
                nearest.add((segment, other))
    return [pair for key, pair in pairs.items() if key in nearest or key[::-1] in pairs]


def _list_matches(
    embeddings: np.ndarray, bounds: np.ndarray, segment: int, is_excluded: np.ndarray
) -> Iterator[tuple[int, tuple[int, int]]]:
    """Each other segment within the threshold, nearest first, with the nearest pair of keyframes."""
    queries = sample_indices(np.arange(bounds[segment], bounds[segment + 1]), _MAX_QUERIES)
    cosines = embeddings[queries] @ embeddings.T
    by_segment = 1 - np.maximum.reduceat(cosines, bounds[:-1], axis=1)
    distances = np.sort(by_segment, axis=0)[int(_MIN_OVERLAP * len(queries))]
    distances[segment] = distances[is_excluded] = np.inf
    ranked = np.argsort(distances, kind="stable")[:_MAX_MATCHES]
    reference = distances[ranked[: _REFERENCE_RANK + 1]].max()  # infinite if there are fewer segments
    threshold = np.clip(_MATCH_RATIO * reference, _MIN_THRESHOLD, _MAX_THRESHOLD)
    for other in ranked[distances[ranked] < threshold].tolist():
        query = by_segment[:, other].argmin()
        offset = cosines[query, bounds[other] : bounds[other + 1]].argmax()
        yield other, (queries[query], bounds[other] + offset)


def list_appearances(groups: np.ndarray) -> list[tuple[int, int]]:
    """The (start, stop) of each run of equal values in `groups`."""
    return list(pairwise([0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(groups)]))
