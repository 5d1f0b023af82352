"""Seeded surfaces for rendered objects."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from viewtrace.ops.clutter import draw_shape, generate_clutter, generate_fractal_noise, to_rgb_bytes

SURFACES = ("plain", "mottled", "spotted", "printed", "striped", "rough")
_LETTERS = list("ABCDEFGHIKLMNOPRSTUVWXYZabcdeghiklmnoprstuy0123456789")


def generate_texture(
    rng: np.random.Generator, style: str, palette: np.ndarray, width: int, height: int
) -> np.ndarray:
    """A uint8 texture (height, width, 3) in one of SURFACES; `palette[0]` is its ground colour."""
    if style == "rough":
        blend = rng.uniform(0.3, 1)
        return (blend * generate_clutter(rng, width)[:height] + (1 - blend) * 255 * palette[0]).astype(
            np.uint8
        )
    image = Image.new("RGB", (width, height), to_rgb_bytes(palette[0]))
    draw = ImageDraw.Draw(image)
    if style == "printed":
        for _ in range(rng.integers(8, 40)):
            draw_shape(draw, rng, rng.choice(palette), rng.uniform(3, 24), width, height)
        for _ in range(rng.integers(4, 30)):
            word = "".join(rng.choice(_LETTERS, rng.integers(2, 9)))
            corner = (rng.uniform(-10, width), rng.uniform(-5, height))
            draw.text(
                corner, word, to_rgb_bytes(rng.choice(palette)), _load_font(int(rng.choice([7, 10, 14, 22])))
            )
    elif style == "striped":
        slant = rng.choice([0, 0, rng.normal(0, height)])
        for y in np.arange(-height, 2 * height, rng.uniform(8, 40)):
            draw.line((0, y, width, y + slant), to_rgb_bytes(rng.choice(palette)), int(rng.integers(1, 12)))
    else:
        for _ in range(rng.integers(5, 60) if style == "spotted" else rng.integers(0, 12)):
            spot_colour = palette[0] + rng.uniform(0.2, 1) * (palette[1] - palette[0])
            draw_shape(
                draw, rng, spot_colour, rng.exponential(4 if style == "spotted" else 1.5), width, height
            )

    pixels = np.asarray(image, np.float32)
    noise = generate_fractal_noise(rng, width, height, rng.uniform(0.4, 1))[..., None]
    if style == "mottled":
        blend = np.clip(noise * rng.uniform(0.2, 1.5) + rng.uniform(-0.5, 0.5), 0, 1)
        pixels = pixels + blend * (255 * palette[1] - pixels)
    else:
        pixels = pixels * (1 + noise * (rng.uniform(0, 0.08) + rng.normal(0, 0.015, 3)))
    return pixels.clip(0, 255).astype(np.uint8)


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
