"""Augmentation: a taught view from a nearby viewpoint, in another light or before another background."""

import cmath
import math
from functools import cache

import numpy as np
lazy import cv2

from viewtrace.ops.clutter import generate_clutter
from viewtrace.ops.views import Pose, find_tight_pose, resize_view, warp_view

_SCENE_COUNT, _SCENE_SIDE = 12, 176
_MAX_SIDE = 256  # of a view
_LEVELS = np.arange(256, dtype=np.float32).repeat(3).reshape(256, 3)
_LUMA = np.array([0.299, 0.587, 0.114])


def vary_viewpoint(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An RGBA view on black, from a slightly different viewpoint but in the same light."""
    warped = _warp_randomly(view, rng, _draw_side(rng, len(view), 0.2), roll=22, stretch=0.13, jitter=0.015)
    tones = _LEVELS * math.exp(rng.normal(0, 0.02))
    return resize_view(_simulate_camera(warped, rng, None, tones, 1, rng.uniform(0, 1)), len(view))


def vary_viewpoint_and_light(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The view in another light and setting. Alpha still marks the visible part of the object."""
    side = _draw_side(rng, len(view), 0.35)
    is_masked = rng.random() < 0.45
    warped = _warp_randomly(view, rng, side, roll=13, stretch=0.07, jitter=0.015 if is_masked else 0.05)
    if rng.random() < 0.2:  # an occluder
        height, width = (side * rng.uniform(0.3, 0.55, 2)).astype(int)
        top, left = rng.integers(side - height), rng.integers(side - width)
        warped[top : top + height, left : left + width] = 0
        is_masked = False
    backdrop = None if is_masked else _draw_backdrop(rng, side)
    tones, saturation = _LEVELS * rng.uniform(0.5, 1.25) * np.exp(rng.normal(0, 0.08, 3)), 1.0
    if rng.random() < 0.12:  # another camera
        tones = 255 * (tones / 255) ** np.exp(rng.normal(0, 0.15))
        saturation = rng.uniform(0.6, 1.15)
    image = _simulate_camera(warped, rng, backdrop, tones, saturation, rng.uniform(0, 5))
    return resize_view(image, len(view))


def _draw_side(rng: np.random.Generator, side: int, reduction_probability: float) -> int:
    return int(side * rng.uniform(0.4, 0.88)) if rng.random() < reduction_probability else side


def _warp_randomly(
    view: np.ndarray, rng: np.random.Generator, side: int, roll: float, stretch: float, jitter: float
) -> np.ndarray:
    """Rotate, foreshorten and reframe. `roll`, `stretch` and `jitter` are standard deviations."""
    foreshortening = cmath.rect(min(max(rng.normal(0, stretch), -0.3), 0.3), rng.uniform(0, np.pi))
    offset = Pose(complex(*rng.normal(0, jitter * side, 2)), math.exp(rng.normal(0, 1.5 * jitter)))
    pose = find_tight_pose(view, rng.normal(0, roll), foreshortening, side).then(offset)
    return warp_view(view, pose, side, side, foreshortening)


def _draw_backdrop(rng: np.random.Generator, side: int) -> np.ndarray:
    """uint8 RGB (side, side, 3): a recoloured crop of generated clutter."""
    scene = _generate_scene(int(rng.integers(_SCENE_COUNT)))
    centre = complex(*rng.uniform(0.35, 0.65, 2)) * _SCENE_SIDE
    step = cmath.rect(rng.uniform(0.1, 0.7) * _SCENE_SIDE / side, np.pi / 2 * rng.integers(4))
    mixing = rng.uniform(0.3, 1.1) * rng.dirichlet([0.5] * 3, 3) * rng.uniform(0.7, 1.3, (3, 1))
    return cv2.transform(warp_view(scene, Pose(centre, step), side, side), np.c_[mixing, np.zeros(3)])


@cache
def _generate_scene(index: int) -> np.ndarray:
    return generate_clutter(np.random.default_rng([index, 4]), _SCENE_SIDE)


@cache
def _generate_noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(6 * _MAX_SIDE**2, np.float32)


def _simulate_camera(
    view: np.ndarray,
    rng: np.random.Generator,
    backdrop: np.ndarray | None,
    tones: np.ndarray,
    saturation: float,
    noise_level: float,
) -> np.ndarray:
    """Composite `view` on `backdrop`, map the channels through `tones` (256, 3), and add sensor noise."""
    colours, alpha = cv2.cvtColor(view, cv2.COLOR_RGBA2RGB), cv2.extractChannel(view, 3)
    if backdrop is not None:
        colours = cv2.add(colours, cv2.multiply(backdrop, cv2.merge([255 - alpha] * 3), scale=1 / 255))
    toned = cv2.LUT(colours, tones[None].astype(np.float32))
    toned = cv2.transform(toned, saturation * np.eye(3) + (1 - saturation) * _LUMA)
    noise = _generate_noise()[rng.integers(3 * _MAX_SIDE**2) :][: toned.size].reshape(toned.shape)
    image = cv2.merge([cv2.addWeighted(toned, 1, noise, noise_level, 0, dtype=cv2.CV_8U), alpha])
    return cv2.copyTo(image, alpha) if backdrop is None else image
