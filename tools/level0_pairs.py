"""Pairs of images of one rendered object, a moment apart, and the surface points that their nodes see."""

from typing import NamedTuple

import numpy as np

from viewtrace.backbones.learned_layers import STRIDE
from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import cast_rays
from viewtrace.ops.clutter import draw_random_colour, generate_clutter
from viewtrace.ops.views import Pose, warp_view

SIZE = 96
VARIANT_COUNT, FRAME_COUNT, RENDER_SIDE = 2, 4, 176
FIRST_SEED = 10**9  # far from the objects that tests and benchmarks render

_CENTRES = np.arange(STRIDE / 2, SIZE, STRIDE) - SIZE / 2
_NODES = (_CENTRES + 1j * _CENTRES[:, None]).ravel()
_TO_GREY = np.tile(np.array([[0.299], [0.587], [0.114]], np.float32), 3)
_NEARBY = np.array([0, 3, -3, 3j, -3j])


class RenderedFrame(NamedTuple):
    pixels: np.ndarray  # (RENDER_SIDE, RENDER_SIDE, 4)
    points: np.ndarray  # (RENDER_SIDE / 2, RENDER_SIDE / 2, 3), NaN off the object
    pose: Pose  # the square around the object, one view pixel wide


class Pair(NamedTuple):
    reference: np.ndarray  # (SIZE, SIZE, 3)
    query: np.ndarray
    reference_points: np.ndarray  # (nodes, 3) in node spacings, NaN off the object
    query_points: np.ndarray


def render_family(seed: int) -> list[list[RenderedFrame]]:
    """A short clip of each of several similar objects, all along one path."""
    rng = np.random.default_rng([seed, 2])
    path = rng.uniform(0, (360, 50)) + np.cumsum(rng.normal((16, 0), (9, 9), (FRAME_COUNT, 2)), 0)
    light_direction = rng.normal((0, 0.5, 1), (0.5, 0.3, 0.1))
    family = []
    for variant in range(VARIANT_COUNT):
        solid, clip = random_solid(FIRST_SEED + seed, variant), []
        for azimuth, elevation in path + rng.normal(0, 4, path.shape):
            light = tuple(light_direction + rng.normal(0, rng.choice([0.08, 0.08, 0.4]), 3))
            pixels, points = cast_rays(solid, azimuth, elevation, light, RENDER_SIDE)
            rows, columns = np.nonzero(pixels[..., 3])
            box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            clip.append(RenderedFrame(pixels, points[::2, ::2].astype(np.float16), Pose.around(box, 1)))
        family.append(clip)
    return family


def generate_scene(seed: int, families: list[list[list[RenderedFrame]]]) -> np.ndarray:
    """Clutter, in one scene of four with other objects standing about."""
    rng = np.random.default_rng([seed, 3])
    scene = generate_clutter(rng, 2 * SIZE).astype(np.float32)
    for _ in range(0 if seed % 4 else rng.integers(2, 9)):
        frame = families[rng.integers(len(families))][0][0]
        pose = frame.pose.changed(rng.uniform(40, 200)).then(Pose(complex(*rng.uniform(-SIZE, SIZE, 2)), 1))
        scene = _compose(warp_view(frame.pixels, pose, 2 * SIZE, 2 * SIZE), np.eye(3), scene)
    return scene.clip(0, 255).astype(np.uint8)


def sample_family_pairs(
    rng: np.random.Generator, family: list[list[RenderedFrame]], scenes: list[np.ndarray]
) -> list[Pair]:
    """One pair for each variant. They share all that would otherwise tell them apart too easily."""
    extent = rng.uniform(95, 130) if rng.random() < 0.45 else rng.uniform(52, 95)
    roll = rng.normal(0, 8) if rng.random() < 0.7 else rng.uniform(0, 360)
    mixing = np.eye(3, dtype=np.float32)[rng.permutation(3) if rng.random() < 0.4 else np.arange(3)]
    if rng.random() < 0.07:
        mixing = _TO_GREY.copy()
    mixing *= rng.uniform(0.65, 1.2)
    blur_width = rng.uniform(1.5, 3.5) if rng.random() < 0.15 else 1.0
    frame_index = rng.integers(FRAME_COUNT)

    pairs = []
    for clip in family:
        same_light = rng.random() < 0.3
        rotation = rng.normal(0, 18 if rng.random() < 0.7 else 4)
        zoom = np.exp(rng.normal(0, 0.14 if rng.random() < 0.6 else 0.04))
        # Often off centre, or the filters would learn that whatever lies near an edge is background.
        shift = complex(*rng.uniform(-30, 30, 2))
        reference, reference_points = _crop_frame(clip[frame_index], extent, roll, shift)
        shift += complex(*rng.uniform(-14, 14, 2))
        query, query_points = _crop_frame(
            clip[rng.integers(FRAME_COUNT)], extent * zoom, roll + rotation, shift
        )

        reference = _compose(reference, mixing, _sample_background(rng, scenes, (0.85, 0.1, 0.05)))
        query = _compose(query, mixing, _sample_background(rng, scenes, (0.15, 0.15, 0.7)))
        if rng.random() < 0.25:
            _occlude(rng, query, query_points, _sample_background(rng, scenes, (0, 0.15, 0.85)))
        reference = _simulate_camera(rng, reference, blur_width, rng.uniform(0, 2))
        if same_light:
            query *= np.exp(rng.normal(0, 0.03) + rng.normal(0, 0.008, 3)).astype(np.float32)
        else:
            query = _relight(rng, query)
        query_blur_width = blur_width * (rng.uniform(1, 2.5) if rng.random() < 0.25 else 1)
        query = _simulate_camera(rng, query, query_blur_width, rng.uniform(0, 2 if same_light else 6))
        pairs.append(Pair(reference, query, reference_points, query_points))
    return pairs


def _crop_frame(
    frame: RenderedFrame, extent: float, roll: float, shift: complex
) -> tuple[np.ndarray, np.ndarray]:
    pose = frame.pose.changed(extent, roll).then(Pose(shift, 1))
    positions = (pose.centre + pose.step * (_NODES[:, None] + _NEARBY)) / 2
    last = RENDER_SIDE // 2 - 1
    nearby = frame.points[positions.imag.astype(int).clip(0, last), positions.real.astype(int).clip(0, last)]
    points = nearby[np.arange(len(nearby)), np.isnan(nearby[..., 0]).argmin(1)].astype(np.float32)
    return warp_view(frame.pixels, pose, SIZE, SIZE), points * (RENDER_SIDE / 2 / abs(pose.step) / STRIDE)


def _sample_background(
    rng: np.random.Generator, scenes: list[np.ndarray], probabilities: tuple[float, ...]
) -> np.ndarray:
    """Black, plain or cluttered, with these odds."""
    kind = rng.choice(3, p=probabilities)
    if kind < 2:
        colour = 255 * draw_random_colour(rng) if kind else np.full(3, rng.choice([0, 0, rng.uniform(0, 35)]))
        return np.tile(colour.astype(np.float32), (SIZE, SIZE, 1))
    top, left = rng.integers(SIZE, size=2)
    scene = scenes[rng.integers(len(scenes))][top : top + SIZE, left : left + SIZE]
    return np.rot90(scene, int(rng.integers(4))).astype(np.float32, order="C")


def _compose(view: np.ndarray, mixing: np.ndarray, background: np.ndarray) -> np.ndarray:
    layers = view.astype(np.float32)
    return layers[..., :3] @ mixing + background * (1 - layers[..., 3:] / 255)


def _occlude(rng: np.random.Generator, image: np.ndarray, points: np.ndarray, occluder: np.ndarray) -> None:
    (top, left), (height, width) = rng.integers(-20, SIZE - 20, 2), rng.integers(30, 64, 2)
    hidden = np.zeros((SIZE, SIZE), bool)
    hidden[max(0, top) : top + height, max(0, left) : left + width] = True
    image[hidden] = occluder[hidden]
    points[hidden[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE].ravel()] = np.nan


def _relight(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    gains = rng.uniform(0.45, 1.3) * np.exp(rng.normal(0, 0.1, 3))
    slope = 1 + rng.normal(0, 0.12) * np.linspace(-1, 1, SIZE)[:, None]
    lit = image * (gains * slope).astype(np.float32)
    if rng.random() < 0.35:  # another camera: its own tone curve, saturation and haze
        lit = 255 * (lit / 255).clip(0) ** np.float32(np.exp(rng.normal(0, 0.18)))
        greyness = 1 if rng.random() < 0.15 else rng.uniform(-0.15, 0.35)
        lit = lit @ (np.eye(3) + greyness * (_TO_GREY - np.eye(3))).astype(np.float32)
        lit += np.float32(rng.exponential(7))
    return lit


def _simulate_camera(
    rng: np.random.Generator, image: np.ndarray, blur_width: float, noise: float
) -> np.ndarray:
    """Through a lens that resolves `blur_width` pixels, onto a noisy sensor."""
    if blur_width > 1:
        distances = np.subtract.outer(np.arange(SIZE), np.arange(SIZE))
        blur = np.exp(-2.5 * (distances / blur_width) ** 2, dtype=np.float32).round(6)
        blur /= blur.sum(1, keepdims=True)
        image = blur @ (blur @ image.reshape(SIZE, -1)).reshape(image.shape)
    if noise > 1:
        image = image + (rng.random(image.shape, np.float32) - 0.5) * np.float32(noise * 12**0.5)
    return (image + 0.5).clip(0, 255).astype(np.uint8)
