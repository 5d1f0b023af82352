"""The sets on which confidences are calibrated. All are rendered, so no real object has been seen."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from objects import create_object
from photographs import take_photograph

from viewtrace.datasets.collection import Collection
from viewtrace.datasets.disturbances import disturb
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import photograph
from viewtrace.experiments.scenes import Scene, create_pasted_scene
from viewtrace.experiments.tasks import HARDEST, LabelledImages
from viewtrace.ops.clutter import generate_clutter
from viewtrace.ops.views import VIEW_SIDE, find_tight_pose, warp_view

# Far from the seeds of the head's training objects, and of those that the tests and benchmarks score.
_FIRST_SEED = 20_000_000
_DISTURBANCES = (
    (),
    (),
    (),
    ("relit",),
    ("relit", "blurred"),
    ("rolled",),
    ("occluded",),
    ("clutter",),
    HARDEST,
)
_SURFACES = "mottled", "rough", "spotted", None


class CalibrationSet(NamedTuple):
    train: LabelledImages
    test: LabelledImages
    scenes: tuple[Scene, ...] = ()


def list_calibration_sets(scale: float = 1) -> dict[str, Callable[[], CalibrationSet]]:
    """By name, a function that makes each. `scale` shrinks them, for a slow backbone."""
    return {
        "near twins": partial(_render_photos, 0, round(50 * scale), twin_count=2, max_turn=25),
        "other sides": partial(_render_photos, 500, round(60 * scale), twin_count=1, max_turn=80),
        "turntable": partial(_render_turntable, 0, round(12 * scale), twin_count=7),
        "second turntable": partial(_render_turntable, 100, round(12 * scale), twin_count=7),
        "large turntable": partial(_render_turntable, 1000, round(500 * scale), twin_count=1),
    }


def _render_photos(first_seed: int, family_count: int, twin_count: int, max_turn: float) -> CalibrationSet:
    rng, train, test = np.random.default_rng(first_seed + 1), [], []
    for label in range(twin_count * family_count):
        render = create_object(_FIRST_SEED + first_seed + label // twin_count, label % twin_count, max_turn)
        is_upright = rng.random() < 0.5
        for part in [train] * rng.integers(1, 5) + [test] * 3:
            angle, size = rng.normal(0, 15 if is_upright else 180), rng.uniform(0.35, 1.1)
            part.append((take_photograph(render, rng, angle, size, pool=1000).image, label))
    return CalibrationSet(_to_labelled_images(train), _to_labelled_images(test))


def _render_turntable(first_seed: int, family_count: int, twin_count: int) -> CalibrationSet:
    """Twins are as alike as two apples. Their set has more views, and scenes for `locate`."""
    rng, train, test, cut_outs = np.random.default_rng(first_seed), [], [], []
    backgrounds = [generate_clutter(rng, 400) for _ in range(12)]

    def render(solid, azimuth):
        image = photograph(solid, azimuth, rng.uniform(0, 60), size=160).copy()
        view = warp_view(image, find_tight_pose(image, 0).changed(zoom=0.95), VIEW_SIDE, VIEW_SIDE)
        # Without a sensor's noise, a plain surface would have one exact colour.
        noisy = view[..., :3] * rng.normal(1, 0.01) + rng.normal(0, 3, (VIEW_SIDE, VIEW_SIDE, 3)) * (
            view[..., 3:] > 0
        )
        return np.dstack([noisy.clip(0, 255).astype(np.uint8), view[..., 3]])

    for label in range(family_count * twin_count):
        solid = random_solid(
            _FIRST_SEED + first_seed + label // twin_count,
            label % twin_count,
            _SURFACES[label // twin_count % 4],
        )
        azimuths = np.linspace(0, 360, rng.integers(4, 10), endpoint=False) if twin_count > 1 else (0, 40)
        train += [(render(solid, azimuth)[..., :3].copy(), label) for azimuth in azimuths]
        for _ in range(6 if twin_count > 1 else 1):
            cut_outs.append(render(solid, rng.uniform(-15, max(azimuths) + 15)))
            kinds = _DISTURBANCES[rng.integers(len(_DISTURBANCES))]
            test.append((disturb(cut_outs[-1], kinds, rng, backgrounds), label))
    labels, images = _to_labelled_images(test).labels, np.array(cut_outs)
    views = Collection(images[..., :3], labels, labels, np.zeros(len(labels)), images[..., 3] > 127)
    scenes = (
        create_pasted_scene(views, backgrounds, rng) for _ in range(2 * family_count * (twin_count > 1))
    )
    return CalibrationSet(_to_labelled_images(train), _to_labelled_images(test), tuple(scenes))


def _to_labelled_images(pairs: list[tuple[np.ndarray, int]]) -> LabelledImages:
    images, labels = zip(*pairs, strict=True)
    return LabelledImages(images, np.array(labels))
