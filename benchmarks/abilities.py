"""What `Recognizer()` can do beyond naming taught objects.

python benchmarks/abilities.py DATA [--only unknown ...] [--validation]
"""

import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import typer
from PIL import Image
from tables import print_row

from viewtrace import Recognizer, load
from viewtrace.experiments.rendered_tasks import PAIRS, create_backdrop_task, create_twin_task
from viewtrace.experiments.tasks import HARDEST, Tasks


@cache
def fit_eth_model(tasks):
    teach = tasks.split(tasks.eth, 21)[0]
    return Recognizer().fit(teach.images, teach.objects)


def convert_to_grey(images):
    return [Image.fromarray(image).convert("L") for image in images]


def measure_cameras(tasks):
    teach, test = tasks.split(tasks.eth, 21, 600)
    yield "Any angle", fit_eth_model(tasks).score(*tasks.disturbed(test, ["spun"]))
    model = Recognizer().fit(convert_to_grey(teach.images), teach.objects)
    yield "Taught and tested in grey", model.score(convert_to_grey(test.images), test.objects)
    yield "Taught in grey, tested in colour", model.score(test.images, test.objects)
    yield (
        "Taught in colour, tested in grey",
        fit_eth_model(tasks).score(convert_to_grey(test.images), test.objects),
    )


def measure_puzzles(tasks):
    seeds = np.arange(10) + (100 if tasks.validation else 200)
    for kind in PAIRS:
        teach, test = create_twin_task(kind, seeds)
        yield f"{kind}, 10 pairs (rendered)", Recognizer().fit(*teach).score(*test)
    scores = [Recognizer().fit(*teach).score(*test) for teach, test in map(create_backdrop_task, seeds[:5])]
    yield "Look-alikes on swapped backdrops (rendered)", np.mean(scores)


def measure_unknown(tasks):
    teach, test = tasks.split(tasks.coil, 8, 400)
    order = np.random.default_rng(int(tasks.validation)).permutation(np.unique(teach.objects))
    photographs = Tasks(tasks.directory, True).photographs + ([] if tasks.validation else tasks.photographs)
    for count, draws in ((50, 1), (2, 10), (1, 10)):
        named, rejected, rejected_backgrounds = [], [], []
        for known in order[: count * draws].reshape(draws, count):
            train_set, is_known = teach.select(np.isin(teach.objects, known)), np.isin(test.objects, known)
            model, queries = Recognizer().fit(train_set.images, train_set.objects), test.select(is_known)
            named += [
                each.label == label
                for each, label in zip(model.recognize(queries.images), queries.objects, strict=True)
            ]
            rejected += [
                each.label is None for each in model.recognize(test.images[~is_known][:: 2 * draws - 1])
            ]
            rejected_backgrounds += [each.label is None for each in model.recognize(photographs[::draws])]
        yield f"{count} taught: known views named rightly", np.mean(named)
        yield f"{count} taught: views of other objects rejected", np.mean(rejected)
        yield f"{count} taught: background photographs rejected", np.mean(rejected_backgrounds)


def measure_calibration(tasks):
    test, confidences, is_correct = tasks.split(tasks.eth, 21, 300)[1], [], []
    for kinds in ([], ["relit"], ["occluded"], ["clutter"], HARDEST):
        for recognition, label in zip(
            fit_eth_model(tasks).recognize(tasks.disturbed(test, kinds).images), test.objects, strict=True
        ):
            confidences.append(recognition.confidence)
            is_correct.append(recognition.best_label == label)
    confidences, is_correct = np.array(confidences), np.array(is_correct)
    for low, high in pairwise([0, 0.25, 0.5, 0.75, 0.9, 1.001]):
        selected = (confidences >= low) & (confidences < high)
        yield (
            f"Right among {selected.sum()} answers of mean confidence {confidences[selected].mean():.2f}",
            is_correct[selected].mean(),
        )


def measure_incremental(tasks):
    teach, test = tasks.split(tasks.eth, 5)
    yield (
        "ETH-80, 5 views, one `fit`",
        Recognizer().fit(teach.images, teach.objects).score(test.images, test.objects),
    )
    model = Recognizer()
    for label in np.random.default_rng(0).permutation(np.unique(teach.objects)):
        train_set = teach.select(teach.objects == label)
        model.partial_fit(train_set.images, train_set.objects)
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model"))
        yield (
            "The same, one object at a time in random order",
            load(Path(directory, "model")).score(test.images, test.objects),
        )


def measure_video(tasks):
    """Each object's unseen views in order, disturbed anew in every frame; the objects follow at random."""
    test, model = tasks.split(tasks.eth, 21)[1], fit_eth_model(tasks)
    order = np.random.default_rng(0).permutation(np.unique(test.objects))[:50]
    test = test.select(np.concatenate([np.flatnonzero(test.objects == label) for label in order]))
    frames = tasks.disturbed(test, HARDEST).images
    yield "Hardest disturbance, single images", model.score(frames, test.objects)
    streamed = model.predict_sequence(frames)
    yield "The same frames in sequence, with feedback", np.mean(streamed == test.objects)
    changes = np.flatnonzero(test.objects[1:] != test.objects[:-1]) + 1
    for name, predictions in (("hardest", streamed), ("clean", model.predict_sequence(test.images))):
        followed = [(predictions[first : first + 3] == test.objects[first]).any() for first in changes]
        yield f"Changes of object followed within 3 frames, {name}", np.mean(followed)
        yield (
            f"Third frames that still carry the old label, {name}",
            np.mean(predictions[changes + 2] == test.objects[changes - 1]),
        )


SECTIONS = {
    each.__name__.removeprefix("measure_"): each
    for each in (
        measure_cameras,
        measure_puzzles,
        measure_unknown,
        measure_calibration,
        measure_incremental,
        measure_video,
    )
}


def main(data: Path, only: list[str] | None = None, validation: bool = False):
    tasks = Tasks(data, validation)
    print_row("What", "Per cent", header=True)
    for section in only or SECTIONS:
        for name, share in SECTIONS[section](tasks):
            print_row(name, 100 * float(share))


if __name__ == "__main__":
    typer.run(main)
