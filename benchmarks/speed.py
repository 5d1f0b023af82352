"""The product timed beside its peers in one run, on every core. Run nothing else meanwhile.

python benchmarks/speed.py DATA [--only teaching|recognition|locating|cores|files|commands|papers]
"""

import os
import subprocess
import sys
import tempfile
import time
from copy import copy
from functools import cache, reduce
from pathlib import Path

import cv2
import numpy as np
import paper_networks
import typer
from locating import create_pasted_task
from peers import load_network, prepare
from photos import select
from sift import SiftMatcher
from speed_commands import build_peer_graph, measure_commands
from tables import print_row

from viewtrace import Recognizer, load
from viewtrace.experiments.photos import load_photo_set
from viewtrace.experiments.scenes import load_handheld_videos
from viewtrace.experiments.tasks import Tasks


def time_calls(function, items, repeats=3):
    """The time for each item of each repeat, after a warm-up."""
    function(items[0])
    time.sleep(0.2)  # lets the last contender's threads stop spinning
    times = np.empty((repeats, len(items)))
    for repeat, index in np.ndindex(times.shape):
        start = time.perf_counter()
        function(items[index])
        times[repeat, index] = 1000 * (time.perf_counter() - start)
    return times


def time_best_mean(function, items, repeats=3):
    return float(time_calls(function, items, repeats).mean(axis=1).min())


def time_once(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start)


@cache
def time_peer(name, side):
    """A network's time an image in PyTorch, in batches of 16 and singly. Preparation is not counted."""
    images = prepare(np.zeros((32, side, side, 3), np.uint8), side)
    return [time_best_mean(load_network(name), np.split(images, 32 // size), 2) / size for size in (16, 1)]


@cache
def time_backbone_pass():
    """One pass of MobileNetV3 at 224 pixels in OpenCV, on every core."""
    network = cv2.dnn.readNetFromONNX(np.frombuffer(build_peer_graph(), np.uint8))
    network.setInput(np.zeros((1, 3, 224, 224), np.float32))
    return time_best_mean(network.forward, ["embedding"] * 20)


@cache
def teach_photos(tasks, name):
    """A model of 30 objects of a photo set, its teaching and test photos, and the time to teach one."""
    sets = load_photo_set(tasks.directory, name)
    labels = np.unique(sets[0].labels)[:30]
    teach, test = (select(each, np.flatnonzero(np.isin(each.labels, labels))) for each in sets)
    model = Recognizer().fit(teach.images[:2], teach.labels[:2])  # loads the network and the kernels
    return (
        model,
        teach,
        test.images[:: len(test.images) // 60],
        time_once(model.fit, *teach) / len(teach.images),
    )


@cache
def teach_turntable(tasks, features="mobilenetv3"):
    """A model of ETH-80's 80 objects from 9 views each, and the time that a frame took to teach."""
    teach, model = tasks.split(tasks.eth, 9)[0], Recognizer(features=features)
    model.fit(teach.images[:21], teach.objects[:21])
    return model, time_once(model.fit, teach.images, teach.objects) / len(teach)


def compare(name, ours, theirs):
    print_row(name, f"{ours:,.2f}", f"{theirs:,.2f}", f"{theirs / ours:.1f}×")


def print_latency(name, times):
    print_row(
        f"{name}: median / 99th percentile", "{:.2f} / {:.2f}".format(*np.percentile(times, [50, 99])), "", ""
    )


def measure_teaching(tasks):
    for name in ("grocery", "hope"):
        compare(
            f"`fit`, a photo of `{name}`, against DINOv2",
            teach_photos(tasks, name)[-1],
            time_peer("DINOv2-small", 224)[0],
        )
    compare(
        "`learned`: `fit`, against ResNet-18",
        teach_turntable(tasks, "learned")[1],
        time_peer("ResNet-18", 128)[0],
    )
    images = tasks.coil.images[:72:2]
    model = teach_turntable(tasks)[0]
    model.predict(images[:1])  # loads the kernels of inference
    updated = (copy(model).partial_fit(images, ["new"] * len(images)) for _ in range(2))
    first = min(time_once(each.predict, images[:1]) for each in updated)
    print_row("The first answer after `partial_fit`, 80 objects", f"{first:,.0f}", "", "")


def measure_recognition(tasks):
    def compare_both(name, model, images, peer_times):
        compare(
            f"{name}, in a batch", time_best_mean(model.recognize, [images], 2) / len(images), peer_times[0]
        )
        compare(
            f"{name}, singly",
            single := time_best_mean(model.recognize, [[each] for each in images], 2),
            peer_times[1],
        )
        return single

    for name in ("grocery", "hope"):
        model, teach, images, _ = teach_photos(tasks, name)
        single = compare_both(
            f"`recognize`, `{name}`, against DINOv2", model, images, time_peer("DINOv2-small", 224)
        )
        compare(
            f"`recognize`, `{name}`, against SIFT",
            single,
            time_best_mean(SiftMatcher(*teach).vote, images, 1),
        )
    images, model = tasks.split(tasks.eth, 9, 200)[1].images, teach_turntable(tasks)[0]
    plain = time_best_mean(model.recognize, [[each] for each in images[::4]], 1)
    compare("`recognize`, a plain backdrop, against one backbone pass", plain, time_backbone_pass())
    steady = time_best_mean(model.stream().recognize, images[:1].repeat(30, axis=0), 2)
    compare("`recognize`, a steady stream, against one backbone pass", steady, time_backbone_pass())
    quick = time_best_mean(teach_turntable(tasks, "learned")[0].predict, [images]) / len(images)
    compare(
        "`learned`: `predict`, plain, in a batch, against ResNet-18", quick, time_peer("ResNet-18", 128)[0]
    )


def measure_locating(tasks):
    teach, sift, scenes = create_pasted_task(tasks, 8)
    model, frames = Recognizer().fit(teach.images, teach.objects), [scene.frame for scene in scenes]
    compare(
        "`locate`, 640×480, against SIFT",
        time_best_mean(model.locate, frames, 1),
        time_best_mean(sift.locate, frames, 1),
    )
    large = [cv2.resize(frame, (2048, 1536), interpolation=cv2.INTER_CUBIC) for frame in frames[:1]]
    compare("… enlarged to 2048×1536", *(time_once(each.locate, *large) for each in (model, sift)))
    video = load_handheld_videos(tasks.directory / "handheld")[1]
    taught, boxes = zip(*video.between(0, 0.3, 20), strict=True)
    frames = [frame for frame, _ in video.between(0.3, 0.45)]
    for name, base in ("its object", Recognizer()), ("28 objects", model):
        stream = base.partial_fit(taught, [video.label] * len(taught), boxes=boxes).stream()
        times = time_calls(stream.locate, frames, 1)
        compare(
            f"`locate` in a stream of real video, {name} taught, against SIFT",
            times.mean(),
            time_best_mean(sift.locate, frames[::40], 1),
        )
        print_latency("That stream", times)


def measure_cores(tasks):
    model, teach, images, _ = teach_photos(tasks, "grocery")
    model, teach = copy(model), select(teach, np.arange(50))
    operations = {
        "`fit`": (lambda jobs: Recognizer(n_jobs=jobs).fit(*teach), len(teach.images)),
        "`recognize`": (lambda jobs: model.set_params(n_jobs=jobs).recognize(images), len(images)),
    }
    for name, (operation, count) in operations.items():
        one, two = np.min([[time_once(operation, jobs) / count for jobs in (1, 2)] for _ in range(2)], axis=0)
        print_row(f"{name}: two cores against one", f"{two:.2f}", f"{one:.2f}", f"{one / two:.2f}×")


def measure_files(tasks):
    def time_command(*arguments, **variables):
        command, environment = [sys.executable, "-m", "viewtrace", *arguments], os.environ | variables
        return time_once(
            lambda: subprocess.run(command, capture_output=True, check=True, cwd=directory, env=environment)
        )

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "objects.viewtrace")
        whole = teach_photos(tasks, "grocery")[0]
        for model in reduce(Recognizer.forget, whole.classes_[3:], copy(whole)), whole:
            times = (time_best_mean(each, [path], 2) for each in (model.save, load))
            figures, size = "{:.0f} / {:.0f}".format(*times), path.stat().st_size / 1e6
            print_row(f"`save` / `load`, {len(model.classes_)} objects, {size:.1f} MB", figures, "", "")
        print_row("`viewtrace --help`", f"{min(time_command('--help') for _ in range(3)):.0f}", "", "")
        arguments = "recognize", path, next((tasks.directory / "photos/grocery/test").glob("*/*")).resolve()
        first, *later = (time_command(*arguments, NUMBA_CACHE_DIR=directory) for _ in range(3))
        print_row(
            "`viewtrace recognize`, one photo: first run / later", f"{first:,.0f} / {min(later):,.0f}", "", ""
        )


def main(data: Path, only: list[str] | None = None):
    def is_selected(name):
        return not only or name in only

    tasks = Tasks(data.resolve())
    print_row("What", "ms", "Peer's ms", "Times as fast", header=True)
    for section in (measure_teaching, measure_recognition, measure_locating, measure_cores, measure_files):
        if is_selected(section.__name__.removeprefix("measure_")):
            section(tasks)
    if is_selected("commands"):
        print()
        with tempfile.TemporaryDirectory() as directory:
            teach_turntable(tasks)[0].save(path := Path(directory, "objects.viewtrace"))
            measure_commands(tasks, path)
    if is_selected("papers"):
        paper_networks.speed(data, None)


if __name__ == "__main__":
    typer.run(main)
