"""What `viewtrace recognize` passes to its output formats."""

from collections.abc import Callable
from typing import NamedTuple

from viewtrace.models.recognition import Recognition
from viewtrace.recognition.association import Event


class FrameResult(NamedTuple):
    """The recognitions in an image, or in one frame of a video."""

    source: str
    frame: int | None  # None for an image
    timestamp: float | None
    image_width: int  # of the upright original
    image_height: int
    recognitions: list[Recognition]


class EventResult(NamedTuple):
    source: str
    event: Event


type WriteResult = Callable[..., None]  # takes a `FrameResult`, or with --events an `EventResult`
