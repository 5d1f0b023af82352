"""`locate` beside SIFT matching: on real scenes, on hand-held videos, and on objects pasted on photographs.

python benchmarks/locating.py DATA [--only hope|videos|pasted|angles]
"""

import csv
from copy import copy
from functools import reduce
from pathlib import Path

import cv2
import numpy as np
import typer
from sift import SiftMatcher
from tables import print_row

from viewtrace import Recognizer
from viewtrace.experiments.photos import load_photo_set
from viewtrace.experiments.scenes import Scene, create_pasted_scene, crop_box, load_handheld_videos
from viewtrace.experiments.tasks import Tasks
from viewtrace.media.images import as_frame
from viewtrace.ops.views import compute_overlap
from viewtrace.segmentation.masks import find_bounds

MIN_INLIERS = 5  # of SIFT
SAMPLE_COUNT = 50  # frames of each video that are scored singly
STREAM_LENGTH = 150  # consecutive frames


def wrap_locator(locate):
    return lambda frame: [(each.label, each.box) for each in locate(frame)]


def wrap_matcher(matcher):
    return lambda frame: [each[:2] for each in matcher.locate(frame) if each[2] >= MIN_INLIERS]


def count_matches(found, objects):
    return sum(
        any(each == label and compute_overlap(box, truth) >= 0.5 for each, box in found)
        for label, truth in objects
    )


def print_scores(name, trials):
    """`trials` are (a function that locates, a scene)."""
    results = [(locate(scene.frame), scene.objects) for locate, scene in trials]
    match_count = sum(count_matches(*each) for each in results)
    found_count, object_count = (sum(map(len, column)) for column in zip(*results, strict=True))
    shares = (
        match_count / max(1, found_count),
        match_count / object_count,
        2 * match_count / (found_count + object_count),
    )
    print_row(name, *(100 * each for each in shares))


def load_hope_scenes(data, labels):
    with (data / "photos/hope/boxes.csv").open(newline="") as file:
        rows = [
            (name, label, tuple(map(float, box))) for name, label, *box in csv.reader(file) if label in labels
        ]
    paths = sorted((data / "photos/hope/scenes").iterdir())
    return [Scene(as_frame(path), [row[1:] for row in rows if row[0] == path.name]) for path in paths]


def measure_hope(data):
    teach, rng = load_photo_set(data, "hope")[0], np.random.default_rng(0)
    model, scenes = Recognizer().fit(*teach), load_hope_scenes(data, teach.labels)

    def keep_three_objects(scene):
        """Two that the scene shows, and any third."""
        kept = {
            *rng.choice(sorted({label for label, _ in scene.objects}), 2, False),
            rng.choice(model.classes_),
        }
        reduced = reduce(Recognizer.forget, set(model.classes_) - kept, copy(model))
        return wrap_locator(reduced.locate), Scene(
            scene.frame, [each for each in scene.objects if each[0] in kept]
        )

    print_scores("`hope`, 27 taught", ((wrap_locator(model.locate), scene) for scene in scenes))
    sift = wrap_matcher(SiftMatcher(*teach))
    print_scores("… SIFT", ((sift, scene) for scene in scenes))
    print_scores("`hope`, 2 or 3 taught", map(keep_three_objects, scenes))


def create_pasted_task(tasks, scene_count):
    """Views of 27 of ETH-80's objects to teach, a SIFT matcher taught the same, and scenes of other views."""
    teach, test = (
        each.select(np.isin(each.objects, np.unique(each.objects)[::3])) for each in tasks.split(tasks.eth, 9)
    )
    crops = [
        crop_box(image, find_bounds(mask)) for image, mask in zip(teach.images, teach.masks, strict=True)
    ]
    rng = np.random.default_rng(0)
    return (
        teach,
        SiftMatcher(crops, teach.objects),
        [create_pasted_scene(test, tasks.photographs, rng) for _ in range(scene_count)],
    )


def measure_pasted(data):
    teach, sift, scenes = create_pasted_task(Tasks(data), 30)
    locate = wrap_locator(Recognizer().fit(teach.images, teach.objects).locate)
    print_scores("ETH-80, pasted", ((locate, scene) for scene in scenes))
    print_scores("… SIFT", ((wrap_matcher(sift), scene) for scene in scenes))


def measure_videos(data):
    """Each object is taught alone, from one box and the first 30% of its video."""
    videos = load_handheld_videos(data / "handheld")
    print_row(
        "Video",
        "Found singly",
        "In a stream",
        "The same frames singly",
        "Other videos: frames with a box",
        header=True,
    )
    for video in videos:
        frames = [frame for frame, _ in video.between(0, 0.3)]
        model = Recognizer().fit(
            frames, [video.label] * len(frames), boxes=[video.boxes[0]] + [None] * (len(frames) - 1)
        )

        def score(locate, examples, video=video):
            return [
                count_matches(wrap_locator(locate)(frame), [(video.label, box)]) for frame, box in examples
            ]

        later = video.between(0.3, 1, int(0.7 * len(video.boxes)) // SAMPLE_COUNT)
        consecutive = list(video.between(0.3, 0.3 + STREAM_LENGTH / len(video.boxes)))
        others = (
            each
            for other in videos
            if other is not video
            for each in other.between(0, 1, 2 * len(other.boxes) // SAMPLE_COUNT)
        )
        shares = (
            score(model.locate, later),
            score(model.stream().locate, consecutive)[::10],
            score(model.locate, consecutive[::10]),
            [bool(model.locate(frame)) for frame, _ in others],
        )
        print_row(video.label, *(100 * np.mean(each) for each in shares))


def measure_angles(data):
    """Catalogue images of cartons, rotated and pasted on photographs at several sizes."""
    (teach, _), rng, photographs = (
        load_photo_set(data, "catalogue"),
        np.random.default_rng(0),
        Tasks(data).photographs,
    )
    model = Recognizer().fit(*teach)
    print_row("Length, pixels", "Found", "With an angle", "Within 5°", header=True)
    for length in 32, 48, 160:
        errors = []
        for image, label in list(zip(*teach, strict=True))[::2]:
            scale, angle = length / max(image.shape), rng.uniform(-180, 180)
            small = cv2.resize(image[..., :3], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            centre = np.array(small.shape[1::-1]) / 2
            matrix = cv2.getRotationMatrix2D(centre, angle, 1) + np.c_[np.zeros((2, 2)), (300, 220) - centre]
            frame = cv2.resize(photographs[rng.integers(len(photographs))], (640, 480))
            cv2.warpAffine(small, matrix, (640, 480), frame, borderMode=cv2.BORDER_TRANSPARENT)
            for found in [each for each in model.locate(frame) if each.label == label][:1]:
                errors.append(np.nan if found.angle is None else abs((found.angle - angle + 180) % 360 - 180))
        errors = np.array(errors)
        print_row(
            length,
            f"{len(errors)} of {len(teach.labels[::2])}",
            int(np.isfinite(errors).sum()),
            int((errors <= 5).sum()),
        )


def main(data: Path, only: list[str] | None = None):
    print_row("Scenes", "Precision", "Recall", "F1", header=True)
    for section in measure_hope, measure_pasted, measure_videos, measure_angles:
        if not only or section.__name__.removeprefix("measure_") in only:
            section(data)


if __name__ == "__main__":
    typer.run(main)
