"""One camera's state, separate from the model."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

from viewtrace.media.images import DecodedFrame, ImageLike
from viewtrace.models.recognition import Recognition
from viewtrace.recognition.association import Event, TrackAssociator

MAX_EVENTS = 10_000  # Older ones are dropped, so that a stream whose events are never read does not grow.
_MODES = "recognize", "locate"  # Each has its own state, tracks and frame count.


class Stream:
    """Results for the successive frames of one video, in which earlier frames feed back.

    Any number of streams can share a model. When the model changes the feedback restarts, and tracks go on.
    """

    def __init__(self, model: Any) -> None:
        self._take_snapshot: Callable[[], Any] = model._take_snapshot
        self.reset()

    def recognize(self, frame: ImageLike | DecodedFrame, timestamp: float | None = None) -> Recognition:
        """The main object in the next frame. `timestamp` is in seconds."""
        model, state = self._get_model_and_state("recognize")
        return self._assign_tracks("recognize", [model._recognize_one(frame, state)[1]], frame, timestamp)[0]

    def locate(
        self, frame: ImageLike | DecodedFrame, timestamp: float | None = None, include_unknown: bool = False
    ) -> list[Recognition]:
        """The objects in the next frame. `include_unknown` adds untaught ones, with the label None."""
        model, state = self._get_model_and_state("locate")
        return self._assign_tracks(
            "locate", model._locate_in(frame, state, include_unknown), frame, timestamp
        )

    def pop_events(self, is_final: bool = False) -> list[Event]:
        """The events since the last call.

        A departure is reported once the object has been missing for a second, or for 20 frames without
        timestamps. `is_final`, at the end of a video, reports it for every object that is missing now.
        """
        for associator in self._associators.values() if is_final else ():
            associator.end_undetected_tracks()
        return [self._events.popleft() for _ in range(len(self._events))]

    def reset(self) -> None:
        """Start again, as a new stream would."""
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        track_ids = count(1)
        self._associators = {mode: TrackAssociator(track_ids, self._events) for mode in _MODES}
        self._restart_feedback(self._take_snapshot())

    def _restart_feedback(self, model: Any) -> None:
        self._revision, self._states = model._revision, {mode: model._create_state() for mode in _MODES}

    def _get_model_and_state(self, mode: str) -> tuple[Any, Any]:
        model = self._take_snapshot()
        if self._revision != model._revision:
            self._restart_feedback(model)
        return model, self._states[mode]

    def _assign_tracks(
        self, mode: str, results: list[Recognition], frame: Any, timestamp: float | None
    ) -> list[Recognition]:
        if timestamp is None and isinstance(frame, DecodedFrame):
            timestamp = frame.time
        # An unknown result of `recognize` may be no object at all.
        boxes = [
            (each.label, each.box)
            for each in results
            if each.box and (mode == "locate" or each.label is not None)
        ]
        track_ids = self._associators[mode].update(boxes, timestamp)
        return [
            replace(each, track_id=track_id) for each, track_id in zip(results, track_ids, strict=False)
        ] or results
