"""Segmentation of an object on a plain backdrop, by a flood fill from the corners.

The fill crosses smooth pixels that match the corners' colour up to illumination. So it covers gradients
and soft shadows, and stops at the object's contour even where the object has the backdrop's colour.
"""

from math import hypot
from typing import NamedTuple

import numpy as np
lazy import cv2

from viewtrace.runtime.compiled import kernel, subroutine
from viewtrace.segmentation.masks import get_border, remove_small_components

_DARK_LEVEL = 45.0  # a backdrop below this level shows no shadows, so only its own colour is backdrop
_VIVID_SATURATION = 0.25  # minimum saturation at which the backdrop's hue is reliable


class Separation(NamedTuple):
    """The foreground mask (H, W), and whether the backdrop is plain."""

    mask: np.ndarray
    is_plain: bool


def separate_backdrop(image: np.ndarray) -> Separation:
    """Split a downscaled image, uint8 (H, W, 3), into foreground and backdrop."""
    height, width = image.shape[:2]
    if min(height, width) < 16:
        return Separation(np.ones((height, width), bool), False)
    corners, noise = _find_backdrop_corners(image)
    levels = corners.tolist()
    brightest = max(map(max, levels))
    # Clipping at black removes half of the noise, so the estimate is low there.
    is_noisy = noise > (1 if brightest < 8 else 1.5)
    colours = cv2.blur(image, (3, 3), borderType=cv2.BORDER_REPLICATE) if is_noisy else image
    is_chroma_key = _is_chroma_key(*(sum(channel) / len(levels) for channel in zip(*levels, strict=True)))
    passable, matching = _classify_pixels(colours, corners, noise, is_chroma_key)
    unfilled = _flood_fill(colours, passable, matching, noise)
    is_uniform = 2 * np.count_nonzero(matching & ~unfilled) > np.count_nonzero(~unfilled)
    if brightest == 0:  # On pure black, enclosed black regions (inside a handle) are backdrop too.
        unfilled &= ~matching
    mask = remove_small_components(unfilled)
    area = np.count_nonzero(mask)
    if len(corners) < 3 or area < 0.8 * np.count_nonzero(unfilled):
        return Separation(mask, False)
    # The less of the border is backdrop, the more evidence is needed to rule out a tight crop.
    backdrop_border_share = 1 - np.count_nonzero(get_border(unfilled)) / (2 * (height + width))
    has_margin = backdrop_border_share > 0.75 and area < 0.4 * mask.size
    is_plain = backdrop_border_share > 0.97 or (
        (has_margin or (backdrop_border_share > 0.5 and is_uniform))
        and _measure_contrast(image, mask, corners[0]) > 30
    )
    # The fill crosses wood grain too, but leaves fragments in the mask.
    if is_plain and not is_chroma_key and brightest >= _DARK_LEVEL:
        is_plain = _measure_texture(colours, mask) < 2.8 + noise
    return Separation(mask, bool(is_plain))


def _measure_contrast(image: np.ndarray, mask: np.ndarray, backdrop: np.ndarray) -> float:
    """Return the mean L∞ distance of the foreground's colours from the colour `backdrop` (3,)."""
    distances = np.abs(image[::3, ::3][mask[::3, ::3]] - backdrop).max(axis=1)
    return float(distances.sum()) / max(len(distances), 1)


def _measure_texture(image: np.ndarray, mask: np.ndarray) -> float:
    """Return the mean L∞ distance between backdrop pixels that are 3 pixels apart."""
    planes, mask = image[::3, ::3].transpose(2, 0, 1).astype(np.int16, order="C"), mask[::3, ::3]
    vertical = np.abs(planes[:, 1:, 1:] - planes[:, :-1, 1:]).max(axis=0)
    horizontal = np.abs(planes[:, 1:, 1:] - planes[:, 1:, :-1]).max(axis=0)
    sums = (vertical + horizontal)[~(mask[1:, 1:] | mask[:-1, 1:] | mask[1:, :-1])]
    return float(sums.sum()) / max(2 * len(sums), 1)


def _find_backdrop_corners(image: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the colours (N, 3) of the largest group of corners of one material, and their noise level."""
    patches = np.array([image[:4, :4], image[:4, -4:], image[-4:, :4], image[-4:, -4:]], float)
    colours = patches.mean(axis=(1, 2)).tolist()
    # Mixed differences cancel a gradient; √π/√8 converts their mean magnitude to a standard deviation.
    noise = (0.63 * np.abs(np.diff(np.diff(patches, axis=1), axis=2)).mean(axis=(1, 2, 3))).tolist()
    groups = [[i for i in range(4) if _is_same_material(colour, colours[i])] for colour in colours]
    group = groups[max(range(4), key=lambda i: (len(groups[i]), -noise[i]))]
    return np.array([colours[i] for i in group]), sorted(noise[i] for i in group)[len(group) > 2]


def _is_chroma_key(red: float, green: float, blue: float) -> bool:
    """Whether the colour is saturated blue or green, so that hue alone identifies the backdrop."""
    level, red_green, yellow_blue = _to_opponent_colours(red, green, blue)
    return (
        level > _DARK_LEVEL
        and hypot(red_green, yellow_blue) > _VIVID_SATURATION
        and red < max(green, blue) - 15
    )


def _is_same_material(first: list[float], second: list[float]) -> bool:
    one, other = _to_opponent_colours(*first), _to_opponent_colours(*second)
    dim, bright = min(one[0], other[0]), max(one[0], other[0])
    saturation = max(hypot(one[1], one[2]), hypot(other[1], other[2]))
    if dim < _DARK_LEVEL and saturation < _VIVID_SATURATION:
        return bright - dim < 4 + 0.4 * dim
    hue_distance = hypot(one[1] - other[1], one[2] - other[2])
    return bright < 3 * dim and hue_distance < 0.06 + 0.45 * saturation


@subroutine
def _to_opponent_colours(red: float, green: float, blue: float) -> tuple[float, float, float]:
    """Brightness, and two opponent colours that hardly change with it."""
    level = (red + green + blue) / 3
    scale = 1 / (level + 20)
    return level, 0.866 * (red - green) * scale, (0.5 * (red + green) - blue) * scale


@subroutine
def _measure_difference(image: np.ndarray, y: int, x: int, v: int, u: int) -> float:
    """The largest difference between two pixels in any channel."""
    red = abs(float(image[y, x, 0]) - float(image[v, u, 0]))
    green = abs(float(image[y, x, 1]) - float(image[v, u, 1]))
    return max(red, green, abs(float(image[y, x, 2]) - float(image[v, u, 2])))


@subroutine
def _is_smooth(image: np.ndarray, y: int, x: int, dy: int, dx: int, limit: float) -> bool:
    """Whether the pixel is flat along (dy, dx), or on a linear grey ramp such as a soft shadow's edge."""
    step = _measure_difference(image, y - dy, x - dx, y + dy, x + dx)
    if step <= limit or step > 3 * limit:
        return step <= limit
    slope = curvature = 0.0
    for c in range(3):
        before, after = float(image[y - dy, x - dx, c]), float(image[y + dy, x + dx, c])
        slope += (after - before) / 3
        curvature += (before + after - 2.0 * image[y, x, c]) / 3
    return abs(curvature) < 0.7 * limit and abs(slope) > 0.6 * step


@subroutine
def _project_hue(a: float, b: float, red_green: float, yellow_blue: float) -> float:
    """Opponent colours (a, b) as a multiple of (warm, yellow); 0 if the hues are over 17° apart."""
    projection = a * red_green + b * yellow_blue
    return (
        projection / (red_green**2 + yellow_blue**2)
        if abs(a * yellow_blue - b * red_green) < 0.3 * projection
        else 0.0
    )


@subroutine
def _find_min_border_saturation(image: np.ndarray, red_green: float, yellow_blue: float) -> float:
    """Return the lowest saturation of the backdrop's hue on the border, relative to the corners'."""
    height, width = image.shape[:2]
    min_saturation = 0.85
    for y in range(height):
        for x in range(0, width, 1 if y == 0 or y == height - 1 else width - 1):
            _, a, b = _to_opponent_colours(
                float(image[y, x, 0]), float(image[y, x, 1]), float(image[y, x, 2])
            )
            strength = _project_hue(a, b, red_green, yellow_blue)
            if strength > 0.5:
                min_saturation = min(min_saturation, strength)
    return min_saturation


@kernel
def _classify_pixels(
    image: np.ndarray, corners: np.ndarray, noise: float, is_chroma_key: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks (H, W) of the pixels that the fill may enter, and of those with the corners' colour."""
    height, width = image.shape[:2]
    low, high, mean = np.empty(3, np.float64), np.zeros(3, np.float64), np.zeros(3, np.float64)
    low[0] = low[1] = low[2] = 255
    for corner in corners:
        for c in range(3):
            low[c], high[c] = min(low[c], corner[c]), max(high[c], corner[c])
            mean[c] += corner[c] / len(corners)
    level, red_green, yellow_blue = _to_opponent_colours(mean[0], mean[1], mean[2])
    saturation = hypot(red_green, yellow_blue)
    is_vivid = saturation > _VIVID_SATURATION
    min_level, brightest = 0.13 * (low[0] + low[1] + low[2]), 0.55 * (high[0] + high[1] + high[2])
    hue_tolerance = (0.07 + 0.55 * saturation) ** 2
    min_saturation = _find_min_border_saturation(image, red_green, yellow_blue) if is_chroma_key else np.inf
    tolerance = 2.5 + min(level, 30) / 8 + 1.5 * noise
    max_gradient = 3 + level / 50 + 1.2 * noise
    passable = np.zeros((height, width), np.bool_)
    matching = np.zeros((height, width), np.bool_)
    for y in range(height):
        for x in range(width):
            red, green, blue = float(image[y, x, 0]), float(image[y, x, 1]), float(image[y, x, 2])
            matching[y, x] = max(abs(red - mean[0]), abs(green - mean[1]), abs(blue - mean[2])) <= tolerance
            if level < _DARK_LEVEL and not is_vivid:
                passable[y, x] = (
                    max(low[0] - red, low[1] - green, low[2] - blue) <= 2 * tolerance
                    and max(red - high[0], green - high[1], blue - high[2]) <= tolerance
                )
                continue
            pixel_level, a, b = _to_opponent_colours(red, green, blue)
            hue_distance = (a - red_green) ** 2 + (b - yellow_blue) ** 2
            if not min_level < pixel_level < brightest * (1 + is_vivid) or hue_distance > hue_tolerance:
                continue
            passable[y, x] = _project_hue(a, b, red_green, yellow_blue) > 0.85 * min_saturation or (
                _is_smooth(image, y, x, min(y, height - 1 - y, 1), 0, max_gradient)
                and _is_smooth(image, y, x, 0, min(x, width - 1 - x, 1), max_gradient)
            )
    return passable, matching


@kernel
def _flood_fill(image: np.ndarray, passable: np.ndarray, matching: np.ndarray, noise: float) -> np.ndarray:
    """Return the mask (H, W) of the pixels that a flood fill from the border does not reach."""
    height, width = passable.shape
    unfilled, queue = np.empty((height, width), np.bool_), np.empty((height * width, 2), np.int64)
    head = tail = 0
    for y in range(height):
        for x in range(width):
            unfilled[y, x] = True
        for x in range(0, width, 1 if y == 0 or y == height - 1 else width - 1):
            in_corner = min(y, height - 1 - y) < 4 and min(x, width - 1 - x) < 4
            if passable[y, x] and (in_corner or matching[y, x]):
                unfilled[y, x] = False
                queue[tail, 0], queue[tail, 1] = y, x
                tail += 1
    while head < tail:
        y, x = queue[head, 0], queue[head, 1]
        head += 1
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        left, right = max(x - 1, 0), min(x + 1, width - 1)
        # The fill must not leak through a one-pixel gap in the contour.
        is_wide = (passable[above, x] and passable[below, x]) and (passable[y, left] and passable[y, right])
        for v, u in ((above, x), (below, x), (y, left), (y, right)):
            if not unfilled[v, u]:
                continue
            if passable[v, u]:
                unfilled[v, u] = False
                if is_wide or min(v, u, height - 1 - v, width - 1 - u) == 0:
                    queue[tail, 0], queue[tail, 1] = v, u
                    tail += 1
                continue
            # A contour pixel is backdrop if it is much closer in colour to the outside than the inside.
            inside = _measure_difference(
                image, y, x, min(max(2 * v - y, 0), height - 1), min(max(2 * u - x, 0), width - 1)
            )
            unfilled[v, u] = _measure_difference(image, y, x, v, u) > max(2 + 2 * noise, 0.3 * inside)
    return unfilled
