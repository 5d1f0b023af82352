"""The confusion matrix, truncated to at most `MAX_LABELS` labels."""

from collections import Counter
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from viewtrace.experiments.evaluation import Evaluation
from viewtrace.reports.pages import create_plot

MAX_LABELS = 24


class Row(NamedTuple):
    label: Any
    counts: list[int]  # one for each column
    images: int


class Matrix(NamedTuple):
    """Taught objects against their images' best labels."""

    numbers: dict[Any, int]  # from 1, for every label that was shown or given
    columns: list[Any]  # all of those, or the ones that are confused most
    rows: list[Row]


def build_confusion_matrix(evaluation: Evaluation) -> Matrix:
    tested = [label for label in evaluation.by_label if label in evaluation.taught]
    confused = [label for pair, _ in evaluation.count_confusions().most_common() for label in pair]
    numbers = {label: number for number, label in enumerate(dict.fromkeys(chain(tested, confused)), start=1)}
    columns = list(numbers if len(numbers) <= MAX_LABELS else islice(dict.fromkeys(confused), MAX_LABELS))
    rows = []
    for label in columns:
        if recognitions := evaluation.by_label.get(label):
            counts = Counter(recognition.best_label for recognition in recognitions)
            rows.append(Row(label, [counts[column] for column in columns], len(recognitions)))
    return Matrix(numbers, columns, rows)


def plot_confusion(evaluation: Evaluation, numbers: dict[Any, int]) -> Axes:
    """The whole matrix, as a dot for each confusion: among 1,000 labels a cell would be too small to see."""
    dots = [
        (count / len(evaluation.by_label[label]), numbers[best], numbers[label])
        for (label, best), count in evaluation.count_confusions().items()
    ]
    rates, xs, ys = np.reshape(sorted(dots), (-1, 3)).T
    axes = create_plot("Number of the best label", "Number of the true label", (5.8, 4.8))
    axes.axline((1, 1), slope=1, color="#86efac", zorder=1)
    # Embedded as one image, the dots cost the same whatever their number.
    scatter = axes.scatter(
        xs, ys, 20, 100 * rates, cmap="YlOrRd", vmin=0, vmax=100, ec="#7f1d1d", lw=0.3, rasterized=True
    )
    margin = len(numbers) / 50
    axes.set(xlim=(1 - margin, len(numbers) + margin), ylim=(len(numbers) + margin, 1 - margin), aspect=1)
    axes.figure.set_dpi(200)
    axes.figure.colorbar(scatter, label="% of the true label's images")
    return axes
