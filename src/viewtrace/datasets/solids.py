"""Seeded 3D objects, built from textured ellipsoids, boxes and cones. The y axis points up."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from viewtrace.datasets.textures import SURFACES, generate_texture
from viewtrace.ops.clutter import draw_random_colour

ELLIPSOID, BOX, CONE = range(3)
TILE = 64  # a texture is 3 × 2 tiles, one for each side of a part


@dataclass(frozen=True)
class Solid:
    """An object of p parts. A part is a unit shape, mapped by `axes` and moved to `centres`."""

    shapes: np.ndarray  # (p,) ELLIPSOID, BOX or CONE
    tapers: np.ndarray  # (p,) how much a cone narrows towards its top; 0 is a cylinder
    axes: np.ndarray  # (p, 3, 3)
    centres: np.ndarray  # (p, 3)
    texture_indices: np.ndarray  # (p,) index into `textures`
    textures: np.ndarray  # (t, 2 * TILE, 3 * TILE, 3) uint8
    material: np.ndarray  # gloss, highlight sharpness, bump height, bump frequency


def random_solid(seed: int, variant: int = 0, style: str | None = None) -> Solid:
    """The object with this seed. Its variants are small random perturbations of it."""
    rng, variant_rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, variant])
    spread = rng.uniform(0.03, 0.15)
    count = int(rng.choice([1, 2, 3, 5, 8, 11], p=[0.14, 0.26, 0.15, 0.15, 0.15, 0.15]))
    shapes = rng.choice(3, count, p=[0.45, 0.25, 0.3] if count < 4 else [0.6, 0.12, 0.28])

    sizes = rng.uniform(0.12, 0.6, (count, 1)) * np.exp(rng.normal(0, 0.25, (count, 3)))
    sizes[0] = np.exp(rng.normal(0, 0.12 if shapes[0] == ELLIPSOID and count < 4 else 0.35, 3))
    sizes[0] /= sizes[0].max()
    limbs = (rng.random(count) < (0.7 if count > 3 else 0.4)) & (np.arange(count) > 0)
    sizes[limbs] *= (0.4, 1.6, 0.4)
    if count > 3 and rng.random() < 0.6:  # a slender body, like an animal's or a tool's
        sizes[0] *= (1, 0.5, 0.45)
        sizes[1:][~limbs[1:]] *= 0.7
    sizes *= np.exp(variant_rng.normal(0, spread * 0.6, sizes.shape))

    rotations = rng.normal(0, 0.7, (count, 3)) * (rng.random((count, 1)) < 0.6)
    rotations[0] *= (0.1, 1, 0.1)
    rotations += variant_rng.normal(0, spread, rotations.shape) * (np.arange(count) > 0)[:, None]
    axes = Rotation.from_rotvec(rotations).as_matrix() * sizes[:, None, :]

    directions = rng.normal(0, 1, (count, 3)) + variant_rng.normal(0, spread, (count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    centres = np.zeros((count, 3))
    for part in range(1, count):
        parent = 0 if rng.random() < 0.7 else rng.integers(part)
        centres[part] = centres[parent] + axes[parent] @ directions[part] * 1.05
        if limbs[part]:
            outwards = np.sign(axes[part, :, 1] @ (centres[part] - centres[parent]))
            centres[part] += 0.7 * outwards * axes[part, :, 1]

    textures = []
    for _ in range(min(count, 2)):
        palette = np.array([draw_random_colour(rng) for _ in range(4)])
        palette[1] += rng.choice([0, 0.6]) * (palette[0] - palette[1])
        palette = (
            palette
            * np.exp(variant_rng.normal(0, spread, (4, 1)) + variant_rng.normal(0, spread / 2, (4, 3)))
        ).clip(0, 1)
        sampled_style = str(rng.choice(SURFACES, p=[0.27, 0.23, 0.1, 0.26, 0.06, 0.08]))
        textures.append(generate_texture(variant_rng, style or sampled_style, palette, 3 * TILE, 2 * TILE))
    texture_indices = (rng.random(count) < rng.choice([0.1, 0.7])) & (np.arange(count) > 0)
    bumps = rng.choice([0.01, 0.04, 0.15]) * variant_rng.uniform(0.5, 1)
    material = np.array([rng.uniform(0, 0.8) ** 2, rng.uniform(8, 80), bumps, variant_rng.uniform(3, 14)])
    tapers = rng.uniform(-0.2, 0.45, count) * (rng.random(count) < 0.5)
    return _normalize_solid(
        Solid(shapes, tapers, axes, centres, texture_indices.astype(np.int64), np.array(textures), material)
    )


def mirror_solid(solid: Solid) -> Solid:
    """The object's mirror image, as a left shoe is a right one's."""
    flip = np.array([-1.0, 1, 1])
    return replace(solid, axes=solid.axes * flip[:, None], centres=solid.centres * flip)


def stack_solids(seed: int, order: tuple[int, ...]) -> Solid:
    """A tower of printed blocks. One seed gives the same blocks, in `order` from the bottom."""
    blocks = [random_solid(seed * 100 + block, style="printed") for block in order]
    heights = 2.0 * np.arange(len(order))
    return _normalize_solid(
        Solid(
            shapes=np.array([block.shapes[0] for block in blocks]),
            tapers=np.zeros(len(order)),
            axes=np.tile(np.diag([1.6, 1.0, 1.6]), (len(order), 1, 1)),
            centres=np.outer(heights, (0, 1, 0)),
            texture_indices=np.arange(len(order)),
            textures=np.array([block.textures[0] for block in blocks]),
            material=random_solid(seed).material,
        )
    )


def add_cap(solid: Solid, shape: int) -> Solid:
    """The object with one small detail on top, where every view from above sees it."""
    tops = solid.centres[:, 1] + compute_radius(solid.shapes, solid.axes)[:, 1]
    x, _, z = solid.centres[tops.argmax()]
    return replace(
        solid,
        shapes=np.append(solid.shapes, shape),
        tapers=np.append(solid.tapers, 0.45),
        axes=np.concatenate([solid.axes, [0.13 * np.eye(3)]]),
        centres=np.concatenate([solid.centres, [(x, tops.max() + 0.05, z)]]),
        texture_indices=np.append(solid.texture_indices, len(solid.textures)),
        textures=np.concatenate([solid.textures, np.full_like(solid.textures[:1], 200)]),
    )


def compute_radius(shapes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Half the sides (p, 3) of each part's bounding box."""
    is_round = (shapes == ELLIPSOID)[:, None]
    return np.where(is_round, np.linalg.norm(axes, axis=2), np.abs(axes).sum(2))


def _normalize_solid(solid: Solid) -> Solid:
    """Centred and scaled to lie within the unit sphere."""
    extents = compute_radius(solid.shapes, solid.axes)
    centres = solid.centres - ((solid.centres + extents).max(0) + (solid.centres - extents).min(0)) / 2
    sides = np.linalg.norm(solid.axes, axis=1)
    radii = np.where(solid.shapes == ELLIPSOID, sides.max(1), np.linalg.norm(sides, axis=1))
    scale = 0.95 / (np.linalg.norm(centres, axis=1) + radii).max()
    return replace(solid, axes=solid.axes * scale, centres=centres * scale)
