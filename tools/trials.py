"""Trials for calibration: the score features of every crop, in galleries of several sizes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from calibration_sets import CalibrationSet

from viewtrace.backbones.base import Backbone
from viewtrace.media.clips import split_clips
from viewtrace.ops.views import compute_overlap
from viewtrace.recognition.boxes import estimate_box
from viewtrace.recognition.calibration import ScoreFeatures
from viewtrace.recognition.detector import Detector
from viewtrace.recognition.evidence import GLOBAL_KIND
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.scanning import scan_frame
from viewtrace.recognition.teaching import learn_clips

UNKNOWN = -1


class Trial(NamedTuple):
    truth: int  # a class index, or UNKNOWN
    crops: list[tuple[np.ndarray, ScoreFeatures]]  # the candidates and features of each


def run_trials(backbone: Backbone, dataset: CalibrationSet, query_count: int) -> list[Trial]:
    """About `query_count` images for two galleries of half the objects, and as many for small galleries."""
    rng, empty = np.random.default_rng(0), Gallery(backbone)
    labels, class_indices = np.unique(dataset.train.labels, return_inverse=True)
    full = empty.add_views(
        learn_clips(empty, split_clips(dataset.train.images, class_indices), 0, None), len(labels)
    )
    truths, trials = np.searchsorted(labels, dataset.test.labels), []

    # Only the learned backbone computes a global descriptor sooner than its local ones.
    kinds = {GLOBAL_KIND: {}} if backbone.kind == "learned" else {}

    def run_queries(class_subset: np.ndarray, count: int) -> Detector:
        gallery = replace(full, objects=tuple(full.objects[class_index] for class_index in class_subset))
        detector, renumbered = Detector(gallery, kinds, (0,)), dict(map(reversed, enumerate(class_subset)))
        for is_known in (True, False):
            for index in rng.permutation(np.flatnonzero(np.isin(truths, class_subset) == is_known))[
                : count // 2
            ]:
                crops = [
                    (each.candidates, each.features)
                    for each in detector.examine_frame(dataset.test.images[index])
                ]
                trials.append(Trial(renumbered.get(truths[index], UNKNOWN), crops))
        return detector

    for parity in (0, 1):
        class_subset = np.arange(parity, len(labels), 2)
        trials += _scan_scenes(run_queries(class_subset, query_count // 2), dataset, class_subset, parity)
    for size in islice([1, 2, 3, 6] * query_count, query_count // 10):
        run_queries(rng.choice(len(labels), size, replace=False), 10)
    return trials


def _scan_scenes(
    detector: Detector, dataset: CalibrationSet, class_subset: np.ndarray, parity: int
) -> Iterator[Trial]:
    for frame, objects in dataset.scenes[parity::2]:
        for _, pose in islice(scan_frame(detector.gallery, frame, (0,), min_step=1), 10):
            evidence = detector.examine_pose(frame, pose, is_scanned=True)
            box = estimate_box(detector.gallery.backbone.config, evidence, evidence.best_alignment)
            label = next((label for label, truth in objects if compute_overlap(box, truth) > 0.4), None)
            truth = class_subset.tolist().index(label) if label in class_subset.tolist() else UNKNOWN
            yield Trial(truth, [(evidence.candidates, evidence.features)])
