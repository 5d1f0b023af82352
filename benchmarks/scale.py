"""The paper networks' training and inference by object count, on rendered images.

python benchmarks/scale.py DIRECTORY [--estimators TCG TCN] [--sizes 100x36 10000x8] [--jobs N]

A size is objects x taught views. Images that DIRECTORY lacks are rendered into it first.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tables import peak_megabytes, print_row

from viewtrace import TemporalCorrelationGraph, TemporalCorrelationNet
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph
from viewtrace.runtime.parallel import thread_map

ESTIMATORS = {
    # The first paper's parameters for ALOI. The second gives none, so the TCN keeps its defaults.
    "TCG": partial(TemporalCorrelationGraph, winners=1, max_group_size=200, prune_below=0.01),
    "TCN": TemporalCorrelationNet,
}
FIRST_SEED = 7_000_000  # level 0 was trained on the objects from 10**9 up
AZIMUTHS = range(0, 360, 5)  # ALOI's 72 azimuths
QUERY_COUNT = 3600


class Size(NamedTuple):
    """An object count and the evenly spaced training views of each. An image is (object, azimuth)."""

    objects: int
    views: int

    @classmethod
    def parse(cls, text):
        size = cls(*map(int, text.split("x", 1)))
        if size.objects < 1 or not 1 <= size.views <= len(AZIMUTHS) // 2:
            raise ValueError(text)
        return size

    def list_train_views(self):
        return [(number, azimuth) for number in range(self.objects) for azimuth in self._list_azimuths(0)]

    def list_test_views(self):
        """The views midway between the taught ones, of objects spread evenly over the order of teaching."""
        count = min(self.objects, QUERY_COUNT // self.views)
        numbers = [step * self.objects // count for step in range(count)]
        return [(number, azimuth) for number in numbers for azimuth in self._list_azimuths(1)]

    def _list_azimuths(self, half_steps):
        return [
            AZIMUTHS[(2 * view + half_steps) * len(AZIMUTHS) // (2 * self.views)]
            for view in range(self.views)
        ]


def get_image_path(directory, number, azimuth):
    return directory / str(FIRST_SEED + number) / f"{azimuth:03}.png"


def render_missing(directory, views, jobs):
    missing = {}
    for number, azimuth in views:
        if not get_image_path(directory, number, azimuth).exists():
            missing.setdefault(number, []).append(azimuth)

    def render(number):
        solid = random_solid(FIRST_SEED + number)
        for azimuth in missing[number]:
            target = get_image_path(directory, number, azimuth)
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = target.with_suffix(".part")  # so that an interrupt leaves no damaged image
            Image.fromarray(photograph(solid, azimuth)[..., :3]).save(temporary, "PNG", compress_level=1)
            temporary.replace(target)  # Unlike `replace_atomically`, this skips fsync.

    if missing:
        print(f"Rendering {sum(map(len, missing.values())):,} images.", file=sys.stderr)
        list(thread_map(render, missing, jobs))


def time_call(function, *arguments):
    """The result, and the seconds (CPU, wall) that it took."""
    start = np.array([time.process_time(), time.perf_counter()])
    result = function(*arguments)
    return result, np.array([time.process_time(), time.perf_counter()]) - start


def measure(directory, name, size, jobs):
    """A row of the table. It runs in a process of its own, so that the peak memory is its own."""

    def list_examples(views):
        return [get_image_path(directory, *each) for each in views], np.array([number for number, _ in views])

    def format_percent(hits):
        return f"{100 * np.mean(hits):.2f}"

    def format_times(seconds, digits):
        return "{:,.{digits}f} ({:,.{digits}f})".format(*seconds, digits=digits)

    (images, labels), (queries, truth) = (
        list_examples(size.list_train_views()),
        list_examples(size.list_test_views()),
    )
    model, warm_up_count = ESTIMATORS[name](n_jobs=jobs), 3 * size.views
    model.fit(images[:warm_up_count], labels[:warm_up_count]).predict_sequence(
        queries[:2]
    )  # loads the kernels

    _, fit_time = time_call(model.fit, images, labels)
    model.predict(queries[:2])
    recognitions, single_time = time_call(model.recognize, queries)
    in_sequence, sequence_time = time_call(model.predict_sequence, queries)
    with tempfile.TemporaryDirectory(dir=directory) as temporary:
        model.save(file := Path(temporary, "model.viewtrace"))
        file_size = file.stat().st_size
    return (
        format_times(fit_time, 1),
        format_times(1e3 * single_time / len(queries), 2),
        format_times(1e3 * sequence_time / len(queries), 2),
        f"{peak_megabytes():,}",
        f"{file_size / 1e6:,.0f}",
        format_percent([each.best_label == number for each, number in zip(recognitions, truth, strict=True)]),
        format_percent(in_sequence == truth),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="where the rendered images are kept")
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    parser.add_argument("--sizes", nargs="+", type=Size.parse, default=[Size(100, 36), Size(1000, 36)])
    parser.add_argument("--jobs", type=int, help="threads; by default all cores")
    arguments = parser.parse_args()

    for size in arguments.sizes:
        render_missing(arguments.directory, size.list_train_views() + size.list_test_views(), arguments.jobs)

    times = "Teaching, CPU s (wall)", "Single image, CPU ms (wall)", "In sequence, CPU ms (wall)"
    rates = "Single image, %", "In sequence, %"
    print_row("Estimator", "Objects × views", *times, "Peak memory, MB", "File, MB", *rates, header=True)
    for name in arguments.estimators:
        for size in arguments.sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                figures = pool.submit(measure, arguments.directory, name, size, arguments.jobs).result()
            print_row(name, f"{size.objects:,} × {size.views}", *figures)


if __name__ == "__main__":
    main()
