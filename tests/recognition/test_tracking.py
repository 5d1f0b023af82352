"""Scan scheduling and track association, with a stub in place of the detector."""

from itertools import count

import numpy as np
import pytest

from viewtrace.ops.views import Pose
from viewtrace.recognition.association import TIMEOUT_FRAMES, Event, TrackAssociator
from viewtrace.recognition.detection import Detection
from viewtrace.recognition.tracking import Tracker

BOXES = (0, 0, 40, 40), (80, 0, 120, 40)


class StubDetector:
    """Sees the `visible` objects, counts crops, and records (frame index, region, is_quick) of each scan."""

    side = 192

    def __init__(self, visible, confidence=0.9):
        self.visible, self.confidence = list(visible), confidence
        self.scans, self.crop_count, self.frame_index = [], 0, 0

    def verify(self, frame, poses, is_tracked=False):
        self.crop_count += len(poses)
        return [
            Detection(np.ones(1), self.confidence * (box in self.visible), box, pose, None)
            for box in BOXES
            if (pose := Pose.around(box, self.side)) in poses
        ]

    def propose_poses(self, frame, region, is_quick):
        self.scans.append((self.frame_index, region, is_quick))
        return [Pose.around(box, self.side) for box in BOXES]

    def verify_proposals(self, frame, poses, known):
        return self.verify(frame, list(poses))

    def run(self, tracker, frames):
        counts = []
        for frame in frames:
            counts.append(len(tracker.locate(self, frame, 0.5)))
            self.frame_index += 1
        return counts


def generate_changing_frames(frame_count):
    return [np.full((96, 160, 3), 37 * index % 256, np.uint8) for index in range(frame_count)]


@pytest.mark.parametrize(("visible", "interval"), [(BOXES[:1], 8), ((), 4)])
def test_a_changing_scene_is_scanned_regularly_and_mostly_quickly(visible, interval):
    detector = StubDetector(visible)
    assert detector.run(Tracker(), generate_changing_frames(8 * interval + 1)) == [len(visible)] * (
        8 * interval + 1
    )
    expected = zip(range(0, 9 * interval, interval), [False, *[True] * 7, False], strict=True)
    assert [(index, is_quick) for index, _, is_quick in detector.scans] == list(expected)


def test_a_still_scene_is_scanned_only_where_and_when_it_changes():
    detector, frames = StubDetector(BOXES[:1]), np.zeros((30, 96, 160, 3), np.uint8)
    frames[10:, :40, :40], frames[20:, 48:80, 96:128] = 200, 200  # on the tracked object, and beside it
    detector.run(Tracker(), frames)
    assert detector.scans == [(0, (0, 0, 160, 96), False), (20, (96, 48, 128, 80), False)]
    assert detector.crop_count == 3  # two proposals of the first scan, and the object when it changed


def test_a_still_object_keeps_its_confidence_through_sensor_noise():
    detector, tracker, rng = StubDetector(BOXES[:1], confidence=0.55), Tracker(), np.random.default_rng(0)
    for frame in rng.normal(100, 8, (12, 96, 160, 3)).astype(np.uint8):
        assert [each.confidence for each in tracker.locate(detector, frame, 0.5)] == [0.55]
    assert detector.crop_count == 2


def test_verifying_a_still_object_again_does_not_raise_its_confidence():
    detector, tracker, frames = StubDetector(BOXES[:1], 0.4), Tracker(), np.zeros((70, 96, 160, 3), np.uint8)
    detector.run(tracker, frames[:1])
    detector.confidence = 0.9
    assert not any(detector.run(tracker, frames)) and detector.crop_count == 4


def test_a_frame_of_another_size_keeps_no_box_of_the_last():
    detector, tracker = StubDetector(BOXES[1:]), Tracker()
    assert detector.run(tracker, np.zeros((2, 96, 160, 3), np.uint8)) == [1, 1]
    detector.visible.clear()
    assert detector.run(tracker, np.zeros((1, 48, 64, 3), np.uint8)) == [0]


def test_a_lower_threshold_finds_a_doubtful_object_in_a_still_scene():
    detector, tracker, frame = StubDetector(BOXES[:1], 0.4), Tracker(), np.zeros((96, 160, 3), np.uint8)
    assert [len(tracker.locate(detector, frame, each)) for each in (0.9, 0.9, 0.3)] == [0, 0, 1]


def test_a_confidence_that_feedback_carried_fades_in_a_still_scene():
    detector, tracker, frames = StubDetector(BOXES[:1]), Tracker(), np.zeros((4, 96, 160, 3), np.uint8)
    detector.run(tracker, frames[:1] + 100)
    detector.confidence = 0.13
    assert detector.run(tracker, frames) == [1, 0, 0, 0]


def test_an_object_that_leaves_without_changing_a_cell_is_not_reported_for_long():
    detector, tracker, frames = StubDetector(BOXES[:1]), Tracker(), np.zeros((34, 96, 160, 3), np.uint8)
    detector.run(tracker, frames[:1])
    detector.visible.clear()
    assert detector.run(tracker, frames)[-2:] == [0, 0]


def test_an_object_that_fades_slowly_is_verified_again():
    detector, tracker = StubDetector(BOXES[:1]), Tracker()
    frames = [np.full((96, 160, 3), 3 * index, np.uint8) for index in range(6)]
    detector.run(tracker, frames[:1])
    detector.visible.clear()
    assert detector.run(tracker, frames[1:]) == [1, 1, 1, 0, 0]


def test_a_box_that_comes_and_goes_does_not_start_a_scan_each_time():
    detector, tracker = StubDetector(BOXES), Tracker()
    for index, frame in enumerate(generate_changing_frames(33)):
        detector.visible = BOXES[: 1 if detector.scans and detector.scans[-1][0] == index - 1 else 2]
        detector.run(tracker, [frame])
    assert 5 <= len(detector.scans) <= 13
    assert sum(not is_quick for *_, is_quick in detector.scans) <= 4


def test_losing_one_of_two_objects_starts_a_scan_at_once():
    detector, tracker, frames = StubDetector(BOXES), Tracker(), np.zeros((3, 96, 160, 3), np.uint8)
    assert detector.run(tracker, frames) == [2] * 3
    detector.visible.pop()
    frames[:, :40, 80:120] = 200
    assert detector.run(tracker, frames) == [1] * 3
    assert [index for index, *_ in detector.scans] == [0, 3]


def test_tracks_of_one_label_keep_their_ids_while_they_pass_each_other():
    associator = TrackAssociator(count(1), events := [])
    for index in range(10):
        boxes = [(x, y, x + 40, y + 40) for x, y in ((20 * index, 0), (180 - 20 * index, 10))]
        order = 1 if index % 2 == 0 else -1
        assert associator.update([("mug", box) for box in boxes[::order]], None) == [1, 2][::order]
    assert [each.kind for each in events] == ["appeared"] * 2


@pytest.mark.parametrize(("gap", "is_same"), [(TIMEOUT_FRAMES, True), (TIMEOUT_FRAMES + 1, False)])
def test_a_track_survives_a_short_occlusion(gap, is_same):
    associator, detections = TrackAssociator(count(1), events := []), [("mug", BOXES[0])]
    track_ids = [associator.update(each, None) for each in (detections, *[[]] * gap, detections)]
    assert (track_ids[-1] == track_ids[0]) == is_same
    assert (Event("left", 1, "mug", 1, None) in events) != is_same


def test_another_label_in_the_same_box_is_another_track():
    associator = TrackAssociator(count(1), events := [])
    assert [associator.update([(label, BOXES[0])], 0.0) for label in ("mug", "cup")] == [[1], [2]]
    associator.end_undetected_tracks()
    assert [each[:3] for each in events] == [
        ("appeared", 1, "mug"),
        ("appeared", 2, "cup"),
        ("left", 1, "mug"),
    ]
