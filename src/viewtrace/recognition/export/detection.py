"""`recognition.calibration`, `recognition.detection` and `Detector.recognize` as a graph."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from viewtrace.recognition.calibration import (
    Calibration,
    ScoreFeatures,
    compute_crowding,
    compute_object_bias,
    compute_offset,
    select_models,
)
from viewtrace.recognition.detection import MIN_EDGE_SHARE, MIN_LOG_PROBABILITY
from viewtrace.recognition.detector import EARLY_EXIT_CONFIDENCE, MIN_FRAMED_SCALE
from viewtrace.recognition.export.crops import Crop, Frame, crop_whole_frame, frame_main_object
from viewtrace.recognition.export.evidence import gather_evidence
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.proposals import propose_object
from viewtrace.recognition.export.tensor import Tensor, concatenate, create_complex_constant, select


class Detection(NamedTuple):
    probabilities: Tensor  # (1, objects)
    confidence: Tensor  # (1, 1)
    offset: float  # the calibration's, which is applied after fusion


def recognize_frame(gallery: GalleryTables, calibration: Calibration, frame: Frame) -> tuple[Tensor, Tensor]:
    """The main object's probabilities and confidence. There are no branches: both crops are always scored."""
    overview, square = crop_whole_frame(frame), create_complex_constant(1 + 1j) * frame.config.side
    centre, scale = frame_main_object(frame, overview)
    is_framed = scale > MIN_FRAMED_SCALE * overview.step.real
    salient = Crop(
        frame,
        select(is_framed, overview.centre, centre),
        select(is_framed, overview.step, create_complex_constant(1) * scale),
        select(is_framed, overview.size, square),
    )
    first = score_crop(gallery, calibration, salient, "salient")
    centre, step, has_proposal = propose_object(gallery, overview)
    second = score_crop(gallery, calibration, Crop(frame, centre, step, square), "aligned")
    return _fuse_detections(first, second, has_proposal * (first.confidence <= EARLY_EXIT_CONFIDENCE))


def score_crop(gallery: GalleryTables, calibration: Calibration, crop: Crop, kind: str) -> Detection:
    evidence = gather_evidence(gallery, crop, kind)
    context = ScoreFeatures({}, gallery.object_count, kind, is_scanned=False)
    models = select_models(calibration, context)
    scores = _combine_features(evidence.features, models["identity"])
    best, odds = scores.argmax(0), (scores - scores.max(0)).exp().transpose()
    probabilities = (odds / odds.sum()).sum_by_index(evidence.candidates.transpose(), gallery.object_count)
    probabilities += math.exp(MIN_LOG_PROBABILITY)
    probabilities /= probabilities.sum()

    known_features = _list_known_features(evidence.features, scores, gallery.object_count)
    confidence = _combine_features(known_features, models["known"]).sigmoid().minimum(probabilities.max())
    confidence *= (crop.find_edges().average(evidence.cells) >= MIN_EDGE_SHARE).maximum(0.1)
    leads = evidence.nearest.take_rows(best) - evidence.matches.measure_background(probabilities.argmax())
    lead = leads.average(evidence.weights * evidence.cells)
    confidence *= (1 + lead / (0.15 * (1 - gallery.config.null_similarity))).clip(0.05, 1)
    return Detection(probabilities, confidence, compute_offset(calibration, context, is_in_scene=False))


def _list_known_features(features: dict[str, Tensor], scores: Tensor, object_count: int) -> dict[str, Any]:
    best, crowding = scores.argmax(0), compute_crowding(object_count)
    top_scores = scores.take(scores.transpose().find_largest(min(2, object_count)))
    values = {name: each.take(best) for name, each in features.items()}
    for name, each in features.items():
        if name.startswith("head"):
            values[f"{name} lead"] = crowding * (each.take(best) - Tensor("ReduceMean", each))
    return values | {
        "margin": (top_scores.max() - top_scores.min()).minimum(12) * crowding,
        "bias": 1,
        "bias per object": compute_object_bias(object_count),
        "bias of a single object": object_count == 1,
        "bias of a scan": 0,
    }


def _combine_features(features: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return sum(weight * features[name] for name, weight in weights.items())


def _fuse_detections(first: Detection, second: Detection, is_second_used: Tensor) -> tuple[Tensor, Tensor]:
    """`fuse_detections`, then `Detector._apply_offset`."""
    rows = concatenate([first.probabilities, second.probabilities], axis=0)
    confidences = concatenate([first.confidence, second.confidence], axis=0)
    is_used = concatenate([[[1]], is_second_used], axis=0)
    weights = (confidences + 0.02) ** 4 * is_used
    weights /= weights.sum(0)
    probabilities = (weights * rows.log()).sum(0).exp()
    probabilities /= probabilities.sum()
    best, limit = probabilities.argmax().reshape(-1), probabilities.max()
    confidences = (confidences / rows.max()).minimum(1) * rows.take(best, axis=1) * is_used
    confidence = (weights * confidences).sum(0).minimum(limit)
    gain = (first.offset + confidences.argmax(0) * (second.offset - first.offset)).exp()
    return probabilities, (gain * confidence / (1 - confidence + gain * confidence)).minimum(limit)
