"""Models that a released version taught and saved: their scores in that version, and in this one.

python benchmarks/migration.py DATA DIRECTORY [--model FORMAT-TASK-FEATURES ...]

It needs a git clone. DIRECTORY keeps the released sources, their models and their scores for the next run.
"""

import json
import os
import pickle
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import typer
from PIL import Image
from tables import print_row

import viewtrace
lazy from viewtrace.experiments.photos import load_photo_set
lazy from viewtrace.experiments.tasks import Tasks

COMMITS = {"1": "c98e734", "2": "af41691"}
TASKS = {"coil4": "COIL-100, 4 views", "eth5": "ETH-80, 5 views", "eth21": "ETH-80, 21 views", "shop": "Shop"}
MODELS = [
    "1-eth5-learned",
    *(f"2-{task}-learned" for task in (*TASKS, "grocery", "hope")),
    "2-eth5-tiles",
    "2-catalogue-tiles",
    "2-eth5-dinov2",
]


def extract_tiles(view):
    return view[2::4, 2::4, :3].reshape(8, 4, 8, 4, 3).swapaxes(1, 2).reshape(8, 8, -1) / 255


def load_task(data, name, test_count):
    """The images and labels to teach, and those of each test, in types that every version has."""
    if name in TASKS:
        task = next(each for each in Tasks(data) if each.name == TASKS[name])
        teach, tests = task.teach, task.tests
        if name == "coil4":
            images, labels = tests[task.name]
            tests["Asked in grey"] = (
                [np.asarray(Image.fromarray(each).convert("L")) for each in images],
                labels,
            )
    else:
        teach, test = load_photo_set(data, name)
        tests = {name: test}
    return tuple(teach), {
        title: [each[:: max(1, len(each) // test_count)] for each in test] for title, test in tests.items()
    }


def score_model(path, teach, tests):
    """Per cent right, named rightly and wrongly, in each test. A missing model is taught first."""
    features = path.stem.split("-")[-1]
    options = (
        {} if features == "learned" else {"features": extract_tiles if features == "tiles" else features}
    )
    if not path.exists():
        viewtrace.Recognizer(**options).fit(*teach).save(path)
    model, scores = viewtrace.load(path, **options), {}
    for title, (images, labels) in tests.items():
        recognitions = np.array([(each.best_label, each.label) for each in model.recognize(images)], object)
        is_correct, is_named = recognitions[:, 0] == labels, np.not_equal(recognitions[:, 1], None)
        scores[title] = [
            100 * each.mean() for each in (is_correct, is_correct & is_named, ~is_correct & is_named)
        ]
    return scores


def score_in_release(path, task):
    record, commit = path.with_suffix(".scores.json"), COMMITS[path.name[0]]
    if not record.exists():
        if not (source := path.parent / commit).exists():
            archive = subprocess.check_output(
                ["git", "archive", commit, "src"], cwd=Path(__file__).parents[1]
            )
            with tarfile.open(fileobj=BytesIO(archive)) as tar:
                tar.extractall(source)
        # The releases import pi-heif, which has no build for this Python; pillow-heif has its interface.
        script = """import json, pickle, sys, pillow_heif, migration
sys.modules["pi_heif"] = pillow_heif
print(json.dumps(migration.score_model(*pickle.load(sys.stdin.buffer))))"""
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, (source / "src", Path(__file__).parent)))
        }
        scores = subprocess.check_output(
            [sys.executable, "-c", script], input=pickle.dumps((path, *task)), env=environment
        )
        record.write_bytes(scores)
    return json.loads(record.read_text())


def main(data: Path, directory: Path, model: list[str] = MODELS):
    directory.mkdir(exist_ok=True)
    print_row(
        "Model",
        "Test",
        *(f"{what} {when}" for what in ("Right", "Named", "Misnamed") for when in ("then", "now")),
        header=True,
    )
    for name in model:
        path, task = (
            directory / f"{name}.viewtrace",
            load_task(data, name.split("-")[1], 200 if "dinov2" in name else 300),
        )
        before = score_in_release(path, task)
        for title, after in score_model(path, *task).items():
            print_row(name, title, *np.ravel([before[title], after], order="F").tolist())


if __name__ == "__main__":
    typer.run(main)
