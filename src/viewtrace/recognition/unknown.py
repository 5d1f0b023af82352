"""Objects found by objectness or by a plain backdrop, and so whether or not they were taught."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
lazy import cv2

from viewtrace.backbones.base import Backbone
from viewtrace.ops.views import Box, MaskedObject, Pose, compute_overlap
from viewtrace.recognition.crops import Crop, crop_frame, crop_masked_object
from viewtrace.recognition.detection import Detection
from viewtrace.recognition.detector import Detector
from viewtrace.recognition.evidence import gather_evidence
from viewtrace.recognition.gallery import EVERY_OBJECT
from viewtrace.recognition.scanning import map_tiles
from viewtrace.runtime.parallel import thread_map
from viewtrace.segmentation.masks import downscale_frame, find_bounds, upscale_mask
lazy from viewtrace.segmentation.backdrop import separate_backdrop

_MAX_CANDIDATES = 100
_MIN_PEAK, _REGION_LEVEL = 0.5, 0.3  # objectness in the scan: of a region's best cell, and of its others
_MIN_OBJECTNESS, _MAX_BORDER_OBJECTNESS = 0.65, 0.15  # in a crop: of the object's cells, and of the outermost
_ZOOM, _MAX_REFRAMINGS = 0.7, 3
_BACKDROP_SIDE = 320


def find_other_objects(detector: Detector, frame: np.ndarray, known: Sequence[Detection]) -> list[Detection]:
    """A detection, however doubtful, for each object that is not `known` and was not taught as background."""
    gallery, taken = detector.gallery, [each.box for each in known]
    find_crops = _crop_salient_regions if gallery.backbone.config.estimates_objectness else _crop_on_backdrop
    crops = (crop for crop in find_crops(gallery.backbone, frame, taken) if crop)
    evidence = thread_map(lambda crop: gather_evidence(gallery, crop, is_scanned=True), crops, None)
    found = []
    for detection in sorted(map(detector.score_in_scene, evidence), key=lambda each: -_get_area(each.box)):
        matches, weights = detection.evidence.matches, detection.evidence.weights.ravel()
        assert matches is not None
        to_background = np.average(matches.measure_background(EVERY_OBJECT), weights=weights**2)
        if to_background < (1 + gallery.backbone.config.null_similarity) / 2 and _is_apart(
            detection.box, taken
        ):
            found.append(detection)
            taken.append(detection.box)
    return found


def _crop_salient_regions(backbone: Backbone, frame: np.ndarray, taken: list[Box]) -> Iterator[Crop | None]:
    boxes: list[Box] = []
    for _, box in sorted(map_tiles(_list_regions, backbone, frame), reverse=True):
        if _is_apart(box, taken) and all(compute_overlap(box, other) < 0.5 for other in boxes):
            boxes.append(box)
    return thread_map(partial(_frame_region, backbone, frame), boxes[:_MAX_CANDIDATES], None)


def _list_regions(tile: Crop) -> Iterator[tuple[float, Box]]:
    """The peak and the box of each connected region of objectness."""
    objectness = tile.features.objectness * tile.features.coverage
    count, regions = cv2.connectedComponents((objectness > _REGION_LEVEL).view(np.uint8))
    for region in range(1, count):
        if (peak := float(objectness[regions == region].max())) > _MIN_PEAK:
            corners = (
                tile.points[regions == region] + np.array([[1 + 1j], [-1 - 1j]]) * tile.features.stride / 2
            )
            yield peak, tile.bound_points(tile.pose.centre + tile.pose.step * corners)


def _frame_region(backbone: Backbone, frame: np.ndarray, box: Box) -> Crop | None:
    """A crop with room around the object at `box`; None if no compact object is there."""
    for _ in range(_MAX_REFRAMINGS):
        crop = crop_frame(backbone, frame, Pose.around(box, backbone.config.side).changed(_ZOOM))
        objectness = crop.features.objectness * crop.features.coverage
        if objectness.max() < _MIN_OBJECTNESS:
            return None
        box, previous = crop.find_object_box(objectness), box
        if compute_overlap(box, previous) > 0.6:
            border = max(
                each.mean() for each in (objectness[0], objectness[-1], objectness[:, 0], objectness[:, -1])
            )
            is_compact = objectness[objectness > _REGION_LEVEL].mean() > _MIN_OBJECTNESS
            return crop if is_compact and border < _MAX_BORDER_OBJECTNESS else None
    return None


def _crop_on_backdrop(backbone: Backbone, frame: np.ndarray, taken: list[Box]) -> Iterator[Crop | None]:
    mask, is_plain = separate_backdrop(downscale_frame(frame[..., :3], _BACKDROP_SIDE))
    count, regions = cv2.connectedComponents(mask.view(np.uint8))
    for region in range(1, min(count, _MAX_CANDIDATES)) if is_plain else ():
        mask = upscale_mask(regions == region, frame.shape, _BACKDROP_SIDE)
        if mask.any() and _is_apart(box := find_bounds(mask), taken):
            yield crop_masked_object(backbone, MaskedObject.of(frame, mask, box), frame)


def _is_apart(box: Box, others: list[Box]) -> bool:
    return all(compute_overlap(box, other, of_smaller=True) < 0.6 for other in others)


def _get_area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])
