"""An evaluation as one HTML page."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from viewtrace.experiments.detection_metrics import DetectionScores
from viewtrace.experiments.evaluation import Counts, Evaluation
from viewtrace.models.base import Estimator
from viewtrace.reports.confidence import plot_confidences
from viewtrace.reports.confusion import build_confusion_matrix, plot_confusion
from viewtrace.reports.mistakes import MAX_PER_PAIR, Origin, select_worst_mistakes
from viewtrace.reports.pages import write_page


class LabelRow(NamedTuple):
    label: Any
    counts: Counts
    confused_with: list[tuple[Any, int]]  # the commonest first


def write_evaluation(
    path: Path,
    evaluation: Evaluation,
    origins: Sequence[Origin],
    model: Estimator,
    model_file: Path,
    sources: Sequence[Path],
    detection: DetectionScores | None = None,
) -> None:
    """`origins` says where each image of the evaluation can be read again."""
    matrix, threshold = build_confusion_matrix(evaluation), model.get_params().get("threshold")
    is_truncated, confusions = len(matrix.columns) < len(matrix.numbers), evaluation.count_confusions()
    rows = [_create_row(evaluation, label) for label in evaluation.by_label]
    write_page(
        path,
        "evaluation.html",
        model_file=model_file,
        method=type(model).__name__,
        sources=sources,
        evaluation=evaluation,
        threshold=threshold,
        detection=detection,
        detection_rows=sorted(detection.by_label.items(), key=lambda row: row[1].f1 or 0)
        if detection
        else [],
        thumbnails={label: Image.fromarray(each) for label, each in model.thumbnails_.items()},
        plots=plot_confidences(evaluation, threshold),
        mistakes=select_worst_mistakes(evaluation, origins),
        max_per_pair=MAX_PER_PAIR,
        matrix=matrix,
        confusions=confusions,
        overview=plot_confusion(evaluation, matrix.numbers) if is_truncated and confusions else None,
        taught_rows=sorted(
            (row for row in rows if row.label in evaluation.taught),
            key=lambda row: (row.counts.right / row.counts.images, row.counts.named / row.counts.images),
        ),
        untaught_rows=sorted(
            (row for row in rows if row.label not in evaluation.taught),
            key=lambda row: row.counts.unknown / row.counts.images,
        ),
    )


def _create_row(evaluation: Evaluation, label: Any) -> LabelRow:
    # An untaught object's best label is always wrong, and matters only where it is accepted.
    is_taught = label in evaluation.taught
    predicted = (
        recognition.best_label if is_taught else recognition.label
        for recognition in evaluation.by_label[label]
    )
    others = Counter(other for other in predicted if other not in (label, None))
    return LabelRow(label, evaluation.count_results([label]), others.most_common())
