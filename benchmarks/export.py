"""The ONNX export, run by the client of docs/export.md on one thread, beside the model that it came from.

python benchmarks/export.py DATA [--photos grocery|hope|... ...] [--every N]
"""

import re
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import typer
from tables import print_row

from viewtrace import Recognizer
from viewtrace.experiments.photos import PHOTO_SETS, load_photo_set
from viewtrace.recognition.export.model import export_detector

SET_NAMES = list(PHOTO_SETS)
UNKNOWN_COUNT = 40  # photos of each set


def load_client():
    page, namespace = (Path(__file__).parents[1] / "docs/export.md").read_text(encoding="utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], namespace)
    return namespace["recognize_image"]


def run_model(model, image):
    result = model.recognize([image])[0]
    return result.label, result.best_label


def run_both(model, images):
    """For the model, then its export: the labels, the best labels, and CPU milliseconds for each image."""
    content = export_detector(model._create_detector(), model._labels, model.threshold)
    network, client = cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8)), load_client()
    results = []
    for recognize in partial(run_model, model), lambda image: client(network, image[..., ::-1].copy())[:2]:
        recognize(images[0])
        start = time.process_time()
        labels, best_labels = np.array(list(map(recognize, images)), object).T
        results.append((labels, best_labels, 1000 * (time.process_time() - start) / len(images)))
    return *zip(*results, strict=True), len(content)


def format_percentages(masks):
    return " / ".join(f"{100 * np.mean(mask):.1f}" for mask in masks)


def main(data: Path, photos: list[str] = SET_NAMES, every: int = 1):
    cv2.setNumThreads(1)
    columns = "Same best label", "Same answer", "Right", "Unknown rejected", "CPU ms a photo", "MB"
    print_row("Set", "Photos", *columns, header=True)
    for name in photos:
        teach, test = load_photo_set(data, name)
        images, expected = test.images[::every], test.labels[::every]
        model = Recognizer(n_jobs=1).fit(*teach)
        labels, best_labels, milliseconds, byte_count = run_both(model, images)

        for label in model.classes_[1::2].tolist():
            model.forget(label)
        unknown = np.random.default_rng(0).permutation(np.flatnonzero(~np.isin(expected, model.classes_)))
        unknown_labels = run_both(model, [images[index] for index in unknown[:UNKNOWN_COUNT]])[0]
        print_row(
            name,
            len(images),
            format_percentages([np.equal(*best_labels)]),
            format_percentages([np.equal(*labels)]),
            format_percentages(each == expected for each in best_labels),
            format_percentages(np.equal(each, None) for each in unknown_labels),
            " / ".join(f"{each:.0f}" for each in milliseconds),
            byte_count / 1e6,
        )


if __name__ == "__main__":
    typer.run(main)
