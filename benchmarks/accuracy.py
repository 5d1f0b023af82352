"""`Recognizer` on turntables and pasted scenes: per cent right, single images, no masks given.

python benchmarks/accuracy.py DATA [--features learned] [--peer MobileNetV3 ...] [--every N] [--task NAME ...]
"""

from pathlib import Path

import typer
from tables import print_row
lazy from peers import embed, fit_classifiers

from viewtrace import Recognizer
from viewtrace.experiments.tasks import LabelledImages, Tasks


def score_peer(peer, teach, tests):
    fitted = fit_classifiers(embed(peer, teach.images), teach.labels)
    return [max(each.score(embed(peer, test.images), test.labels) for each in fitted) for test in tests]


def main(
    data: Path,
    features: str = "mobilenetv3",
    peer: list[str] | None = None,
    every: int = 1,
    task: list[str] | None = None,
    validation: bool = False,
):
    print_row("Task", "Images", "Recognizer", *peer or (), header=True)
    for each in (each for each in Tasks(data, validation) if not task or each.name in task):
        model = Recognizer(features=features).fit(*each.teach, each.sequences)
        tests = [LabelledImages(test.images[::every], test.labels[::every]) for test in each.tests.values()]
        columns = [
            [model.score(*test) for test in tests],
            *(score_peer(name, each.teach, tests) for name in peer or ()),
        ]
        for name, test, *scores in zip(each.tests, tests, *columns, strict=True):
            print_row(name, len(test.labels), *(100 * score for score in scores))


if __name__ == "__main__":
    typer.run(main)
