"""Object discovery beside HDBSCAN on the same embeddings: the table of docs/discovery.md.

    python benchmarks/discovery.py DATA [--development]
    python benchmarks/discovery.py --memory

DATA holds coil-100/, eth80-cropped256/, shop/, handheld/ and backgrounds/. --development selects the
objects and frames on which the constants were chosen.
"""

import argparse
import time
from itertools import count, islice
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score
from tables import peak_megabytes, print_row

from viewtrace import discover_objects, read_image
from viewtrace.backbones.base import normalize
from viewtrace.media.file_types import sort_naturally
from viewtrace.media.video import decode_video
from viewtrace.models.discovery import read_keyframes
from viewtrace.recognition import discovery_keyframes
from viewtrace.recognition.discovery import NO_OBJECT, group_keyframes

SHUFFLE_COUNT, EMPTY_FRAME_COUNT, HOUR_FRAME_COUNT = 10, 6, 108_000
MIN_CLUSTER_SIZES = 3, 5, 10, 15
ENTRY_OFFSETS = np.array([0.6, 0.45, 0.3, 0.15])  # from the centre, in frame widths


def add_camera_noise(frames, rng):
    gain = np.float32(rng.uniform(0.95, 1.05))
    noisy = (gain * frame + 2 * rng.standard_normal(frame.shape, np.float32) for frame in frames)
    return [frame.clip(0, 255).astype(np.uint8) for frame in noisy]


def render_appearance(paths, rng, scene=None, slides=False):
    """The images at a random scale, roll and offset. With a `scene`, ETH-80's masks place them on it.

    With `slides`, the object enters at one side of the frame and leaves at the other.
    """
    offsets = np.zeros(len(paths))
    if slides:
        paths = [paths[0]] * len(ENTRY_OFFSETS) + paths + [paths[-1]] * len(ENTRY_OFFSETS)
        offsets = rng.choice([-1, 1]) * np.r_[ENTRY_OFFSETS, offsets, -ENTRY_OFFSETS[::-1]]
    side = len(read_image(paths[0]))
    transform = cv2.getRotationMatrix2D((side / 2, side / 2), rng.uniform(-5, 5), rng.uniform(0.85, 1))
    transform[:, 2] += side * rng.uniform(-0.03, 0.03, 2)

    def warp_image(path, offset):
        shifted = transform + np.array([[0, 0, side * offset], [0, 0, 0]])
        return cv2.warpAffine(read_image(path), shifted, (side, side), borderMode=cv2.BORDER_REPLICATE)

    frames = list(map(warp_image, paths, offsets, strict=True))
    if scene is not None:
        mask_paths = (path.parent / "maps" / f"{path.stem}-map.png" for path in paths)
        masks = map(warp_image, mask_paths, offsets, strict=True)
        frames = [np.where(mask > 127, frame, scene) for mask, frame in zip(masks, frames, strict=True)]
    return add_camera_noise(frames, rng)


def list_half_turns(turns, length, offset, step=1, **options):
    """For each object's images of a full turn, two appearances that start `offset` images apart."""
    rng = np.random.default_rng(1)
    for label, paths in enumerate(turns):
        first = rng.integers(len(paths))
        for start in first, first + offset:
            indices = (start + step * np.arange(length)) % len(paths)
            yield label, render_appearance([paths[index] for index in indices], rng, **options)


def list_shop_appearances(directory, selection):
    for label, product in enumerate(sort_naturally((directory / "teach").iterdir())[selection]):
        for split in "teach", "test":
            yield label, sort_naturally((directory / split / product.name).iterdir())


def list_handheld_appearances(directory, starts):
    """Pieces of 60 frames from each video. One that is too short for `starts` gives its first three."""
    for label, path in enumerate(sorted(directory.glob("*.mp4"))):
        frames = list(islice(decode_video(path), starts[-1] + 60))
        for start in starts if len(frames) == starts[-1] + 60 else (0, 100, 200):
            yield label, frames[start : start + 60]


def list_sets(data, is_development):
    """The arguments of `measure_set` for each set."""
    numbers = range(1, 26) if is_development else range(51, 101)
    coil = [sort_naturally((data / "coil-100").glob(f"obj{number}__*")) for number in numbers]
    directories = sort_naturally(path for path in (data / "eth80-cropped256").iterdir() if path.is_dir())
    eth = [sorted(directory.glob("*-090-*")) for directory in directories[not is_development :: 2]]
    cloth = cv2.resize(read_image(eth[0][0])[:50, :50], (256, 256))
    photograph = read_image(
        sort_naturally((data / "backgrounds").glob("*.jpg"))[20 if is_development else 10]
    )
    clutter = cv2.resize(photograph, (256, 256), interpolation=cv2.INTER_AREA)
    yield "ETH-80", list_half_turns(eth, 9, 6), (20, 40), cloth
    yield "ETH-80 on a photograph", list_half_turns(eth[::2], 9, 6, scene=clutter), (20,), clutter
    sliding = list_half_turns(eth[1::4], 9, 6, scene=clutter, slides=True)
    yield "ETH-80 sliding over a photograph", sliding, (3, 10), clutter, len(ENTRY_OFFSETS)
    yield "COIL-100", list_half_turns(coil, 18, 27, 2), (20, len(coil)), np.full((128, 128, 3), 25, np.uint8)
    products = slice(30) if is_development else slice(30, None)
    yield "`shop`", list_shop_appearances(data / "shop", products), (30,)
    for first in (0, 300) if is_development else (600, 900):
        pieces = list_handheld_appearances(data / "handheld", range(first, first + 300, 100))
        yield f"`handheld` from frame {first}", pieces, (3,)


def score_video(appearances, margin):
    """Of (label, keyframes) in order. The indices omit `margin` frames at each end of an appearance."""
    labels, parts = zip(*appearances, strict=True)
    keyframes = discovery_keyframes.Keyframes(*map(np.concatenate, zip(*parts, strict=True)))
    lengths = [part.frame_counts.sum() for part in parts]
    truth = np.repeat(labels, lengths)
    is_empty = truth == NO_OBJECT
    depths = np.concatenate([np.minimum(np.arange(each), np.arange(each)[::-1]) for each in lengths])
    has_object = ~is_empty & (depths >= margin)

    def score_groups(groups):
        # Each rejected keyframe is a group of its own, so that rejections do not count as one cluster.
        groups = np.where(groups == NO_OBJECT, -1 - np.arange(len(groups)), groups)
        return adjusted_rand_score(truth[has_object], groups.repeat(keyframes.frame_counts)[has_object])

    groups = group_keyframes(keyframes)
    is_rejected = groups.repeat(keyframes.frame_counts) == NO_OBJECT
    embeddings = keyframes.embeddings
    distances = np.sqrt((2 - 2 * embeddings @ embeddings.T).clip(0), dtype=float)
    distances = np.maximum(distances, distances.T)
    baselines = (HDBSCAN(size, metric="precomputed", copy=True) for size in MIN_CLUSTER_SIZES)
    return (
        score_groups(groups),
        groups.max() + 1,
        is_rejected[has_object].mean(),
        is_rejected[is_empty].sum() / max(1, is_empty.sum()),
        *(score_groups(baseline.fit_predict(distances)) for baseline in baselines),
    )


def measure_set(name, appearances, object_counts, scene=None, margin=0):
    """Each appearance is described once, and its keyframes serve every video."""
    rng = np.random.default_rng(2)
    described = [(label, read_keyframes(frames, n_jobs=1)) for label, frames in appearances]
    stretches = [add_camera_noise([scene] * EMPTY_FRAME_COUNT, rng) for _ in range(0 if scene is None else 8)]
    empty = [(NO_OBJECT, read_keyframes(frames, n_jobs=1)) for frames in stretches]
    for object_count in object_counts:
        for has_stretches in (False, True) if empty else (False,):
            scores = []
            for _ in range(SHUFFLE_COUNT):
                labels = rng.choice(described[-1][0] + 1, object_count, replace=False)
                video = [described[index] for index in rng.permutation(len(described))]
                video = [each for each in video if each[0] in labels]
                if has_stretches:
                    video = [part for each in video for part in (each, empty[rng.integers(len(empty))])]
                scores.append(score_video(video, margin))
            rand_index, group_count, lost_share, empty_share, *baselines = np.mean(scores, axis=0)
            print_row(
                name,
                object_count,
                f"{empty_share:.0%}" if has_stretches else "none",
                f"{rand_index:.2f} ({min(scores)[0]:.2f})",
                f"{max(baselines):.2f}",
                group_count,
                f"{lost_share:.1%}",
            )


def measure_accuracy(data, is_development):
    titles = "Video", "Objects", "Empty frames with -1", "ARI (lowest)", "HDBSCAN", "Groups"
    print_row(*titles, "Object frames with -1", header=True)
    for each in list_sets(data, is_development):
        measure_set(*each)


def measure_memory():
    """An hour in which every frame is a keyframe. The backbone runs once; then embeddings are synthetic."""
    rng = np.random.default_rng(1)
    frames = rng.integers(0, 256, (2, 32, 32, 3), np.uint8)
    dimension, frame_indices = read_keyframes(frames).embeddings.shape[1], count()
    embeddings = normalize(rng.standard_normal((10, dimension), np.float32))

    def describe_frame(*_):
        embedding = embeddings[next(frame_indices) * 20 // HOUR_FRAME_COUNT % 10]
        return embedding, embedding, 1.0

    start = time.process_time()
    with mock.patch.object(discovery_keyframes, "describe_frame", describe_frame):
        groups = discover_objects((frames[index % 2] for index in range(HOUR_FRAME_COUNT)), n_jobs=1)
    print_row("Keyframes", "Groups", "Peak MB", "CPU seconds", header=True)
    print_row(next(frame_indices), groups.max() + 1, peak_megabytes(), time.process_time() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("data", type=Path, nargs="?")
    mode.add_argument("--memory", action="store_true")
    parser.add_argument("--development", action="store_true")
    arguments = parser.parse_args()
    if arguments.memory:
        measure_memory()
    else:
        measure_accuracy(arguments.data, arguments.development)
