"""Evaluates a model on labelled images."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from viewtrace.experiments.detection_metrics import DetectionScores, score_detections
from viewtrace.media.annotations.records import AnnotatedImage
from viewtrace.models.base import Estimator
from viewtrace.models.recognition import Recognition
from viewtrace.runtime.parallel import thread_map


@dataclass(frozen=True)
class Counts:
    """Counts over some images."""

    images: int
    right: int  # the best label is the true one, as in `predict`
    named: int  # right, and not called unknown
    unknown: int


@dataclass(frozen=True)
class Evaluation:
    """The recognition and the true label of each image."""

    labels: list[Any]
    recognitions: list[Recognition]
    taught: frozenset[Any]
    in_sequence: bool

    @property
    def accuracy(self) -> float:
        """The share of the taught objects' images whose best label is right; NaN without any."""
        counts = self.count_results(self.taught)
        return counts.right / counts.images if counts.images else float("nan")

    @cached_property
    def by_label(self) -> dict[Any, list[Recognition]]:
        """The recognitions for each true label, in order of first occurrence."""
        recognitions = defaultdict(list)
        for label, recognition in zip(self.labels, self.recognitions, strict=True):
            recognitions[label].append(recognition)
        return dict(recognitions)

    @property
    def untaught(self) -> list[Any]:
        """The objects that were shown, but that the model does not know."""
        return [label for label in self.by_label if label not in self.taught]

    def count_results(self, labels: Iterable[Any]) -> Counts:
        """The counts over the images of these objects."""
        pairs = [
            (label, recognition) for label in set(labels) for recognition in self.by_label.get(label, ())
        ]
        return Counts(
            images=len(pairs),
            right=sum(recognition.best_label == label for label, recognition in pairs),
            named=sum(recognition.label == label for label, recognition in pairs),
            unknown=sum(recognition.label is None for _, recognition in pairs),
        )

    def count_confusions(self) -> Counter[tuple[Any, Any]]:
        """How often each taught object was taken for each other one."""
        pairs = zip(self.labels, (recognition.best_label for recognition in self.recognitions), strict=True)
        return Counter(
            (label, best) for label, best in pairs if label in self.taught and best not in (label, None)
        )

    def list_mistakes(self) -> list[int]:
        """Return the indices of wrong recognitions, worst first. An untaught object should be unknown.

        Wrong best labels lead, from the most confident. Right ones that were called unknown follow, from
        the least confident.
        """

        def get_severity(index: int) -> float:
            recognition = self.recognitions[index]
            return (
                -1 - recognition.confidence
                if recognition.best_label == self.labels[index]
                else recognition.confidence
            )

        expected = (label if label in self.taught else None for label in self.labels)
        wrong = [index for index, label in enumerate(expected) if self.recognitions[index].label != label]
        return sorted(wrong, key=get_severity, reverse=True)


def evaluate(model: Estimator, examples: Iterable[tuple[Any, Any]], in_sequence: bool = False) -> Evaluation:
    """Run `model` on each (image, label) of `examples`, lazily.

    By default each image is on its own. `in_sequence` is the papers' protocol: all images pass through
    one stream, which is never reset, since a reset where the label changes would leak the label.
    """
    labels = []

    def images() -> Iterable[Any]:
        for image, label in examples:
            labels.append(label)
            yield image

    recognitions = list(map(model.stream().recognize, images())) if in_sequence else model.recognize(images())
    return Evaluation(labels, recognitions, frozenset(model.classes_.tolist()), in_sequence)


def evaluate_detection(model: Estimator, images: Iterable[AnnotatedImage]) -> DetectionScores:
    """Run `locate` on each image on its own. The annotations' labels must be of the model's type."""
    threshold = model.get_params().get("threshold")
    # Suppression is greedy by confidence, so those above the threshold are what `model` itself finds.
    unfiltered = model if threshold is None else copy(model).set_params(threshold=0)
    results = thread_map(
        lambda image: (image.annotations, unfiltered.locate(image.path)), images, model.n_jobs
    )
    return score_detections(results, frozenset(model.classes_.tolist()), threshold or 0)
