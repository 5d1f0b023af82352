"""Messages about a model that a command has just changed."""

from collections.abc import Iterable
from pathlib import Path

from viewtrace.cli.terminal import print_warning
from viewtrace.reports.text import format_count
lazy from viewtrace.media.clips import Label
lazy from viewtrace.models.base import Estimator
lazy from viewtrace.models.editing import GalleryEstimator

MAX_PAIR_WARNINGS = 5


def list_labels(model: Estimator) -> list[Label]:
    """`model.classes_`, or an empty list if `model` has no objects."""
    return model.classes_.tolist() if model.__sklearn_is_fitted__() else []


def format_object_count(model: Estimator, path: Path) -> str:
    return f"{path} now knows {format_count(len(list_labels(model)), 'object')}."


def warn_about_confusable_pairs(model: Estimator, labels: Iterable[Label]) -> None:
    """Print a warning for the most similar pairs that include one of `labels`."""
    if not (isinstance(model, GalleryEstimator) and list_labels(model)):
        return
    pairs = model.find_confusable_pairs(labels)
    for label, other_label, similarity in pairs[:MAX_PAIR_WARNINGS]:
        print_warning(
            f"{label!r} and {other_label!r} are nearly alike (similarity {similarity:.2f}) "
            "and may be confused."
        )
    if omitted_pairs := pairs[MAX_PAIR_WARNINGS:]:
        print_warning(f"`info --clips` lists {format_count(len(omitted_pairs), 'more confusable pair')}.")
