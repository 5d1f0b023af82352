"""From a frame to detections: which crops to score, and when to stop."""

import cmath
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, islice, takewhile

import numpy as np

from viewtrace.ops.views import Box, MaskedObject, Pose
from viewtrace.recognition.calibration import Calibration, compute_offset
from viewtrace.recognition.crops import (
    Crop,
    crop_aligned,
    crop_frame,
    crop_masked_object,
    crop_whole_frame,
    find_main_object,
    mask_main_object,
)
from viewtrace.recognition.detection import (
    Detection,
    fuse_detections,
    score_evidence,
    shift_confidence,
    suppress_overlaps,
)
from viewtrace.recognition.evidence import GLOBAL_KIND, Evidence, gather_evidence, gather_global_evidence
from viewtrace.recognition.gallery import Gallery
from viewtrace.recognition.proposals import compute_pose_distance, propose_objects, select_distinct
from viewtrace.recognition.scanning import FINE_STEP, choose_coarse_step, scan_frame
from viewtrace.recognition.voting import match_cells
from viewtrace.runtime.parallel import thread_map

MIN_FRAMED_SCALE = 0.95  # A crop that would enlarge the object less than this is not described.
EARLY_EXIT_CONFIDENCE = 0.7  # at which no further crop is scored
_SCAN_CONFIDENCE = 0.4  # below which `recognize` scans a large frame
_MISTAKE_CONFIDENCE = 0.15
_BATCH_SIZE = 2  # proposals that are verified at a time
_MAIN_PROPOSAL_COUNT = 4  # that `recognize` verifies
_MIN_FAILURES = 5  # `locate` stops once so many proposals in a row, and one for each find, have failed
_MAX_SCORE_DEFICIT = 0.4  # below the similarity of chance; hardly any worse proposal is confirmed
_PLAUSIBLE_CONFIDENCE = 0.06  # from which a proposal is cropped again
_MIN_OBJECTNESS, _OBJECTNESS_GAIN = 0.7, 8  # and the log-odds that such a crop loses for each unit less
_CLOSE_RECALL = 0.72
_FOUND_CONFIDENCE = 0.4
_REFRAMING_ZOOM = 0.77
BASE_OBJECTNESS = np.float32(0.2)  # lets strong votes overrule the backbone on where the object is
_ROLL_COUNT = 2  # of the angles that a backbone without rotation invariance tries, those that are scored


@dataclass(frozen=True)
class Detector:
    gallery: Gallery
    calibration: Calibration
    rolls: Sequence[float]  # the angles at which a frame is described, in degrees

    @property
    def side(self) -> int:
        """Of a crop, in pixels."""
        return self.gallery.backbone.config.side

    def recognize(self, frame: np.ndarray, expected: Pose | None = None, may_scan: bool = True) -> Detection:
        """The frame's main object. `expected` is where it was a moment ago."""
        detections = []
        for detection in map(self.score, self.examine_frame(frame, expected)):
            if detection.evidence.is_global:
                if detection.confidence > EARLY_EXIT_CONFIDENCE:
                    return detection
                continue
            detections.append(detection)
            if detection.confidence > EARLY_EXIT_CONFIDENCE:
                break
        best = self._apply_offset(fuse_detections(detections))
        return (
            self.scan_for_main_object(frame, best)
            if may_scan and best.confidence < _SCAN_CONFIDENCE
            else best
        )

    def scan_for_main_object(self, frame: np.ndarray, best: Detection) -> Detection:
        """`best`, or a more confident detection of a small object in a large frame."""
        if not self._is_large(frame):
            return best
        poses = list(islice(self.propose_poses(frame, is_quick=True), _MAIN_PROPOSAL_COUNT))
        detections = map(self._apply_offset, thread_map(partial(self._verify_pose, frame), poses, None))
        return max([best, *detections], key=lambda detection: detection.confidence)

    def locate(self, frame: np.ndarray) -> list[Detection]:
        return self.verify_proposals(frame, self.propose_poses(frame))

    def propose_poses(
        self, frame: np.ndarray, region: Box | None = None, is_quick: bool = False
    ) -> Iterator[Pose]:
        """Best first. A scan that `is_quick` misses the smallest objects."""
        min_step = choose_coarse_step(frame) if is_quick else FINE_STEP
        proposals = scan_frame(self.gallery, frame, self.rolls, region, min_step)
        min_score = self.gallery.backbone.config.null_similarity - _MAX_SCORE_DEFICIT
        return (each.pose for each in takewhile(lambda each: each.score > min_score, proposals))

    def verify_proposals(
        self, frame: np.ndarray, poses: Iterable[Pose], known: Sequence[Detection] = ()
    ) -> list[Detection]:
        """A detection for each pose, except where one is `known` already, until several in a row fail."""
        found, failure_count = list(known), 0
        detections: list[Detection] = []
        poses = (
            pose
            for pose in poses
            if all(compute_pose_distance(pose, each.pose, self.side) > 1 for each in found)
        )
        for batch in batched(poses, _BATCH_SIZE, strict=False):
            detections += self.verify(frame, batch)
            previous_count, found[:] = len(found), suppress_overlaps([*known, *detections], _FOUND_CONFIDENCE)
            failure_count = 0 if len(found) > previous_count else failure_count + len(batch)
            if failure_count >= _MIN_FAILURES + len(found):
                break
        return detections

    def find_mistakes(self, frame: np.ndarray) -> list[Evidence]:
        """The crops of a frame without objects that come near to being taken for one."""
        detections = *map(self.score, self.examine_frame(frame)), *self.locate(frame)
        return [
            each.evidence
            for each in detections
            if each.confidence > _MISTAKE_CONFIDENCE and not each.evidence.is_global
        ]

    def verify(self, frame: np.ndarray, poses: Iterable[Pose], is_tracked: bool = False) -> list[Detection]:
        """A detection for each pose in a scene: a proposal, or where an object was a moment ago."""
        detections = thread_map(partial(self._verify_pose, frame, is_tracked=is_tracked), poses, None)
        return [self._apply_offset(detection, is_in_scene=True) for detection in detections]

    def score(self, evidence: Evidence) -> Detection:
        return score_evidence(self.gallery.backbone.config, self.calibration, evidence)

    def score_in_scene(self, evidence: Evidence) -> Detection:
        return self._apply_offset(self.score(evidence), is_in_scene=True)

    def examine_frame(self, frame: np.ndarray, expected: Pose | None = None) -> Iterator[Evidence]:
        """Evidence from ever more costly crops of a frame. Each crop follows from the last one's feedback."""
        if self.gallery.backbone.config.estimates_objectness:
            return self._follow_objectness(frame, expected)
        return self._follow_outline(frame, expected)

    def examine_pose(self, frame: np.ndarray, pose: Pose, is_scanned: bool) -> Evidence:
        """Without objectness, a crop must frame its object as it was taught: if not, it is cut again."""
        backbone = self.gallery.backbone
        evidence = gather_evidence(self.gallery, crop_aligned(backbone, frame, pose), is_scanned)
        centre, step = correction = evidence.best_alignment.pose
        is_framed = abs(centre) < 1.2 * backbone.config.stride and abs(cmath.log(step)) < 0.15
        if is_framed or backbone.config.estimates_objectness:
            return evidence
        return gather_evidence(self.gallery, crop_aligned(backbone, frame, pose.then(correction)), is_scanned)

    def _verify_pose(self, frame: np.ndarray, pose: Pose, is_tracked: bool = False) -> Detection:
        """A pose may cover part of an object, or none. So a wider crop decides, by its own objectness."""
        backbone, first = self.gallery.backbone, self.score(self.examine_pose(frame, pose, is_scanned=True))
        is_settled = first.confidence < _PLAUSIBLE_CONFIDENCE or (
            is_tracked and first.confidence > EARLY_EXIT_CONFIDENCE
        )
        if is_settled or not backbone.config.estimates_objectness:
            return first
        crop = crop_frame(
            backbone, frame, Pose.around(first.box, backbone.config.side).changed(_REFRAMING_ZOOM)
        )
        second = self.score(gather_evidence(self.gallery, crop, is_scanned=True))
        objectness = np.average(crop.features.objectness, weights=crop.features.weights**2)
        confidence = shift_confidence(
            second.confidence, _OBJECTNESS_GAIN * min(0, objectness - _MIN_OBJECTNESS)
        )
        fit = first.evidence.get_alignment(int(second.probabilities.argmax()))
        if fit and fit.recall > _CLOSE_RECALL:  # Its box and angle are the more exact.
            return first._replace(probabilities=second.probabilities, confidence=confidence)
        return second._replace(confidence=confidence)

    def _follow_objectness(self, frame: np.ndarray, expected: Pose | None) -> Iterator[Evidence]:
        """Where the object was; what the backbone takes for the main object; and where the votes lie."""
        if expected is not None:
            yield self.examine_pose(frame, expected, is_scanned=self._is_large(frame))
        backbone = self.gallery.backbone
        overview, pose = find_main_object(backbone, frame)
        is_framed = abs(pose.step / overview.pose.step) > MIN_FRAMED_SCALE
        yield gather_evidence(self.gallery, overview if is_framed else crop_frame(backbone, frame, pose))
        prior = overview.features.weights + BASE_OBJECTNESS * overview.features.coverage
        for proposal in propose_objects(
            self.gallery, overview, match_cells(self.gallery, overview), prior, 3
        )[:1]:
            yield self.examine_pose(frame, proposal.pose, is_scanned=False)

    def _follow_outline(self, frame: np.ndarray, expected: Pose | None) -> Iterator[Evidence]:
        """What stands on a plain backdrop, or else the whole frame; where it was; and where the votes lie."""
        gallery, backbone = self.gallery, self.gallery.backbone
        yield from self._examine_masked_object(frame, mask_main_object(frame))
        if expected is not None and self._is_large(frame):
            yield self.examine_pose(frame, expected, is_scanned=True)
        proposals = []
        for crop in self._select_rolls([crop_whole_frame(backbone, frame, roll=roll) for roll in self.rolls]):
            proposals += propose_objects(gallery, crop, match_cells(gallery, crop), crop.features.coverage, 6)
        for proposal in islice(select_distinct(proposals, backbone.config.side), 3):
            yield self.examine_pose(frame, proposal.pose, is_scanned=False)

    def _examine_masked_object(self, frame: np.ndarray, masked: MaskedObject) -> Iterator[Evidence]:
        backbone = self.gallery.backbone
        for crop in self._select_rolls(
            [crop_masked_object(backbone, masked, frame, roll) for roll in self.rolls]
        ):
            # Only local descriptors can tell that a crop shows what was taught as background.
            if crop.kind == "outlined" and GLOBAL_KIND in self.calibration and not self.gallery.background:
                yield gather_global_evidence(self.gallery, crop)
            yield (evidence := gather_evidence(self.gallery, crop))
            rotation = evidence.best_alignment.pose.step
            if crop.kind == "outlined" and abs(cmath.phase(rotation)) > 0.2:
                roll = math.degrees(cmath.phase(crop.pose.step * rotation))
                yield gather_evidence(self.gallery, crop_masked_object(backbone, masked, frame, roll))

    def _apply_offset(self, detection: Detection, is_in_scene: bool = False) -> Detection:
        offset = compute_offset(self.calibration, detection.evidence.features, is_in_scene)
        confidence = shift_confidence(detection.confidence, offset)
        return detection._replace(confidence=min(confidence, float(detection.probabilities.max())))

    def _select_rolls(self, crops: list[Crop]) -> list[Crop]:
        if len(crops) == 1:
            return crops
        return sorted(crops, key=lambda crop: -match_cells(self.gallery, crop).votes.sum())[:_ROLL_COUNT]

    def _is_large(self, frame: np.ndarray) -> bool:
        return max(frame.shape[:2]) > 2.4 * self.side
