"""Where objects might be in a crop: peaks of each object's votes, each checked against a taught view."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.ops.views import Pose
from viewtrace.recognition.alignment import align_view
from viewtrace.recognition.crops import Crop
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.voting import Matches, map_votes, pool_regions, sum_votes

_MAX_OBJECTS = 100  # whose votes are mapped
MIN_PEAK_SHARE = 0.5  # of the strongest object's votes there
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)
MIN_EDGE = 6  # grey levels, between neighbouring cells


class Proposal(NamedTuple):
    score: float
    pose: Pose  # of a crop in which the object would lie as it was taught


def propose_objects(
    gallery: Gallery, crop: Crop, matches: Matches, prior: np.ndarray, count: int
) -> list[Proposal]:
    """Up to `count` proposals, best first. `prior` (rows, columns) weighs the cells."""
    config, features = gallery.backbone.config, crop.features
    # Or a blank wall's votes for a plain object would fill the list.
    prior = prior * np.where(find_edges(features.colours), np.float32(1), np.float32(0.05))
    totals = sum_votes(matches.owners, matches.votes, prior, len(gallery.objects))
    owners = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals).clip(1, _MAX_OBJECTS)]
    regions = pool_regions(map_votes(matches, owners, prior.shape) * prior[..., None])
    is_peak = regions == cv2.dilate(regions, np.ones((5, 5), np.uint8)).reshape(regions.shape)
    peaks = np.argwhere(is_peak & (regions > MIN_PEAK_SHARE * regions.max(axis=2, keepdims=True)))
    proposals = []
    for row, column, slot in peaks[np.argsort(-regions[tuple(peaks.T)], kind="stable")[:count]]:
        distances = np.abs(crop.points - crop.points[row, column]) / np.float32(config.side)
        cells = distances < 0.6
        weights, rows = prior[cells] * np.exp(-8 * distances[cells] ** 2), cells.ravel()
        votes = matches.view_votes[rows] * (matches.owners[rows] == owners[slot])
        view = gallery.views[sum_votes(matches.views[rows], votes, weights, 1).argmax()]
        fit = align_view(config, view, features.descriptors[cells], crop.points[cells], weights)
        score = fit.recall + 0.1 * math.log(regions[row, column, slot])
        proposals.append(Proposal(score, crop.pose.then(fit.pose)))
    return sorted(proposals, key=lambda proposal: -proposal.score)


def select_distinct(proposals: Iterable[Proposal], side: int) -> Iterator[Proposal]:
    """Best first, without those that are close to a better one."""
    kept: list[Pose] = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.score):
        if all(compute_pose_distance(proposal.pose, earlier, side) > 1 for earlier in kept):
            kept.append(proposal.pose)
            yield proposal


def compute_pose_distance(pose: Pose, other: Pose, side: int) -> float:
    """How far two crops of `side` pixels are apart, whatever their angles. Above 1 they are distinct."""
    shift = abs(pose.centre - other.centre) / (max(abs(pose.step), abs(other.step)) * side)
    return max(shift / 0.25, abs(math.log(abs(pose.step / other.step))) / 0.55)


def find_edges(colours: np.ndarray) -> np.ndarray:
    """The cells around which the colour changes, given `FeatureMap.colours`. The frame's end is no edge."""
    is_opaque = colours[..., 3:] > 254
    highest = cv2.dilate(np.where(is_opaque, colours[..., :3], np.float32(0)), _NEIGHBOURHOOD)
    lowest = cv2.erode(np.where(is_opaque, colours[..., :3], np.float32(255)), _NEIGHBOURHOOD)
    return (highest - lowest).max(axis=2) > MIN_EDGE
