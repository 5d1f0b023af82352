"""Parsing labels from user input."""

lazy from viewtrace.media.layouts import normalize_label
lazy from viewtrace.models.base import Estimator


def parse_label(text: str, model: Estimator) -> str | int:
    """The label that `text` denotes. A model fitted in Python may have integer labels."""
    labels = model.classes_.tolist() if model.__sklearn_is_fitted__() else []
    if labels and isinstance(labels[0], int) and text.removeprefix("-").isdecimal():
        return int(text)
    return text if text in labels else normalize_label(text)
