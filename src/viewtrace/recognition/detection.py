"""One object in a frame: scored from a crop's evidence, fused over crops, and kept apart from others."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from viewtrace.backbones.base import BackboneConfig, sigmoid
from viewtrace.ops.views import Box, Pose, compute_overlap
from viewtrace.recognition.boxes import estimate_box
from viewtrace.recognition.calibration import Calibration, apply_calibration
from viewtrace.recognition.evidence import Evidence
from viewtrace.recognition.proposals import find_edges

MIN_LOG_PROBABILITY = -12.0  # of an object off the shortlist; one crop cannot rule an object out
MIN_EDGE_SHARE = 0.15  # of an object's cells, below which it is blank
_MIN_SIDE = 28  # pixels, below which a scanned object is doubted
_MAX_OVERLAP, _MAX_SAME_LABEL_OVERLAP = 0.5, 0.45  # as IoU, and as a share of the smaller box


class Detection(NamedTuple):
    probabilities: np.ndarray  # by class index, given that the crop shows a taught object
    confidence: float  # that it shows the likeliest
    box: Box
    pose: Pose  # of a crop in which the object would lie as it was taught
    evidence: Evidence

    @property
    def known_probability(self) -> float:
        """That the crop shows a taught object at all."""
        return min(1, self.confidence / self.probabilities.max())


def score_evidence(config: BackboneConfig, calibration: Calibration, evidence: Evidence) -> Detection:
    crop = evidence.crop
    log_probabilities, log_odds = apply_calibration(calibration, evidence.features)
    probabilities = np.full(evidence.features.object_count, MIN_LOG_PROBABILITY)
    probabilities[evidence.candidates] = np.logaddexp(log_probabilities, MIN_LOG_PROBABILITY)
    probabilities = np.exp(probabilities - np.logaddexp.reduce(probabilities))

    confidence = min(sigmoid(log_odds), probabilities.max())
    if evidence.matches is None:
        return Detection(probabilities, float(confidence), cast(Box, crop.mask_box), crop.pose, evidence)

    fit = evidence.alignments[log_probabilities.argmax()]
    box, pose = estimate_box(config, evidence, fit), crop.pose.then(fit.pose)
    # The calibration's trials have none of these three: a blank wall, which is near to any plain object;
    has_outline = crop.kind == "outlined" or (crop.has_alpha and 0 < crop.features.coverage.mean() < 1)
    if not has_outline and find_edges(crop.features.colours)[evidence.cells].mean() < MIN_EDGE_SHARE:
        confidence *= 0.1
    # a few pixels, which look like some smooth object once they are enlarged;
    if evidence.features.is_scanned:
        confidence *= (
            min(1, max(sides := (box[2] - box[0], box[3] - box[1])) / _MIN_SIDE, 8 * min(sides) / _MIN_SIDE)
            ** 3
        )
    # and a scene that was taught as background, or surrounded this object when it was taught.
    lead = np.average(
        fit.nearest
        - evidence.matches.measure_background(int(probabilities.argmax()))[evidence.cells.ravel()],
        weights=evidence.weights[evidence.cells],
    )
    confidence *= float(np.clip(1 + lead / (0.15 * (1 - config.null_similarity)), 0.05, 1))
    return Detection(probabilities, float(confidence), box, pose, evidence)


def fuse_detections(detections: Sequence[Detection]) -> Detection:
    """Several crops of one object: the geometric mean of their probabilities, led by the confident ones."""
    weights = np.array([(each.confidence + 0.02) ** 4 for each in detections])
    weights /= weights.sum()
    probabilities = np.exp(np.einsum("d,dk->k", weights, np.log([each.probabilities for each in detections])))
    probabilities /= probabilities.sum()
    best = probabilities.argmax()
    confidences = np.array([each.known_probability * each.probabilities[best] for each in detections])
    confidence = min(float(weights @ confidences), float(probabilities[best]))
    return detections[int(confidences.argmax())]._replace(probabilities=probabilities, confidence=confidence)


def shift_confidence(confidence: float, log_odds: float) -> float:
    gain = math.exp(log_odds)
    return gain * confidence / (1 - confidence + gain * confidence)


def suppress_overlaps(detections: Iterable[Detection], threshold: float) -> list[Detection]:
    """The detections that reach the threshold, and do not lie on a more confident one."""
    kept: list[Detection] = []
    for detection in sorted(detections, key=lambda detection: -detection.confidence):
        if detection.confidence >= threshold and not any(_is_covered(detection, each) for each in kept):
            kept.append(detection)
    return kept


def _is_covered(detection: Detection, other: Detection) -> bool:
    """Two parts of one object may overlap little, and a small object may stand in front of a large one."""
    is_same_label = detection.probabilities.argmax() == other.probabilities.argmax()
    limit = _MAX_SAME_LABEL_OVERLAP if is_same_label else _MAX_OVERLAP
    return compute_overlap(detection.box, other.box, of_smaller=is_same_label) > limit
