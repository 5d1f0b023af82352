"""Plots of how well a model's confidence separates correct recognitions from the rest."""

from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from viewtrace.experiments.evaluation import Evaluation
from viewtrace.reports.pages import create_plot


class Series(NamedTuple):
    name: str
    colour: str
    confidences: np.ndarray


def plot_confidences(evaluation: Evaluation, threshold: float | None) -> tuple[Axes, Axes]:
    """Plot the confidence histogram, and the acceptance rate by threshold."""
    histogram = create_plot("Confidence", "% of such images")
    acceptance = create_plot("Threshold", "% of such images that get a name")
    series, thresholds = _group_confidences(evaluation), np.linspace(0, 1, 201)
    histogram.hist(
        [each.confidences for each in series],
        np.linspace(0, 1, 11).tolist(),
        weights=[np.full(len(each.confidences), 100 / len(each.confidences)) for each in series],
        color=[each.colour for each in series],
        label=[each.name for each in series],
    )
    for name, colour, confidences in series:
        rejected = np.searchsorted(confidences, thresholds) / len(confidences)
        acceptance.plot(thresholds, 100 * (1 - rejected), color=colour, label=name, clip_on=False)
    for axes in (histogram, acceptance):
        if threshold is not None:
            axes.axvline(threshold, color="#52525b", linestyle=":", label="the model's threshold")
        axes.set(xlim=(0, 1), ylim=(0, 102))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    return histogram, acceptance


def _group_confidences(evaluation: Evaluation) -> list[Series]:
    correct: list[float] = []
    incorrect: list[float] = []
    untaught: list[float] = []
    for label, recognition in zip(evaluation.labels, evaluation.recognitions, strict=True):
        kind = (
            untaught
            if label not in evaluation.taught
            else correct
            if recognition.best_label == label
            else incorrect
        )
        kind.append(recognition.confidence)
    kinds = [
        ("best label right", "#2563eb", correct),
        ("best label wrong", "#dc2626", incorrect),
        ("object not taught", "#a1a1aa", untaught),
    ]
    return [Series(f"{name} ({len(each):,})", colour, np.sort(each)) for name, colour, each in kinds if each]
