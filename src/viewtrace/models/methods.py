"""The estimators, by the names that commands and model files use for them."""

from enum import StrEnum
from typing import Any

from viewtrace.runtime.errors import InputError
lazy from viewtrace.models.graph import TemporalCorrelationGraph
lazy from viewtrace.models.net import TemporalCorrelationNet
lazy from viewtrace.models.recognizer import Recognizer


class Method(StrEnum):
    recognizer = "recognizer"
    tcg = "tcg"
    tcn = "tcn"


def get_estimator_class(name: str) -> Any:
    """The class for a `Method`, or for its own name. Only that class is imported."""
    match name:
        case Method.recognizer | "Recognizer":
            return Recognizer
        case Method.tcg | "TemporalCorrelationGraph":
            return TemporalCorrelationGraph
        case Method.tcn | "TemporalCorrelationNet":
            return TemporalCorrelationNet
    raise InputError(f"{name!r} is not a known kind of model")
