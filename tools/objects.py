"""Seeded training objects: rendered solids, and printed sheets that stand for packaging and flat parts."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from viewtrace.datasets.solids import random_solid
from viewtrace.datasets.turntable import cast_rays
from viewtrace.ops.clutter import (
    draw_random_colour,
    draw_shape,
    generate_clutter,
    generate_fractal_noise,
    to_rgb_bytes,
)

SPRITE_SIDE = 256
# Far from the seeds of `turntable`, whose objects the tests and benchmarks score.
_FIRST_SOLID_SEED = 700_000_000
_LETTERS = list("ABCDEFGHIJKLMNOPRSTUVWYZaabcdeefghiiklmnooprsstuvy0123456789")

#: From a generator to one view: premultiplied uint8 RGBA, and the surface point (x, y, z) under each pixel.
Renderer = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]


def create_object(seed: int, variant: int = 0, max_turn: float = 30) -> Renderer:
    """The object with this seed. Its variants are near twins: another colour, shape or detail.

    Its views differ by up to `max_turn` degrees either way, in depth.
    """
    rng = np.random.default_rng([seed, 11])
    if rng.random() < 0.45:
        style = "plain" if rng.random() < 0.25 else None
        solid = random_solid(_FIRST_SOLID_SEED + seed, variant, style)
        if variant and rng.random() < 0.6:
            solid.textures[:] = [
                _shift_hue(texture, variant * rng.uniform(25, 90)) for texture in solid.textures
            ]
        return partial(_render_solid, solid, rng.uniform(0, 360), rng.uniform(-10, 60), max_turn)
    is_plain, differs_in_shape = rng.random() < 0.22, rng.random() < 0.6
    if is_plain and differs_in_shape:
        surface, outline = (
            _draw_print(seed, 0, is_plain),
            _draw_outline(np.random.default_rng([seed, 16, variant]), is_plain),
        )
    else:
        surface, outline = _draw_print(seed, variant, is_plain), _draw_outline(rng, is_plain)
    sheet = np.dstack([surface, outline])
    curvature = 0.0 if is_plain or rng.random() < 0.6 else rng.uniform(0.7, 1.4)
    return partial(_render_sheet, sheet, curvature, max_turn)


def _render_solid(solid, azimuth, elevation, max_turn, rng):
    light = rng.normal(0, 0.6), rng.normal(0.4, 0.5), 1.0
    angles = azimuth + max_turn * rng.uniform(-1, 1), elevation + max_turn * rng.uniform(-0.6, 0.6)
    pixels, points = cast_rays(solid, *angles, light, SPRITE_SIDE)
    return cv2.GaussianBlur(pixels, (3, 3), 0.6), np.nan_to_num(points)


def _render_sheet(sheet, curvature, max_turn, rng):
    rows, columns = np.mgrid[-1 : 1 : SPRITE_SIDE * 1j, -1 : 1 : SPRITE_SIDE * 1j].astype(np.float32)
    shading = np.ones_like(rows)
    if curvature:  # wrapped around a cylinder, which turns and tilts
        angles = np.arcsin((columns * max(1, np.sin(curvature))).clip(-1, 1) * np.sin(curvature))
        rows = rows * 1.1 + np.float32(rng.uniform(-0.3, 0.3)) * (np.cos(angles) - 0.8)
        columns = (angles + np.float32(max_turn * rng.uniform(-0.014, 0.014))) / np.float32(curvature)
        shading = 0.55 + 0.45 * np.cos(angles - np.float32(rng.normal(0, 0.5)))
    maps = [((axis + 1) * (SPRITE_SIDE - 1) / 2).astype(np.float32) for axis in (columns, rows)]
    pixels = cv2.remap(sheet, *maps, cv2.INTER_LINEAR).astype(np.float32)
    pixels[..., :3] *= (shading * pixels[..., 3] / 255)[..., None]
    return pixels.astype(np.uint8), np.dstack([columns, rows, np.zeros_like(rows)]).astype(np.float32)


def _draw_outline(rng, is_plain):
    side = SPRITE_SIDE
    outline = Image.new("L", (side, side))
    draw, margin, kind = ImageDraw.Draw(outline), side * rng.uniform(0, 0.3), rng.random()
    box = (margin, 0, side - margin, side) if rng.random() < 0.7 else (0, margin, side, side - margin)
    if kind < (0.15 if is_plain else 0.7):
        draw.rounded_rectangle(box, rng.exponential(10), 255)
    elif kind < (0.25 if is_plain else 0.8):
        draw.ellipse(box, 255)
    else:
        count = rng.integers(3, 9)
        angles = (np.arange(count) + rng.uniform(-0.35, 0.35, count)) * 2 * np.pi / count
        corners = rng.uniform(0.55, 1, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]
        draw.polygon(((corners + 1) * side / 2).ravel().tolist(), 255)
    for _ in range(rng.integers(3) if is_plain else 0):
        draw.circle(rng.uniform(0.3, 0.7, 2) * side, rng.uniform(5, 30), 0)
    return np.asarray(outline)


def _draw_print(seed, variant, is_plain):
    """Variants share the layout. Some of their colours, words and illustrations differ."""
    rng, own = np.random.default_rng([seed, 12]), np.random.default_rng([seed, 13, variant])
    side = SPRITE_SIDE
    palette = np.array([draw_random_colour(rng) for _ in range(5)])
    palette[rng.integers(5)], palette[rng.integers(1, 5)] = rng.uniform(0.85, 1), rng.uniform(0, 0.2)
    palette[0 if is_plain else rng.integers(5)] = draw_random_colour(own)
    image = Image.new("RGB", (side, side), to_rgb_bytes(palette[0]))
    draw = ImageDraw.Draw(image)
    for _ in range(0 if is_plain else rng.integers(4)):
        top, height, slant = rng.uniform(0, side), rng.uniform(8, 90), rng.choice([0, rng.normal(0, 40)])
        draw.line((-50, top, side + 50, top + slant), to_rgb_bytes(rng.choice(palette)), int(height))
    for _ in range(0 if is_plain else rng.integers(3, 22)):
        element = np.random.default_rng((rng.integers(2**31), variant * (rng.random() < 0.25)))
        kind, colour = element.random(), element.choice(palette)
        if kind < 0.35:
            draw_shape(draw, element, colour, element.uniform(5, 45), side, side)
        elif kind < 0.5:
            size = int(element.integers(40, 130))
            mask = Image.fromarray(generate_fractal_noise(element, size, size, 0.5) > -0.3)
            image.paste(
                Image.fromarray(generate_clutter(element, size)),
                element.integers(side - size, size=2).tolist(),
                mask,
            )
        else:
            _draw_text(draw, element, colour, element.choice(palette))
    grain = 1 + generate_fractal_noise(rng, side, side, rng.uniform(0.4, 1.2))[..., None] * rng.uniform(
        0, 0.06
    )
    return (np.asarray(image) * grain).clip(0, 255).astype(np.uint8)


def _draw_text(draw, rng, colour, outline_colour):
    size = int(rng.choice([7, 9, 12, 16, 22, 30, 40, 54]))
    line_count, length = (rng.integers(1, 8), 22) if size < 12 else (rng.integers(1, 3), 9)
    lines = ("".join(rng.choice([*_LETTERS, *"   "], rng.integers(3, length))) for _ in range(line_count))
    draw.text(
        (rng.normal(0.5, 0.13) * SPRITE_SIDE, rng.uniform(0, SPRITE_SIDE)),
        "\n".join(lines),
        to_rgb_bytes(colour),
        _load_font(int(rng.integers(1000)) % len(_find_fonts()), size),
        anchor="mm",
        stroke_width=int(size > 20 and rng.integers(3)),
        stroke_fill=to_rgb_bytes(outline_colour),
    )


def _shift_hue(image, degrees):
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(int(degrees * 256 / 360) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


@cache
def _find_fonts():
    """The text fonts that come with Matplotlib, so that every machine draws the same."""
    directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    patterns = "DejaVuSans.ttf", "DejaVuSans-*", "DejaVuSansMono*", "DejaVuSerif-*", "STIXGeneral*", "cmss10*"
    return [path for pattern in patterns for path in sorted(directory.glob(pattern))]


@cache
def _load_font(index, size):
    return ImageFont.truetype(_find_fonts()[index], size)
