"""`Recognizer` beside its peers on real photos from another occasion. No boxes, masks or options are given.

python benchmarks/photos.py DATA [--method mobilenetv3|learned|dinov2|MobileNetV3|SIFT|... ...] [--every N]
"""

import time
from copy import copy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from scipy.stats import binomtest
from sift import SiftMatcher
from sklearn.metrics import roc_auc_score
from tables import print_row
lazy import peers

from viewtrace import Recognizer
from viewtrace.experiments.photos import PHOTO_SETS, load_photo_set
from viewtrace.experiments.tasks import LabelledImages

BACKBONES = "mobilenetv3", "learned", "dinov2"
NETWORKS = "MobileNetV3", "ResNet-18", "DINOv2-small"
METHODS = ["mobilenetv3", *NETWORKS, *(f"{name}, augmented" for name in NETWORKS), "SIFT"]
PEER_REJECTION_RATE = 0.85  # A peer has no threshold of its own, so it gets the one with this rejection rate.
TIMED_COUNT = 20  # photos of each set


class RecognizerMethod:
    threshold = Recognizer().threshold

    def __init__(self, features, teach):
        self.model = Recognizer(features=features).fit(*teach)

    def predict(self, test, labels):
        """The best label and a confidence for each test image, if only `labels` had been taught."""
        model = copy(self.model)
        for label in np.setdiff1d(model.classes_, labels):
            model.forget(label)
        results = model.recognize(test.images)
        return np.array([each.best_label for each in results]), np.array(
            [each.confidence for each in results]
        )

    def predict_one(self, image):
        self.model.recognize([image])


class NetworkMethod:
    """Credited on each test with the best of three classifiers. Its confidence is the best cosine."""

    threshold = None

    def __init__(self, name, teach):
        self.name, _, variant = name.partition(", ")
        teach = peers.augment(teach) if variant else teach
        self.embeddings, self.labels = peers.embed(self.name, teach.images), teach.labels

    def predict(self, test, labels):
        is_taught, queries = np.isin(self.labels, labels), peers.embed(self.name, test.images)
        embeddings, taught_labels = self.embeddings[is_taught], self.labels[is_taught]
        similarities = queries @ embeddings.T
        predictions = [taught_labels[similarities.argmax(axis=1)]]
        if 3 < len(labels) < len(taught_labels):
            predictions += [
                each.predict(queries) for each in peers.fit_classifiers(embeddings, taught_labels)
            ]
        return max(predictions, key=lambda each: np.mean(each == test.labels)), similarities.max(axis=1)

    def predict_one(self, image):
        return self.embeddings @ peers.load_network(self.name)(peers.prepare([image]))[0]


class SiftMethod:
    threshold = None

    def __init__(self, _, teach):
        self.teach, self.matcher = teach, SiftMatcher(*teach)

    def predict(self, test, labels):
        matcher = SiftMatcher(*select(self.teach, np.flatnonzero(np.isin(self.teach.labels, labels))))
        return tuple(map(np.array, zip(*map(matcher.vote, test.images), strict=True)))

    def predict_one(self, image):
        self.matcher.vote(image)


class OpenSet(NamedTuple):
    is_known: np.ndarray
    is_correct: np.ndarray
    confidences: np.ndarray

    def measure(self, threshold):
        """Per cent of known photos named rightly and wrongly, and of unknown ones rejected; and the AUROC."""
        is_named, is_known = self.confidences >= threshold, self.is_known
        shares = (
            (is_named & self.is_correct)[is_known],
            (is_named & ~self.is_correct)[is_known],
            ~is_named[~is_known],
        )
        return 100 * np.array([*map(np.mean, shares), roc_auc_score(is_known, self.confidences)])


def create_method(name, teach):
    return (RecognizerMethod if name in BACKBONES else SiftMethod if name == "SIFT" else NetworkMethod)(
        name, teach
    )


def select(dataset, indices):
    return LabelledImages([dataset.images[index] for index in indices], dataset.labels[indices])


def evaluate_open_set(method, galleries):
    """`galleries` are (taught labels, test images)."""
    parts = []
    for labels, test in galleries:
        best_labels, confidences = method.predict(test, labels)
        parts.append((np.isin(test.labels, labels), best_labels == test.labels, confidences))
    return OpenSet(*map(np.concatenate, zip(*parts, strict=True)))


def draw_small_galleries(labels, test):
    """Five galleries each of 1, 2 and 3 objects, tested on 6 known and 6 unknown photos."""
    rng = np.random.default_rng(0)
    for size in [1, 2, 3] * 5:
        taught = rng.choice(labels, size, replace=False)
        is_known = np.isin(test.labels, taught)
        indices = [rng.permutation(np.flatnonzero(group))[:6] for group in (is_known, ~is_known)]
        yield taught, select(test, np.concatenate(indices))


def measure_milliseconds(method, images):
    method.predict_one(images[0])
    start = time.perf_counter()
    for image in images:
        method.predict_one(image)
    return 1000 * (time.perf_counter() - start) / len(images)


def format_accuracy(is_correct):
    low, high = binomtest(int(is_correct.sum()), len(is_correct)).proportion_ci(method="wilson")
    return f"{100 * is_correct.mean():.1f} ({100 * low:.0f}–{100 * high:.0f})"


def find_threshold(open_sets):
    """The lowest at which the mean over the sets of the rejected share reaches PEER_REJECTION_RATE."""
    unknown = [each.confidences[~each.is_known] for each in open_sets]
    candidates = np.unique(np.concatenate([each.confidences for each in open_sets]))
    rates = np.mean([np.sort(each).searchsorted(candidates) / len(each) for each in unknown], axis=0)
    return candidates[np.argmax(rates >= PEER_REJECTION_RATE)]


def main(data: Path, method: list[str] = METHODS, every: int = 1):
    sets = {name: load_photo_set(data, name) for name in PHOTO_SETS}
    print_row("Method", *sets, "Mean", "ms a photo", header=True)
    open_set_rows = []
    for name in method:
        outcomes, halves, small, times = [], [], [], []
        for teach, test in sets.values():
            labels, test = np.unique(teach.labels), select(test, np.arange(0, len(test.labels), every))
            instance = create_method(name, teach)
            outcomes.append(instance.predict(test, labels)[0] == test.labels)
            halves.append(evaluate_open_set(instance, [(labels[::2], test)]))
            small.append(evaluate_open_set(instance, draw_small_galleries(labels, test)))
            times.append(
                measure_milliseconds(instance, test.images[:: max(1, len(test.images) // TIMED_COUNT)])
            )
        mean = 100 * np.mean([each.mean() for each in outcomes])
        print_row(name, *map(format_accuracy, outcomes), mean, np.mean(times))
        threshold = instance.threshold or find_threshold(halves)
        for taught, open_sets in (("every second label", halves), ("1 to 3 labels", small)):
            figures = np.array([each.measure(threshold) for each in open_sets])
            named, wrong, rejected, auroc = figures.mean(axis=0)
            open_set_rows.append(
                (name, taught, named, f"{wrong:.1f} ({figures[:, 1].max():.1f})", rejected, auroc)
            )
        if name in BACKBONES:
            open_set_rows += [
                (name, f"half of {title}", *each.measure(threshold))
                for title, each in zip(sets, halves, strict=True)
            ]
    print()
    print_row(
        "Method",
        "Taught",
        "Named rightly",
        "Named wrongly (worst set)",
        "Unknown rejected",
        "AUROC",
        header=True,
    )
    for row in open_set_rows:
        print_row(*row)


if __name__ == "__main__":
    typer.run(main)
