"""Temporal segmentation of keyframes: the cuts between objects, and the visits to an empty scene.

Every distance is 1 minus the cosine of two embeddings.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from viewtrace.recognition.discovery_keyframes import Keyframes

_CUT_MARGIN = 0.04  # by which the gap at a cut exceeds the median step on both of its sides
_STEP_COUNT = 4  # in each of those medians
_MAX_CUT_THRESHOLD = 0.2  # so that large steps nearby cannot hide a cut
_OVERVIEW_RATIO, _OVERVIEW_OFFSET = 0.5, 0.06  # of the overviews' gap at a cut to the crops'
_STATIC_RATIO, _PAUSE_RATIO = 2, 3  # of a keyframe's frame count to the median
_SHORT_DURATION_RATIO = 0.25  # to the median duration of a segment
_SCENE_RADIUS, _VISIT_RADIUS = 0.04, 0.08  # A visit reaches the first distance, and ends at the second.
_MIN_VISIT_COUNT, _MAX_SEGMENTS_PER_VISIT = 3, 3
_MAX_SCENE_CANDIDATES = 128


def find_cuts(keyframes: Keyframes) -> np.ndarray:
    """bool (n - 1,): whether the embedding jumps after each keyframe, and does not return with the next."""
    is_brief = ~_find_static_keyframes(keyframes, _STATIC_RATIO)
    gaps = measure_gaps(keyframes, keyframes.embeddings)
    overview_gaps = measure_gaps(keyframes, keyframes.overviews)
    # Rotation explains no step to or from a static keyframe, such as that of an empty scene.
    is_motion = is_brief[:-1] & is_brief[1:]
    steps = np.pad(_measure_distances(keyframes.embeddings, 1) * is_motion, _STEP_COUNT)
    medians = np.median(sliding_window_view(steps, _STEP_COUNT), axis=1)
    expected_steps = is_motion * np.maximum(medians[: len(gaps)], medians[_STEP_COUNT + 1 :])
    thresholds = np.minimum(_CUT_MARGIN + expected_steps, _MAX_CUT_THRESHOLD)
    # If the overview changes far less than the crop, the crop has moved to something else in the same frame.
    return (gaps > thresholds) & (overview_gaps > _OVERVIEW_RATIO * (gaps - _OVERVIEW_OFFSET))


def measure_gaps(keyframes: Keyframes, embeddings: np.ndarray) -> np.ndarray:
    """(n - 1,): the distance in `embeddings` from each keyframe to the next.

    A brief keyframe may be blurred or badly cropped, so a smaller distance that skips it counts instead.
    """
    is_brief = ~_find_static_keyframes(keyframes, _STATIC_RATIO)
    gaps = _measure_distances(embeddings, 1)
    skip_one = np.where(is_brief[1:-1], _measure_distances(embeddings, 2), np.inf)
    skip_two = np.where(is_brief[1:-2] & is_brief[2:-1], _measure_distances(embeddings, 3), np.inf)
    for part, distances in (gaps[1:], skip_one), (gaps[:-1], skip_one), (gaps[1:-1], skip_two):
        np.minimum(part, distances, out=part)
    return gaps


def find_empty_scene(keyframes: Keyframes, is_cut: np.ndarray) -> np.ndarray:
    """bool (n,): the keyframes near one static view to which the video returns between most segments.

    Objectness cannot identify a cluttered scene as empty, since something in it is always salient. An object
    that enters the scene gradually causes no cut, so the visits also separate the objects.
    """
    embeddings, is_static = keyframes.embeddings, _find_static_keyframes(keyframes, _PAUSE_RATIO)
    candidates = sample_indices(np.flatnonzero(is_static), _MAX_SCENE_CANDIDATES)
    distances = 1 - embeddings[candidates] @ embeddings.T
    visit_counts = np.array([_find_visits(row, is_static)[1] for row in distances])
    is_scene = np.zeros_like(is_static)
    if visit_counts.max(initial=0) < _MIN_VISIT_COUNT:
        return is_scene
    best_candidates = candidates[visit_counts == visit_counts.max()]
    is_scene = _find_visits(distances[visit_counts.argmax()], is_static)[0]
    durations = measure_durations(keyframes, is_cut, is_scene)
    segment_count = np.sum(durations >= compute_short_duration(durations))
    # If another view recurs as often, neither is known to be the scene.
    is_unique = is_scene[best_candidates].all()
    return is_scene & (is_unique and segment_count <= _MAX_SEGMENTS_PER_VISIT * visit_counts.max())


def label_segments(is_cut: np.ndarray, is_scene: np.ndarray) -> np.ndarray:
    """(n,): each keyframe's segment index. A segment ends at a cut, and at both ends of a visit."""
    return np.cumsum(np.r_[False, is_cut | np.diff(is_scene)])


def measure_durations(keyframes: Keyframes, is_cut: np.ndarray, is_scene: np.ndarray) -> np.ndarray:
    """(segments,): the number of frames that are not of the empty scene."""
    return np.bincount(label_segments(is_cut, is_scene), keyframes.frame_counts * ~is_scene)


def compute_short_duration(durations: np.ndarray) -> float:
    """The frame count below which a segment is short. The median is weighted by duration."""
    return _SHORT_DURATION_RATIO * float(
        np.quantile(durations, 0.5, weights=durations, method="inverted_cdf")
    )


def sample_indices(indices: np.ndarray, max_count: int) -> np.ndarray:
    """At most `max_count` of `indices`, evenly spaced."""
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count)).round().astype(np.intp)]


def _find_visits(distances: np.ndarray, is_static: np.ndarray) -> tuple[np.ndarray, int]:
    """For the `distances` from one view: a mask of the visits to it, and the number that are static."""
    runs, is_near = ndimage.label(distances < _VISIT_RADIUS)[0], distances < _SCENE_RADIUS
    return np.isin(runs, runs[is_near]), len(np.unique(runs[is_near & is_static]))


def _find_static_keyframes(keyframes: Keyframes, ratio: int) -> np.ndarray:
    return keyframes.frame_counts >= ratio * np.median(keyframes.frame_counts)


def _measure_distances(embeddings: np.ndarray, lag: int) -> np.ndarray:
    return 1 - np.einsum("nk,nk->n", embeddings[:-lag], embeddings[lag:], dtype=np.float32)
