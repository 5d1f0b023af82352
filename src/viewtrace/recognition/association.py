"""Track ids and events, from the labels and boxes that a stream reports."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from viewtrace.ops.views import Box

# How long a track survives without a detection: in seconds, or in frames if there are no timestamps.
TIMEOUT_SECONDS, TIMEOUT_FRAMES = 1.0, 20
_MAX_DISTANCE = 1.0  # from the predicted centre, in box diagonals; it grows while a track is undetected
_DISTANCE_PER_MISSED_FRAME = 0.1


class Event(NamedTuple):
    """An object's arrival or departure.

    Attributes:
        frame: the index in the stream of the first frame with the object, or of the first without it.
        timestamp: of that frame, in seconds; None if it had none.
    """

    kind: Literal["appeared", "left"]
    track_id: int
    label: Any
    frame: int
    timestamp: float | None


@dataclass(eq=False)
class _Track:
    track_id: int
    label: Any
    box: Box
    frame: int  # the last with a detection
    velocity: complex = 0  # pixels a frame
    departure: Event | None = None  # pending, while it is undetected

    def measure_distance(self, label: Any, box: Box, frame: int) -> float:
        """From a detection, as a share of the greatest distance at which they are associated."""
        elapsed = frame - self.frame
        offset = _get_centre(box) - _get_centre(self.box)
        diagonal = max(math.dist(each[:2], each[2:]) for each in (box, self.box))
        limit = max(1, diagonal) * (_MAX_DISTANCE + _DISTANCE_PER_MISSED_FRAME * (elapsed - 1))
        # While it was hidden it may have moved on, or stopped.
        distance = min(abs(offset - self.velocity * elapsed), abs(offset) + 0.1 * limit) / limit
        return distance if label == self.label else math.inf


class TrackAssociator:
    """`track_ids` supplies new ids, and `events` receives the events."""

    def __init__(self, track_ids: Iterator[int], events: Any) -> None:
        self._track_ids, self._events = track_ids, events
        self._tracks: list[_Track] = []
        self._frame = -1

    def update(self, detections: Sequence[tuple[Any, Box]], timestamp: float | None) -> list[int]:
        """The track id of each (label, box) in the next frame."""
        self._frame = frame = self._frame + 1
        self._end_tracks([track for track in self._tracks if _is_expired(track, frame, timestamp)])
        distances = np.array(
            [[track.measure_distance(*each, frame) for track in self._tracks] for each in detections]
        )
        assigned: dict[int, _Track] = {}
        for flat_index in np.argsort(distances, axis=None, kind="stable")[: np.count_nonzero(distances <= 1)]:
            row, column = divmod(int(flat_index), len(self._tracks))
            if row not in assigned and (track := self._tracks[column]).frame < frame:
                box = detections[row][1]
                velocity = (_get_centre(box) - _get_centre(track.box)) / (frame - track.frame)
                track.velocity, track.box = (track.velocity + velocity) / 2, box
                track.frame, track.departure, assigned[row] = frame, None, track
        for track in self._tracks:
            if track.frame < frame and not track.departure:
                track.departure = Event("left", track.track_id, track.label, frame, timestamp)
        for row, (label, box) in enumerate(detections):
            if row not in assigned:
                assigned[row] = track = _Track(next(self._track_ids), label, box, frame)
                self._tracks.append(track)
                self._events.append(Event("appeared", track.track_id, label, frame, timestamp))
        return [assigned[row].track_id for row in range(len(detections))]

    def end_undetected_tracks(self) -> None:
        self._end_tracks([track for track in self._tracks if track.departure])

    def _end_tracks(self, tracks: list[_Track]) -> None:
        self._events.extend(track.departure for track in tracks)
        self._tracks = [track for track in self._tracks if track not in tracks]


def _is_expired(track: _Track, frame: int, timestamp: float | None) -> bool:
    if track.departure is None:
        return False
    if timestamp is None or track.departure.timestamp is None:
        return frame - track.departure.frame > TIMEOUT_FRAMES
    return abs(timestamp - track.departure.timestamp) > TIMEOUT_SECONDS  # A source may restart its clock.


def _get_centre(box: Box) -> complex:
    return complex(box[0] + box[2], box[1] + box[3]) / 2
