"""Scores of `locate` against annotated boxes. Matching and average precision are COCO's, at IoU 0.5."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from viewtrace.media.annotations.records import Annotation
from viewtrace.models.recognition import Recognition
from viewtrace.ops.views import Box, compute_overlap

MIN_IOU = 0.5
_RECALL_LEVELS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class BoxScores:
    """Over all images. A ratio is None if its denominator is 0. All but `ap50` are at the threshold."""

    boxes: int  # annotated
    true_positives: int
    false_positives: int
    ap50: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    count_error: float  # the mean absolute difference between found and annotated counts, per image


@dataclass(frozen=True)
class DetectionScores:
    image_count: int
    exact_count_rate: float  # the share of images in which every label's count is right
    overall: BoxScores  # `ap50` is the mean over labels, and `count_error` is their sum
    by_label: dict[Any, BoxScores]


class _Match(NamedTuple):
    confidence: float
    is_true: bool


def score_detections(
    images: Iterable[tuple[Sequence[Annotation], Sequence[Recognition]]],
    taught: Collection[Any],
    threshold: float,
) -> DetectionScores:
    """Each image has its annotations, and its detections, also those below `threshold`.

    Boxes of labels that are not in `taught` need not be found, but a detection on one is a false positive.
    """
    matches: defaultdict[Any, list[_Match]] = defaultdict(list)
    box_counts: Counter[Any] = Counter()
    count_errors: Counter[Any] = Counter()
    is_exact = []
    for annotations, detections in images:
        expected = Counter(each.label for each in annotations if each.label in taught and not each.is_crowd)
        found: Counter[Any] = Counter()
        for label, match in _match_detections(annotations, detections):
            matches[label].append(match)
            found[label] += match.confidence >= threshold
        box_counts += expected
        count_errors += (found - expected) + (expected - found)
        is_exact.append(found == expected)

    def score_labels(labels: Collection[Any]) -> BoxScores:
        accepted = [
            each.is_true for label in labels for each in matches[label] if each.confidence >= threshold
        ]
        box_count, true_count = sum(box_counts[label] for label in labels), sum(accepted)
        areas = [
            _compute_average_precision(matches[each], box_counts[each]) for each in labels if box_counts[each]
        ]
        return BoxScores(
            box_count,
            true_count,
            len(accepted) - true_count,
            ap50=_divide(sum(areas), len(areas)),
            precision=_divide(true_count, len(accepted)),
            recall=_divide(true_count, box_count),
            f1=_divide(2 * true_count, len(accepted) + box_count),
            count_error=sum(count_errors[label] for label in labels) / len(is_exact),
        )

    labels = sorted(box_counts.keys() | count_errors.keys())
    by_label = {label: score_labels([label]) for label in labels}
    return DetectionScores(len(is_exact), fmean(is_exact), score_labels(labels), by_label)


def _divide(numerator: float, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _match_detections(
    annotations: Sequence[Annotation], detections: Sequence[Recognition]
) -> Iterator[tuple[Any, _Match]]:
    """The most confident detection takes its best box first. An unmatched one on a crowd is left out."""
    unmatched: list[Any] = list(annotations)
    for detection in sorted(detections, key=lambda each: -each.confidence):
        label, box = detection.best_label, detection.box
        if box is None:
            continue
        candidates = [each for each in unmatched if each.label == label]
        overlaps = {each: compute_overlap(box, each.box) for each in candidates if not each.is_crowd}
        if max(overlaps.values(), default=0) >= MIN_IOU:
            unmatched.remove(max(overlaps, key=overlaps.__getitem__))
            yield label, _Match(detection.confidence, True)
        elif not any(
            each.is_crowd and _measure_share_inside(box, each.box) >= MIN_IOU for each in candidates
        ):
            yield label, _Match(detection.confidence, False)


def _measure_share_inside(box: Box, region: Box) -> float:
    inside = max(box[0], region[0]), max(box[1], region[1]), min(box[2], region[2]), min(box[3], region[3])
    return compute_overlap(box, inside) if inside[0] < inside[2] and inside[1] < inside[3] else 0


def _compute_average_precision(matches: Sequence[_Match], box_count: int) -> float:
    """The mean, over 101 levels of recall, of the best precision at that recall or above."""
    true_counts = np.cumsum([each.is_true for each in sorted(matches, key=lambda each: -each.confidence)])
    precisions = np.append(true_counts / np.arange(1, len(matches) + 1), 0)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(envelope[np.searchsorted(true_counts / box_count, _RECALL_LEVELS)].mean())
