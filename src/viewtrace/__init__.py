"""Show it an object for a few seconds, and it recognises and finds that object from then on."""

# Each name is imported on first use, so that the command line starts quickly.
lazy from viewtrace.media.images import read_image
lazy from viewtrace.media.layouts import find_clips
lazy from viewtrace.media.video import read_video
lazy from viewtrace.models.discovery import discover_objects
lazy from viewtrace.models.editing import ClipInfo
lazy from viewtrace.models.file import load
lazy from viewtrace.models.graph import TemporalCorrelationGraph
lazy from viewtrace.models.net import TemporalCorrelationNet
lazy from viewtrace.models.recognition import Recognition
lazy from viewtrace.models.recognizer import Recognizer
lazy from viewtrace.recognition.association import Event
lazy from viewtrace.runtime.errors import InputError

__version__ = "0.5.0"
__all__ = [
    "ClipInfo",
    "Event",
    "InputError",
    "Recognition",
    "Recognizer",
    "TemporalCorrelationGraph",
    "TemporalCorrelationNet",
    "discover_objects",
    "find_clips",
    "load",
    "read_image",
    "read_video",
]
