"""Whole frames on which `locate` is measured: hand-held videos, and objects pasted on photographs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from viewtrace.datasets.collection import Collection
from viewtrace.media.video import decode_video
from viewtrace.ops.views import Box, Pose, compute_overlap, warp_view
from viewtrace.segmentation.masks import find_bounds

WIDTH, HEIGHT = 640, 480


class Video(NamedTuple):
    """One object moved through clutter, with its box in every frame."""

    label: str
    path: Path
    boxes: np.ndarray  # (frames, 4): left, top, right, bottom

    def between(self, start: float, stop: float, step: int = 1) -> Iterator[tuple[np.ndarray, Box]]:
        """The frames and boxes between two shares of the video's length."""
        frames = zip(
            (decoded.frame for decoded in decode_video(self.path)), map(tuple, self.boxes), strict=True
        )
        return islice(frames, int(start * len(self.boxes)), int(stop * len(self.boxes)), step)


class Scene(NamedTuple):
    frame: np.ndarray
    objects: list[tuple[str, Box]]


def load_handheld_videos(directory: Path) -> list[Video]:
    """The videos in a directory. Line n of `name.boxes.txt` is x,y,width,height in frame n of `name.mp4`."""
    videos = []
    for path in sorted(directory.glob("*.mp4")):
        boxes = np.loadtxt(path.with_suffix(".boxes.txt"), delimiter=",", dtype=int)
        videos.append(Video(path.stem, path, np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])))
    return videos


def crop_box(frame: np.ndarray, box: Box) -> np.ndarray:
    left, top, right, bottom = (max(0, int(edge)) for edge in box)
    return frame[top:bottom, left:right].copy()


def create_pasted_scene(
    views: Collection, photographs: Sequence[np.ndarray], rng: np.random.Generator
) -> Scene:
    """Three to five cut-outs, from 48 to 200 pixels long, side by side on a 640×480 photograph."""
    assert views.masks is not None
    photograph = photographs[int(rng.integers(len(photographs)))]
    height, width = photograph.shape[:2]
    pose = Pose(complex(width, height) / 2, min(width / WIDTH, height / HEIGHT))
    scene = Scene(warp_view(photograph, pose, HEIGHT, WIDTH)[..., :3].copy(), [])
    count = rng.integers(3, 6)
    while len(scene.objects) < count:
        index, side = rng.integers(len(views)), round(np.exp(rng.uniform(np.log(48), np.log(200))))
        top, left = rng.integers(HEIGHT - side), rng.integers(WIDTH - side)
        rgba = np.dstack([views.images[index], views.masks[index] * np.uint8(255)])
        patch = warp_view(rgba, Pose.around((0, 0, len(rgba), len(rgba)), side), side, side)
        box = tuple(np.add(find_bounds(patch[..., 3] > 127), (left, top, left, top)).tolist())
        if all(compute_overlap(box, other) == 0 for _, other in scene.objects):
            region = scene.frame[top : top + side, left : left + side]
            region[:] = (patch[..., :3] + (1 - patch[..., 3:] / 255) * region).clip(0, 255)
            scene.objects.append((views.objects[index], box))
    return scene
