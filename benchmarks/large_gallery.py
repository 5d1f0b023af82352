"""`Recognizer` with up to 10,000 rendered objects: time per image, memory and calibration.

python benchmarks/large_gallery.py DIRECTORY

Teaching every view would take hours, so only the first objects of each size are taught in full, and only they
are tested. Each other object is taught one view, of which it stores as many copies as those have views.
DIRECTORY keeps what was taught, which takes 15 minutes of one core.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from itertools import batched
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import typer
from scale import FIRST_SEED
from tables import peak_megabytes, print_row

from viewtrace import Recognizer, load
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph

SIZES = (100, 36), (1000, 36), (100, 8), (1000, 8), (10_000, 8)  # objects, views
FULL_COUNTS = {36: 100, 8: 400}  # objects that are taught in full; their samples fill the LDA heads
TESTED_COUNT = 100
RNG = np.random.default_rng(0)


def render_views(numbers, azimuths):
    solids = {number: random_solid(FIRST_SEED + number) for number in numbers}
    views = [
        (photograph(solid, each)[..., :3], number) for number, solid in solids.items() for each in azimuths
    ]
    return zip(*views, strict=True)


def teach_objects(directory, numbers, view_count):
    if not (path := directory / f"taught-{view_count}.viewtrace").exists():
        model = Recognizer()
        for batch in batched(numbers, 800 // view_count, strict=False):
            model.partial_fit(*render_views(batch, np.arange(view_count) * 360 / view_count))
        model.save(path)
    return load(path)


def teach_all(directory):
    for view_count, object_count in FULL_COUNTS.items():
        teach_objects(directory, range(object_count), view_count)
    teach_objects(directory, range(max(FULL_COUNTS.values()), max(SIZES)[0]), 1)


def copy_view(view):
    """With noise in the lowest bit, so that a file cannot compress one copy by another."""

    def add_noise(array):
        return array ^ (np.frombuffer(RNG.bytes(array.size), np.int8).reshape(array.shape) & 1)

    return replace(
        deepcopy(view),
        codes=add_noise(view.codes),
        global_descriptors=tuple(map(add_noise, view.global_descriptors)),
    )


def assemble_model(directory, object_count, view_count):
    """Save a model of this size. Returns the seconds that its index and heads took, and the peak memory."""
    model, others = (load(directory / f"taught-{count}.viewtrace") for count in (view_count, 1))
    model = reduce(Recognizer.forget, model.classes_[object_count:].tolist(), model)
    count = object_count - len(model.classes_)
    views = [
        replace(view, samples=tuple(each[:0] for each in view.samples))
        for (view,) in others._gallery.objects[:count]
    ]
    copy_count = round(np.mean(list(map(len, model._gallery.objects))))  # Teaching skips duplicates.
    copies = tuple(tuple(copy_view(view) for _ in range(copy_count)) for view in views)
    model._gallery = replace(model._gallery, objects=model._gallery.objects + copies)
    model._set_labels(model._labels + others._labels[:count])
    model._thumbnails += others._thumbnails[:count]
    del others, views
    start = time.perf_counter()
    _ = model._gallery.fitted
    figures = time.perf_counter() - start, peak_megabytes()
    model.save(directory / "assembled.viewtrace")
    return figures


def measure_model(directory, view_count):
    model = load(path := directory / "assembled.viewtrace")
    images, labels = render_views(range(TESTED_COUNT), np.array([1, 1 + view_count]) * 180 / view_count)
    unknown = model.recognize(next(render_views(range(-TESTED_COUNT, 0), [0, 100])))
    start = time.perf_counter()
    results = model.recognize(images)
    milliseconds = 1000 * (time.perf_counter() - start) / len(images)
    shares = (
        [each.best_label == label for each, label in zip(results, labels, strict=True)],
        [each.label == label for each, label in zip(results, labels, strict=True)],
        [each.label is None for each in unknown],
    )
    return peak_megabytes(), round(path.stat().st_size / 1e6), milliseconds, *(100 * np.mean(shares, axis=1))


def call_in_process(function, *arguments):
    """So that the peak memory is the call's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(directory: Path):
    directory.mkdir(exist_ok=True)
    call_in_process(teach_all, directory)
    costs = "Indexing, s", "Its peak MB", "Peak MB to load and answer", "File, MB", "ms an image"
    print_row("Objects × views", *costs, "Right", "Named rightly", "Unknown, refused", header=True)
    for object_count, view_count in SIZES:
        figures = call_in_process(assemble_model, directory, object_count, view_count)
        print_row(
            f"{object_count:,} × {view_count}",
            *figures,
            *call_in_process(measure_model, directory, view_count),
        )


if __name__ == "__main__":
    typer.run(main)
