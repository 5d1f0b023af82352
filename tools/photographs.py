"""Simulated photographs of training objects: any pose, background, light and camera."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from objects import SPRITE_SIDE, Renderer, create_object

from viewtrace.ops.clutter import (
    draw_random_colour,
    generate_blank_walls,
    generate_clutter,
    generate_fractal_noise,
)

SIDE = 224
GRID_SIDE = 14
_TRANSPARENT = 124, 116, 104  # what the backbone sees where alpha is 0
_POOL_SIZE = 150  # backgrounds and distractors that one process reuses


class Photograph(NamedTuple):
    image: np.ndarray  # uint8 (SIDE, SIDE, 3)
    coverage: np.ndarray  # (GRID_SIDE, GRID_SIDE): the share of each cell that shows the object
    points: np.ndarray  # (GRID_SIDE, GRID_SIDE, 3): the mean surface point in each cell


def take_photograph(
    render: Renderer,
    rng: np.random.Generator,
    angle: float,
    size: float,
    pool: int = 0,
    is_hard: bool = False,
) -> Photograph:
    """`angle` is in degrees, `size` is the object's share of the side, and `pool` seeds the surroundings.

    If it `is_hard`, something probably hides part of the object, and the sensor may be noisy.
    """
    image = _compose_backdrop(rng, pool, size)
    sprite, points = render(rng)
    spread = 0.03 + 0.22 * max(0.0, 1 - size)
    centre = rng.normal(0.5, spread, 2).clip(0.15, 0.85)
    warp = _draw_homography(rng, sprite, angle, size, centre)
    hand = _draw_hand(rng, warp, sprite, size) if rng.random() < 0.17 and sprite.any() else None
    if hand:
        _overlay(image, hand[0])
    alpha = _paste(image, sprite, warp, rng)
    if hand:
        alpha *= 1 - _overlay(image, hand[1])
    for _ in range(rng.choice(3, p=[0.7, 0.2, 0.1])):
        direction = rng.uniform(0, 2 * np.pi)
        position = 0.5 + rng.uniform(0.35, 0.6) * np.array([np.cos(direction), np.sin(direction)])
        alpha *= 1 - _paste_distractor(image, rng, pool, size * rng.uniform(0.4, 0.9), position)
    if is_hard and rng.random() < 0.6:
        alpha *= 1 - _paste_occluder(image, rng, pool, size, centre)
    noise = rng.uniform(0, 0.025) if is_hard else 0
    image, opacity = _expose(image, rng, noise), _draw_opacity(rng, alpha)
    image = cv2.blendLinear(image, np.full_like(image, _TRANSPARENT), opacity, 1 - opacity)
    alpha *= opacity
    points = cv2.warpPerspective(points, warp, (SIDE, SIDE), flags=cv2.INTER_NEAREST) * alpha[..., None]
    coverage, points = (
        cv2.resize(each, (GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA) for each in (alpha, points)
    )
    return Photograph(image, coverage, points / (coverage[..., None] + 1e-6))


def _draw_opacity(rng, alpha):
    """Views may be masked to their object, or reach past the edges of their frame."""
    kind = rng.random()
    if kind < 0.1:
        return alpha.copy()
    opacity = np.ones_like(alpha)
    if kind < 0.35:
        frame = rng.normal(SIDE / 2, 10, 2), rng.permutation([rng.uniform(0.45, 1), 1.2]) * SIDE
        corners = cv2.boxPoints((*map(tuple, frame), rng.uniform(0, 90) * (kind < 0.17)))
        opacity = cv2.fillConvexPoly(0 * opacity, corners.astype(np.int32), 1)
    return opacity


def _draw_homography(rng, sprite, angle, size, centre):
    left, top, width, height = cv2.boundingRect(sprite[..., 3])
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width + 1, height + 1) + (left, top)
    moved = (corners - corners.mean(axis=0)) / max(width, height, 1)
    moved = moved * np.exp(rng.normal(0, 0.12, 2)) * (1 + rng.normal(0, 0.08, (4, 2)))
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    moved = moved @ np.array([[cosine, sine], [-sine, cosine]]) * size + centre
    return cv2.getPerspectiveTransform(np.float32(corners), np.float32(moved * SIDE))


def _paste(image, sprite, warp, rng):
    """Draw a sprite and its shadow on a float image, and return the sprite's alpha."""
    shrinkage = abs(np.linalg.det(warp[:2, :2] / warp[2, 2])) ** -0.5
    smooth = cv2.GaussianBlur(sprite, (0, 0), min(2, 0.35 * shrinkage))
    layer = cv2.warpPerspective(smooth, warp, (SIDE, SIDE)).astype(np.float32) / 255
    alpha = layer[..., 3]
    if rng.random() < 0.6:
        shadow = np.roll(cv2.blur(alpha, (int(rng.integers(3, 25)),) * 2), rng.integers(-10, 11, 2), (0, 1))
        image *= (1 - np.float32(rng.uniform(0.1, 0.6)) * shadow)[..., None]
    return _overlay(image, layer)


def _overlay(image, layer):
    image *= 1 - layer[..., 3:]
    image += layer[..., :3]
    return layer[..., 3]


def _draw_hand(rng, warp, sprite, size):
    """Two float RGBA layers: the arm and palm behind the object, and the fingers in front of it."""
    outline = cv2.convexHull(cv2.findNonZero(sprite[..., 3]))
    outline = cv2.perspectiveTransform(np.float32(outline), warp)[:, 0] @ [1, 1j]
    outwards = np.exp(1j * rng.normal(np.pi / 2, 1.1))
    centre, width = outline.mean(), SIDE * min(size, 0.9) * rng.uniform(0.2, 0.34)
    grip = centre + outwards * rng.uniform(0.6, 1) * ((outline - centre) / outwards).real.max()
    behind = [(grip, grip + width * outwards / 2, 1.3 * width), (grip, grip + 2 * SIDE * outwards, width)]
    in_front = []
    for offset in rng.permutation([-0.65, -0.3, 0, 0.3, 0.65])[: rng.integers(1, 5)]:
        root = grip + width * outwards * (0.3 + 1j * offset)
        tip = root - width * outwards * rng.uniform(0.6, 1.4) * np.exp(1j * rng.normal(-offset / 2, 0.25))
        in_front.append((root, tip, 0.28 * width))
    skin = rng.uniform(0.3, 0.95) * np.array([1, 0.72, 0.58]) ** rng.uniform(0.7, 1.4)
    mottling = 1 + 0.07 * generate_fractal_noise(rng, SIDE, SIDE, 0.6)
    layers = []
    for limbs in (behind, in_front):
        mask = np.zeros((SIDE, SIDE), np.float32)
        for *ends, thickness in limbs:
            cv2.line(mask, *((round(end.real), round(end.imag)) for end in ends), 1, max(1, round(thickness)))
        shading = mottling * (0.2 + 0.8 * cv2.blur(mask, (max(3, round(width / 3)),) * 2))
        alpha = cv2.blur(mask, (2, 2))
        layers.append(np.dstack([(shading * alpha)[..., None] * skin, alpha]).astype(np.float32))
    return layers


def _paste_distractor(image, rng, pool, size, centre):
    sprite = _render_distractor(pool, int(rng.integers(_POOL_SIZE)))
    angle = rng.uniform(0, 360) if rng.random() < 0.5 else rng.normal(0, 8)
    return _paste(image, sprite, _draw_homography(rng, sprite, angle, size, centre), rng)


def _paste_occluder(image, rng, pool, size, centre):
    """Another object, or a piece of a background, anywhere on the object."""
    size, position = size * rng.uniform(0.3, 0.6), centre + size * rng.uniform(-0.3, 0.3, 2)
    if rng.random() < 0.5:
        return _paste_distractor(image, rng, pool, 1.2 * size, position)
    sprite = cv2.cvtColor(_draw_surface(pool, int(rng.integers(_POOL_SIZE))), cv2.COLOR_RGB2RGBA)
    return _paste(image, sprite, _draw_homography(rng, sprite, rng.normal(0, 20), size, position), rng)


@lru_cache(_POOL_SIZE)
def _render_distractor(pool, index):
    return create_object(10_000_000 + pool * _POOL_SIZE + index)(np.random.default_rng(index))[0]


def _compose_backdrop(rng, pool, size):
    kind = rng.random()
    if kind < 0.14:
        return np.full((SIDE, SIDE, 3), rng.choice([0, 1, rng.random()]), np.float32)
    surface = np.rot90(_draw_surface(pool, int(rng.integers(_POOL_SIZE))), rng.integers(4))
    length = int(rng.integers(SPRITE_SIDE // 2, SPRITE_SIDE))
    top, left = rng.integers(SPRITE_SIDE - length + 1, size=2)
    image = cv2.resize(surface[top : top + length, left : left + length], (SIDE, SIDE)) / np.float32(255)
    if kind < 0.5:  # shelves and other goods: farther away, and so smaller and often out of focus
        for _ in range(rng.integers(1, 12)):
            _paste_distractor(image, rng, pool, size * rng.uniform(0.2, 0.7), rng.uniform(-0.1, 1.1, 2))
        image = cv2.GaussianBlur(image, (0, 0), 0.2 + rng.exponential(0.6))
    return image


@lru_cache(_POOL_SIZE)
def _draw_surface(pool, index):
    rng, side = np.random.default_rng([pool, index, 14]), SPRITE_SIDE
    kind = rng.random()
    if kind < 0.3:
        return generate_clutter(rng, side)
    image = generate_blank_walls(rng, side)
    if kind < 0.55:  # stone, carpet, cloth or wood
        width = int(rng.choice([side, side, 16]))
        grain = cv2.resize(rng.standard_normal((side, width), np.float32), (side, side))
        grain = cv2.GaussianBlur(grain, (0, 0), rng.uniform(0.5, 2.5))
        image = (image * np.exp(rng.uniform(0.03, 0.4) * grain / grain.std())[..., None]).clip(0, 255)
    elif kind < 0.7:  # gravel, terrazzo or a printed cloth
        radius = rng.uniform(1, 6)
        for _ in range(int(rng.uniform(1000, 6000) / radius)):
            corners = rng.uniform(0, side, 2) + rng.normal(0, rng.exponential(radius), (5, 2))
            colour = rng.uniform(30, 240) * np.exp(rng.normal(0, 0.08, 3))
            cv2.fillConvexPoly(image, cv2.convexHull(corners.astype(np.int32)), colour, cv2.LINE_AA)
    elif kind < 0.88:  # boards, rails and tiles
        direction = rng.normal(0, 0.4)
        for _ in range(rng.integers(3, 30)):
            turn = direction + rng.normal(0, 0.04) + np.pi / 2 * (rng.random() < 0.25)
            middle, reach = (
                rng.uniform(0, side, 2),
                rng.uniform(40, 400) * np.array([np.cos(turn), np.sin(turn)]),
            )
            colour = 255 * (draw_random_colour(rng) if rng.random() < 0.3 else np.full(3, rng.random()))
            ends = (middle - reach).astype(int), (middle + reach).astype(int)
            cv2.line(image, *ends, colour, int(1 + rng.exponential(7)), cv2.LINE_AA)
    return image.astype(np.uint8)


def _expose(image, rng, noise):
    """What the light and the camera do to a float image in 0…1."""
    strength = rng.choice([0.3, 1.0], p=[0.25, 0.75])
    shading, glare = (
        cv2.resize(generate_fractal_noise(rng, 28, 28, 0.4), (SIDE, SIDE))[..., None] for _ in range(2)
    )
    warmth, tint = rng.normal(0, [0.1, 0.035])
    gains = np.exp(strength * (rng.uniform(-0.9, 0.35) + np.array([warmth, tint, -1.3 * warmth])))
    image = image * np.exp(shading * np.float32(strength * rng.uniform(0, 0.3))) * gains.astype(np.float32)
    if rng.random() < 0.25:
        image += np.float32(rng.uniform(0.1, 0.5)) * (glare - 1).clip(0, 1)
    image += np.float32(strength * rng.normal(0.01, 0.03))
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    saturation = np.exp(strength * rng.normal(-0.03, 0.18)) * (rng.random() > 0.02)
    image = grey + np.float32(saturation) * (image - grey)
    image = cv2.pow(image.clip(0, 1), float(np.exp(strength * rng.normal(0, 0.18))))
    if rng.random() < 0.4:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 2.2), sigmaY=rng.uniform(0.4, 2.2))
    image += rng.standard_normal(image.shape, np.float32) * np.float32(noise + rng.exponential(0.007))
    pixels = (255 * image).clip(0, 255).astype(np.uint8)
    _, encoded = cv2.imencode(
        ".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 98))]
    )
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
