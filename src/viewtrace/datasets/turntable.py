"""A small ray caster that photographs solids on a turntable."""

import math

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from viewtrace.datasets.solids import BOX, ELLIPSOID, TILE, Solid, compute_radius, random_solid
from viewtrace.runtime.compiled import kernel, subroutine

Light = tuple[float, float, float]
FRONT_LIGHT: Light = (-0.4, 0.6, 1.0)


def turntable(
    n_objects: int, azimuths: np.ndarray | range, *, seed: int = 0, size: int = 128, elevation: float = 25
) -> tuple[np.ndarray, np.ndarray]:
    """Rendered objects on black, each seen from every azimuth (degrees) in turn.

    Returns images (n_objects * n_azimuths, size, size, 3) and their labels.
    """
    solids = (random_solid(seed * 1_000_000 + number) for number in range(n_objects))
    images = [photograph(solid, azimuth, elevation, size=size) for solid in solids for azimuth in azimuths]
    labels = np.repeat([f"object {number + 1}" for number in range(n_objects)], len(azimuths))
    return np.array(images)[..., :3].copy(), labels


def photograph(
    solid: Solid, azimuth: float, elevation: float = 25, light: Light = FRONT_LIGHT, size: int = 128
) -> np.ndarray:
    """A smooth-edged uint8 image (size, size, 4) on black; the last channel is alpha."""
    pixels, _ = _render(solid, _compute_camera_rotation(azimuth, elevation), light, 2 * size)
    return np.asarray(Image.fromarray(pixels, "CMYK").reduce(2))  # as RGBA, Pillow would undo the black


def cast_rays(
    solid: Solid, azimuth: float, elevation: float, light: Light, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cast one ray per pixel. `light` is the light's direction: right, up, towards the camera.

    Returns the image (size, size, 4) and the point of the object (size, size, 3) that each pixel shows.
    """
    to_camera = _compute_camera_rotation(azimuth, elevation)
    pixels, points = _render(solid, to_camera, light, size)
    return pixels, points @ to_camera.astype(np.float32)


def _compute_camera_rotation(azimuth: float, elevation: float) -> np.ndarray:
    return Rotation.from_euler("yx", (azimuth, elevation), degrees=True).as_matrix()


def _render(solid: Solid, to_camera: np.ndarray, light: Light, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As `cast_rays`, with the points in the camera's frame."""
    axes = to_camera @ solid.axes
    pixels, points = np.zeros((size, size, 4), np.uint8), np.full((size, size, 3), np.nan, np.float32)
    _cast_parts(
        solid.shapes,
        solid.tapers,
        np.linalg.inv(axes),
        solid.centres @ to_camera.T,
        compute_radius(solid.shapes, axes) + 1e-6,
        solid.textures[solid.texture_indices],
        solid.material,
        np.array(light) / np.linalg.norm(light),
        pixels,
        points,
    )
    return pixels, points


@kernel
def _cast_parts(
    shapes: np.ndarray,
    tapers: np.ndarray,
    to_part: np.ndarray,
    centres: np.ndarray,
    extents: np.ndarray,
    textures: np.ndarray,
    material: np.ndarray,
    light: np.ndarray,
    pixels: np.ndarray,
    points: np.ndarray,
) -> None:
    size = len(pixels)
    origin, ray, normal = np.empty(3, np.float64), np.empty(3, np.float64), np.empty(3, np.float64)
    for part in range(len(shapes)):
        matrix, centre, texture = to_part[part], centres[part], textures[part]
        for row in range(size):
            y = 1 - (2 * row + 1) / size
            if abs(y - centre[1]) > extents[part, 1]:
                continue
            for column in range(size):
                x = (2 * column + 1) / size - 1
                if abs(x - centre[0]) > extents[part, 0]:
                    continue
                for axis in range(3):
                    ray[axis] = 1e-9 - matrix[axis, 2]
                    origin[axis] = matrix[axis, 0] * (x - centre[0]) + matrix[axis, 1] * (y - centre[1])
                distance = _intersect_ray(shapes[part], tapers[part], origin, ray, normal)
                z = centre[2] - distance
                if distance == np.inf or z < points[row, column, 2]:
                    continue
                points[row, column, 0], points[row, column, 1], points[row, column, 2] = x, y, z
                for axis in range(3):
                    origin[axis] += distance * ray[axis]
                red, green, blue = _sample_texture(texture, origin, normal)
                diffuse, highlight = _compute_shading(matrix, origin, normal, material, light)
                pixels[row, column, 0] = min(255.0, red * diffuse + highlight)
                pixels[row, column, 1] = min(255.0, green * diffuse + highlight)
                pixels[row, column, 2] = min(255.0, blue * diffuse + highlight)
                pixels[row, column, 3] = 255


@subroutine
def _intersect_ray(
    shape: int, taper: float, origin: np.ndarray, ray: np.ndarray, normal: np.ndarray
) -> float:
    """Where the ray enters the unit shape, or infinity; the surface's normal there goes to `normal`."""
    near, far, face = -np.inf, np.inf, 0
    for axis in range(3):
        first, second = (-1 - origin[axis]) / ray[axis], (1 - origin[axis]) / ray[axis]
        if min(first, second) > near:
            near, face = min(first, second), axis
        far = min(far, max(first, second))
    if near > far:
        return np.inf
    for axis in range(3):
        normal[axis] = -math.copysign(1.0, ray[axis]) if axis == face else 0.0
    if shape == BOX:
        return near

    # Both round shapes are the part of the cube in which x² + z² + p y² + 2 q y + r ≤ 0.
    waist = 1 - abs(taper)
    p, q, r = (1.0, 0.0, -1.0) if shape == ELLIPSOID else (-taper * taper, taper * waist, -waist * waist)
    a = ray[0] ** 2 + ray[2] ** 2 + p * ray[1] ** 2
    b = origin[0] * ray[0] + origin[2] * ray[2] + (p * origin[1] + q) * ray[1]
    c = origin[0] ** 2 + origin[2] ** 2 + (p * origin[1] + 2 * q) * origin[1] + r
    if (a * near + 2 * b) * near + c <= 0:
        return near
    if b * b < a * c:
        return np.inf
    distance = (-b - math.sqrt(b * b - a * c)) / a
    for axis in range(3):
        normal[axis] = origin[axis] + distance * ray[axis]
    normal[1] = p * normal[1] + q
    return distance if near <= distance <= far else np.inf


@subroutine
def _sample_texture(texture: np.ndarray, point: np.ndarray, normal: np.ndarray) -> tuple[float, float, float]:
    """The surface's colour: each tile is projected along its axis, and blends into its neighbours."""
    red = green = blue = 0.0
    total = 1e-30
    for axis in range(3):
        weight = normal[axis] ** 8
        u, v = point[2 if axis == 0 else 0], point[2 if axis == 1 else 1]
        column = axis * TILE + min(TILE - 1, max(0, int((1 + u) * TILE / 2)))
        row = (TILE if normal[axis] > 0 else 0) + min(TILE - 1, max(0, int((1 - v) * TILE / 2)))
        red += weight * texture[row, column, 0]
        green += weight * texture[row, column, 1]
        blue += weight * texture[row, column, 2]
        total += weight
    return red / total, green / total, blue / total


@subroutine
def _compute_shading(
    to_part: np.ndarray, point: np.ndarray, normal: np.ndarray, material: np.ndarray, light: np.ndarray
) -> tuple[float, float]:
    """Blinn-Phong shading of the bumpy surface: the diffuse factor, and the highlight in grey levels."""
    gloss, sharpness, bump, frequency = material[0], material[1], material[2], material[3]
    x = y = z = 0.0
    for axis in range(3):
        ripple = frequency * (point[axis] + 0.6 * point[axis - 1] * point[axis - 2]) + axis * frequency**2
        component = normal[axis] + bump * math.sin(ripple)
        x += component * to_part[axis, 0]
        y += component * to_part[axis, 1]
        z += component * to_part[axis, 2]
    length = math.sqrt(x * x + y * y + z * z) + 1e-12
    facing = (x * light[0] + y * light[1] + z * light[2]) / length
    halfway = (facing + z / length) / math.sqrt(2 + 2 * light[2] + 1e-12)
    return 0.35 + 0.7 * max(facing, 0.0), 255 * gloss * max(halfway, 0.0) ** sharpness
