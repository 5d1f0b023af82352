"""Accuracy against time per photo, for each backbone and each peer. Run nothing else meanwhile.

python benchmarks/tradeoff.py DATA docs/tradeoff.svg [--every 6]
"""

from pathlib import Path

import matplotlib
import numpy as np
import typer
from matplotlib.figure import Figure
from photos import BACKBONES, NETWORKS, create_method, measure_milliseconds, select
from tables import print_row

from viewtrace.experiments.photos import load_photo_set

SETS = "grocery", "hope"
TIMED_COUNT = 16  # photos of each set


def main(data: Path, output: Path, every: int = 6):
    sets, points = [load_photo_set(data, name) for name in SETS], {}
    print_row("Method", "Per cent right", "ms a photo", header=True)
    for name in *BACKBONES, *NETWORKS, "SIFT":
        figures = []
        for teach, test in sets:
            method, test = create_method(name, teach), select(test, np.arange(0, len(test.labels), every))
            accuracy = np.mean(method.predict(test, np.unique(teach.labels))[0] == test.labels)
            figures.append(
                (
                    100 * accuracy,
                    measure_milliseconds(method, test.images[:: len(test.labels) // TIMED_COUNT]),
                )
            )
        points[name] = np.mean(figures, axis=0).tolist()
        print_row(name, *points[name])
    draw_plot(points, output)


def draw_plot(points, output):
    """`points` has (accuracy, milliseconds) by method."""
    axes = Figure((7, 4), layout="tight").subplots()
    for name, (accuracy, milliseconds) in points.items():
        title, colour = (f"viewtrace, {name}", "tab:blue") if name in BACKBONES else (name, "tab:gray")
        axes.scatter(milliseconds, accuracy, color=colour)
        offset = 0, -15 if name in BACKBONES else 7
        axes.annotate(title, (milliseconds, accuracy), offset, textcoords="offset points", ha="center")
    axes.set(
        xscale="log",
        xlim=(10, 1400),
        ylim=(20, 100),
        xlabel="Milliseconds for one photo",
        ylabel="Per cent right",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    typer.run(main)
