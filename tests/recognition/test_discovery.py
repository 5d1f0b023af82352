"""Keyframe selection, and the grouping of synthetic embeddings that rotate in a plane for each object."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from viewtrace.backbones.base import normalize
from viewtrace.media.images import DecodedFrame
from viewtrace.recognition import discovery_keyframes
from viewtrace.recognition.discovery import group_keyframes
from viewtrace.recognition.discovery_keyframes import Keyframes, describe_keyframes

DIMENSION = 32


def create_appearance(index, degrees=range(0, 180, 15), objectness=1, frame_count=1):
    angles, embeddings = np.radians(degrees), np.zeros((len(degrees), DIMENSION), np.float32)
    embeddings[:, 2 * index], embeddings[:, 2 * index + 1] = np.cos(angles), np.sin(angles)
    columns = np.full(len(angles), objectness, float), np.full(len(angles), frame_count)
    return Keyframes(embeddings, embeddings.astype(np.float16), *columns)


def blend_appearances(first, second, shares):
    """Keyframes between the last of `first` and the first of `second`."""
    weights = np.array(shares, np.float32)[:, None]
    embeddings = normalize((1 - weights) * first.embeddings[-1] + weights * second.embeddings[0])
    return Keyframes(embeddings, embeddings, np.ones(len(shares)), np.ones(len(shares), int))


def concatenate_appearances(appearances):
    return Keyframes(*map(np.concatenate, zip(*appearances, strict=True)))


def assert_groups(appearances, expected):
    lengths = [len(each.embeddings) for each in appearances]
    groups = group_keyframes(concatenate_appearances(appearances))
    assert groups.tolist() == np.repeat(expected, lengths).tolist()


def test_overlapping_appearances_are_one_group():
    video = [(3, 0), (1, 0), (3, 130), (2, 0), (1, 130), (3, 260)]
    appearances = [create_appearance(index, range(start, start + 180, 15)) for index, start in video]
    assert_groups(appearances, [0, 1, 0, 2, 1, 0])


def test_appearances_without_a_common_view_stay_separate():
    first, second = create_appearance(0, range(0, 90, 15)), create_appearance(0, range(180, 270, 15))
    assert_groups([first, create_appearance(1), second], [0, 1, 2])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 24])
def test_one_object_is_one_group(count):
    assert_groups([create_appearance(0, range(0, 15 * count, 15))], [0])


def test_one_outlier_keyframe_does_not_split_an_appearance():
    before, after = create_appearance(0, range(0, 90, 15)), create_appearance(0, range(90, 180, 15))
    assert_groups([before, create_appearance(1, [0]), after], [0, 0, 0])


def test_a_short_segment_that_matches_two_objects_does_not_merge_them():
    alternating = [create_appearance(index, [0]) for index in (0, 1) * 4]
    first, second = (create_appearance(index, range(0, 330, 15)) for index in (0, 1))
    video = [first, create_appearance(2), *alternating, create_appearance(3), second]
    groups = group_keyframes(concatenate_appearances(video))
    assert groups[0] != groups[-1]


@pytest.mark.parametrize("objectness", [0.1, 1], ids=["plain", "cluttered"])
def test_an_empty_scene_has_no_group(objectness):
    empty = create_appearance(9, [0], objectness, frame_count=30)
    first, second = create_appearance(0), create_appearance(1)
    assert_groups([empty, first, empty, second, empty, first], [-1, 0, -1, 1, -1, 0])


def test_an_empty_scene_separates_objects_that_enter_and_leave_gradually():
    empty, shares = create_appearance(9, [0], frame_count=30), np.linspace(0.1, 0.9, 9)
    video = []
    for shown in map(create_appearance, (0, 1, 2, 0)):
        entry, departure = blend_appearances(empty, shown, shares), blend_appearances(shown, empty, shares)
        video += [empty, entry, shown, departure]
    groups = group_keyframes(concatenate_appearances(video)).reshape(4, -1)
    assert groups[:, 0].tolist() == [-1] * 4
    assert groups[:, 10:22].tolist() == [[group] * 12 for group in (0, 1, 2, 0)]


def test_a_view_of_an_object_that_keeps_turning_is_not_an_empty_scene():
    assert_groups([create_appearance(0, range(0, 4 * 360, 15)), create_appearance(1)], [0, 1])


def test_static_objects_that_recur_equally_often_are_not_an_empty_scene():
    still = [create_appearance(index, [0], frame_count=30) for index in (0, 1)]
    assert_groups([*still * 3, create_appearance(2)], [0, 1] * 3 + [2])


def test_a_crop_that_jumps_within_an_unchanged_frame_is_no_cut():
    first, second = create_appearance(0), create_appearance(1)
    assert_groups([first, second._replace(overviews=first.overviews[::-1])], [0, 0])


def test_large_steps_do_not_hide_a_cut():
    assert_groups([create_appearance(index, [0, 100] * 4) for index in (0, 1)], [0, 1])


@pytest.mark.parametrize(("frame_count", "expected"), [(1, [0, 0, 1]), (12, [0, 1, 2])])
def test_only_a_short_group_joins_a_similar_neighbour(frame_count, expected):
    fragment = create_appearance(0, [200], frame_count=frame_count)  # 0.18 from the keyframe before it
    assert_groups([create_appearance(0), fragment, create_appearance(1)], expected)


def test_a_short_group_that_resembles_no_neighbour_stays():
    assert_groups([create_appearance(0), create_appearance(1, [0, 5]), create_appearance(2)], [0, 1, 2])


def test_a_rotating_object_that_recurs_most_is_not_an_empty_scene():
    assert_groups([create_appearance(index) for index in (0, 1, 0, 2, 0)], [0, 1, 0, 2, 0])


def test_memory_is_linear_in_the_keyframe_count():
    appearances = [create_appearance(index % 4, np.linspace(0, 180, 1000)) for index in range(8)]
    keyframes = concatenate_appearances(appearances)
    tracemalloc.start()
    try:
        assert group_keyframes(keyframes).max() == 3
        assert tracemalloc.get_traced_memory()[1] < 8000**2 / 4  # A float32 matrix would take 16 times this.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("interval", "expected"), [(None, [2, 1, 1, 1, 1]), (0.04, [4, 2]), (1, [2, 1, 1, 1, 1])]
)
def test_only_keyframes_are_described(interval, expected, monkeypatch):
    monkeypatch.setattr(discovery_keyframes, "describe_frame", lambda _, frame: (frame[0, 0], frame[0, 0], 1))
    frames = (
        DecodedFrame(np.full((8, 8, 3), level, np.uint8), (8, 8), interval and interval * index)
        for index, level in enumerate([0, 2, 6, 12, 100, 106])
    )
    keyframes = describe_keyframes(SimpleNamespace(descriptor_lengths=(3,)), frames)
    assert keyframes.frame_counts.tolist() == expected
    assert keyframes.embeddings[:, 0].tolist() == ([0, 100] if interval == 0.04 else [0, 6, 12, 100, 106])
