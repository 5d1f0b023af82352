"""A stream's state: where the objects were, what they seemed to be, and when to scan for others."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from viewtrace.ops.views import Pose, compute_overlap
from viewtrace.recognition.changes import UNSET, bound_cells, find_changes, reduce_frame, select_cells
from viewtrace.recognition.detection import Detection, shift_confidence, suppress_overlaps
from viewtrace.recognition.detector import Detector

_SWITCH_PROBABILITY = 0.04  # each frame, that another object has replaced this one
_MAX_FEEDBACK = 2.0  # the log-odds that a confident frame can add to the next
# Frames between scans: the most while objects are tracked, and while none is.
MAX_SCAN_INTERVAL, _EMPTY_SCAN_INTERVAL = 8, 4
_SEARCH_DELAYS = 0, 2, 5  # frames after a loss, at which to scan
_MAX_QUICK_SCANS = 7  # in a row
_MAX_STILL_FRAMES = 32  # after which an object is verified again, since a faint one may have left unnoticed


class _Track(NamedTuple):
    detection: Detection
    cells: np.ndarray  # of the frame in which it was last verified
    expiry: int  # the frame index from which it is verified even if its cells have not changed

    @property
    def label(self) -> int:
        return int(self.detection.probabilities.argmax())

    @property
    def confidence(self) -> float:
        return self.detection.confidence

    def has_changed(self, cells: np.ndarray) -> bool:
        inside = select_cells(self.detection.box)
        return bool(find_changes(self.cells[inside], cells[inside]).any())


@dataclass
class Tracker:
    """Between scans, an object costs one crop if it changes. A scan covers what changed since the last."""

    main: Detection | None = None
    _tracks: list[_Track] = field(default_factory=list)
    _frame_index: int = 0
    _frames_since_scan: int = MAX_SCAN_INTERVAL
    _frames_since_loss: int = MAX_SCAN_INTERVAL
    _quick_scan_count: int = 0
    _scanned_cells: np.ndarray = field(default_factory=lambda: np.zeros(0))  # at their last full scan
    _setting: tuple = ()  # the frame's shape and the threshold, on which all of this depends

    def recognize(self, detector: Detector, frame: np.ndarray, threshold: float) -> Detection:
        before, may_scan = self.main, self._is_scan_due(MAX_SCAN_INTERVAL)
        now = detector.recognize(frame, before.pose if before else None, may_scan=False)
        is_lost = before is not None and now.confidence < threshold <= before.confidence
        if now.confidence < threshold and (may_scan or is_lost):
            now, self._frames_since_scan = detector.scan_for_main_object(frame, now), 0
        self.main = _apply_feedback(now, before)
        return self.main

    def locate(self, detector: Detector, frame: np.ndarray, threshold: float) -> list[Detection]:
        """Doubtful objects are tracked too, but are reported only once they reach the threshold."""
        cells, self._frame_index = reduce_frame(frame), self._frame_index + 1
        if self._setting != (frame.shape, threshold):
            self._setting, self._tracks = (frame.shape, threshold), []
            self._scanned_cells = np.full_like(cells, UNSET)
            self._frames_since_scan, self._quick_scan_count = MAX_SCAN_INTERVAL, _MAX_QUICK_SCANS

        tracks, is_lost = self._follow_tracks(detector, frame, cells, threshold)
        confirmed = _suppress_tracks(tracks, threshold)
        if self._is_scan_due(self._choose_interval(is_lost, confirmed)):
            found = self._scan_changes(detector, frame, cells, confirmed)
            tracks += [self._create_track(cells, threshold, each) for each in found]
        kept = set(map(id, _suppress_tracks(tracks, min(threshold, max(0.1, threshold / 2)))))
        self._tracks = [each for each in tracks if id(each.detection) in kept]
        return _suppress_tracks(self._tracks, threshold)

    def _follow_tracks(
        self, detector: Detector, frame: np.ndarray, cells: np.ndarray, threshold: float
    ) -> tuple[list[_Track], bool]:
        """The tracks in this frame, and whether a confirmed one has changed and been lost."""
        tracks, due, is_lost = [], [], False
        for track in self._tracks:
            has_changed = track.has_changed(cells)
            if has_changed or self._frame_index >= track.expiry:
                due.append((track, has_changed))
            else:
                tracks.append(track)
        detections = detector.verify(frame, [track.detection.pose for track, _ in due], is_tracked=True)
        for (old, has_changed), detection in zip(due, detections, strict=True):
            new = self._create_track(cells, threshold, detection)
            # The same pixels are no new evidence: a crop that follows its own result would inflate it.
            if not has_changed and new.label == old.label and new.confidence > old.confidence:
                new = new._replace(detection=old.detection)
            if new.confidence < threshold <= old.confidence:
                self._scanned_cells[select_cells(old.detection.box)] = UNSET
                is_lost |= has_changed
            tracks.append(new)
        return tracks, is_lost

    def _create_track(self, cells: np.ndarray, threshold: float, now: Detection) -> _Track:
        """An answer that only feedback gives expires at once, so that it fades if the object has gone."""
        overlaps = [(compute_overlap(now.box, each.detection.box), each.detection) for each in self._tracks]
        overlap, before = max(overlaps, key=itemgetter(0), default=(0, None))
        result = _apply_feedback(now, before if overlap > 0.3 else None)
        answers = {(each.probabilities.argmax(), each.confidence >= threshold) for each in (now, result)}
        return _Track(result, cells, self._frame_index + _MAX_STILL_FRAMES * (len(answers) == 1))

    def _choose_interval(self, is_lost: bool, confirmed: list[Detection]) -> int:
        """A lost object is sought at once, unless another just was: a doubtful box comes and goes."""
        self._frames_since_loss += 1
        if is_lost and self._frames_since_loss >= MAX_SCAN_INTERVAL:
            self._frames_since_loss = 0
        if self._frames_since_loss in _SEARCH_DELAYS:
            return 0
        return MAX_SCAN_INTERVAL if confirmed else _EMPTY_SCAN_INTERVAL

    def _is_scan_due(self, interval: int) -> bool:
        self._frames_since_scan += 1
        return self._frames_since_scan >= interval

    def _scan_changes(
        self, detector: Detector, frame: np.ndarray, cells: np.ndarray, confirmed: list[Detection]
    ) -> list[Detection]:
        """Scan what has changed outside the `confirmed` objects. If that is much, most scans are quick."""
        is_changed = find_changes(self._scanned_cells, cells)
        for detection in confirmed:
            is_changed[select_cells(detection.box)] = False
        if not is_changed.any():
            return []
        region = bound_cells(is_changed)
        is_large = is_changed[select_cells(region)].size > is_changed.size / 4
        is_quick = is_large and self._quick_scan_count < _MAX_QUICK_SCANS
        self._frames_since_scan, self._quick_scan_count = 0, (self._quick_scan_count + 1) * is_quick
        if not is_quick:  # Elsewhere slow changes go on accumulating.
            self._scanned_cells[select_cells(region)] = cells[select_cells(region)]

        def has_changed(pose: Pose) -> bool:
            """In the middle half of the crop."""
            x, y, reach = pose.centre.real, pose.centre.imag, abs(pose.step) * detector.side / 4
            return bool(is_changed[select_cells((x - reach, y - reach, x + reach, y + reach))].any())

        poses = filter(has_changed, detector.propose_poses(frame, region, is_quick))
        return detector.verify_proposals(frame, poses, confirmed)


def _suppress_tracks(tracks: list[_Track], threshold: float) -> list[Detection]:
    return suppress_overlaps([each.detection for each in tracks], threshold)


def _apply_feedback(now: Detection, before: Detection | None) -> Detection:
    """Feedback as a Bayes filter: the last frame's belief is this one's prior."""
    if before is None:
        return now
    count, known_probability = len(now.probabilities), now.known_probability
    prior = (1 - _SWITCH_PROBABILITY) * before.probabilities + _SWITCH_PROBABILITY / count
    # A very doubtful crop is probably of nothing taught, and favours no object.
    weight = min(known_probability, 0.97) ** 0.15
    belief = prior * (weight * now.probabilities + (1 - weight) / count)
    belief /= belief.sum()
    best = belief.argmax()
    confidence = (
        known_probability * (belief if best == now.probabilities.argmax() else now.probabilities)[best]
    )
    # A confident frame carries a doubtful one after it, but not one that shows no sign of the object.
    if best == before.probabilities.argmax() and compute_overlap(now.box, before.box) > 0.3:
        carried = 0.8 * before.confidence + 0.2 * confidence
        confidence = max(confidence, min(carried, shift_confidence(confidence, _MAX_FEEDBACK)))
    return now._replace(probabilities=belief, confidence=float(confidence))
