"""Linear projections to put in place of the trained head, for `ablation.py`."""

import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from viewtrace.backbones.registry import load_shipped_arrays
from viewtrace.backbones.slow_features import DIMENSION, fit_slow_features
from viewtrace.datasets.coil100 import load_coil100
from viewtrace.experiments.scenes import load_handheld_videos
from viewtrace.ops.views import Pose, warp_view

sys.path.append(str(Path(__file__).parents[1] / "tools"))

from head import sample_pairs
from photographs import GRID_SIDE, SIDE
from training_set import describe_cells, render_training_set


@cache
def track_rendered_objects(_):
    """Taps of the same surface points in two of the head's rendered training photographs."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        data = render_training_set(Path(directory), 150)
        pairs = [sample_pairs(data, np.arange(len(data.taps)), rng) for _ in range(8)]
        return tuple(np.concatenate([data.taps[pair[view]][pair[2]] for pair in pairs]) for view in (0, 1))


def track_real_clips(data):
    """The same from optical flow: hand-held objects 6 frames apart, and COIL-100's 20° apart."""
    clips = [
        [
            warp_view(frame, Pose.around(box, SIDE).changed(zoom=0.85), SIDE, SIDE)[..., :3]
            for frame, box in video.between(0, 1, 6)
        ]
        for video in load_handheld_videos(data / "handheld")
    ]
    clips += [
        [cv2.resize(image, (SIDE, SIDE)) for image in turn[:24:4]]
        for turn in np.split(load_coil100(data).images, 100)
    ]
    flow, stride, pairs = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), SIDE // GRID_SIDE, []
    centres = (np.indices((GRID_SIDE,) * 2).reshape(2, -1).T + 0.5) * stride
    for clip in clips:
        frames = [(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), describe_cells(image)[0]) for image in clip]
        for (first, first_taps), (second, second_taps) in pairwise(frames):
            forward = flow.calc(first, second, None)[*centres.astype(int).T][:, ::-1]
            moved = (centres + forward).clip(0, SIDE - 1).astype(int)
            backward = flow.calc(second, first, None)[*moved.T][:, ::-1]
            is_textured = first.reshape(GRID_SIDE, stride, GRID_SIDE, stride).std(axis=(1, 3)).ravel() > 4
            is_tracked = is_textured & (np.linalg.norm(forward + backward, axis=1) < 3)
            pairs.append(
                (first_taps[is_tracked], second_taps[(moved // stride) @ [GRID_SIDE, 1]][is_tracked])
            )
    return tuple(map(np.concatenate, zip(*pairs, strict=True)))


def shuffle_rendered_pairs(data):
    """The same patches in no temporal order, so that nothing is slower than anything else."""
    first, second = track_rendered_objects(data)
    return first, np.random.default_rng(0).permutation(second)


PROJECTIONS = {
    "Linear, from shuffled pairs": shuffle_rendered_pairs,
    "Linear, from rendered pairs": track_rendered_objects,
    "Linear, from real clips": track_real_clips,
}


@cache
def replace_projection(data, name):
    """The shipped head with its objectness, but descriptors from slow-feature analysis of these pairs."""
    first, second = (each.astype(np.float32) for each in PROJECTIONS[name](data))
    deviation = first.std(axis=0)
    fitted = fit_slow_features(first / deviation, second / deviation)
    projection, arrays = fitted["projection"].astype(np.float32), dict(load_shipped_arrays("mobilenetv3"))
    weight = np.zeros(arrays["linear.weight"].shape, np.float32)
    weight[:DIMENSION, -len(deviation) :, 0, 0] = projection.T / deviation
    arrays |= {name: 0 * arrays[name] for name in ("output.weight", "output.bias")}
    return arrays | {"linear.weight": weight, "linear.bias": -fitted["mean"] @ projection}
