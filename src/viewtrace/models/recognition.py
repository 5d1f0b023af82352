"""A model's result for an image."""

from dataclasses import dataclass
from typing import Any

CANDIDATE_COUNT = 5


@dataclass(frozen=True)
class Recognition:
    """One result.

    Attributes:
        label: the object's name, or None if it is unknown.
        confidence: in 0…1, the probability that `best_label` is right.
        box: (left, top, right, bottom) in the image's pixels, or None if there is no evidence.
        best_label: the likeliest taught object even when `label` is None; None without any evidence.
        candidates: up to five (label, probability), best first. The first probability is `confidence`.
        view_id: the taught view of `best_label` that the object resembles most.
        angle: degrees anticlockwise from that view, from -180 to 180; None if it cannot be determined.
        track_id: in a stream, the same number for one object in successive frames.
    """

    label: Any
    confidence: float
    box: tuple[int, int, int, int] | None
    best_label: Any
    candidates: tuple[tuple[Any, float], ...] = ()
    view_id: str | None = None
    angle: float | None = None
    track_id: int | None = None


EMPTY_RECOGNITION = Recognition(label=None, confidence=0.0, box=None, best_label=None)
