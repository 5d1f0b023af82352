"""Seeded random background images with the statistics of photographs."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def generate_clutter(rng: np.random.Generator, side: int) -> np.ndarray:
    """A uint8 scene (side, side, 3): a few regions, each filled with its own rough shapes and grain."""
    scene = _generate_texture(rng, side)
    for _ in range(rng.integers(0, 3)):
        region = generate_fractal_noise(rng, side, side, rng.uniform(0.2, 0.6)) > rng.uniform(-0.3, 0.8)
        scene = np.where(region[..., None], _generate_texture(rng, side), scene)
    return scene


def generate_blank_walls(rng: np.random.Generator, side: int) -> np.ndarray:
    """A uint8 scene (side, side, 3) of one or two softly lit, pale surfaces that meet at a straight edge."""
    rows, columns = np.indices((side, side)) / side - 0.5
    angle = rng.choice([0, np.pi / 2]) + rng.normal(0, 0.2)
    sides = rows * np.cos(angle) + columns * np.sin(angle) > rng.normal(0, 0.7)
    colours = rng.uniform(30, 270, (2, 1)) * np.exp(rng.normal(0, 0.07, (2, 3)))
    light = np.exp(rng.uniform(0, 0.12) * generate_fractal_noise(rng, side, side, 0.3))[..., None]
    return (
        (colours[sides.astype(int)] * light + rng.normal(0, 1.5, (side, side, 1)))
        .clip(0, 255)
        .astype(np.uint8)
    )


def _generate_texture(rng: np.random.Generator, side: int) -> np.ndarray:
    palette = np.array([draw_random_colour(rng) for _ in range(rng.integers(1, 6))])
    palette += rng.uniform(0, 0.8) * (palette.mean(1, keepdims=True) - palette)
    image = Image.new("RGB", (side, side), to_rgb_bytes(palette[0]))
    draw = ImageDraw.Draw(image)
    for rank in range(int(side**2 * np.exp(rng.uniform(-10, -4.5))) + 1):
        colour = palette[rng.integers(len(palette))] * np.exp(rng.normal(0, 0.35))
        draw_shape(draw, rng, colour, 0.35 * side / (1 + rank) ** 0.5, side, side)
    image = image.filter(ImageFilter.GaussianBlur(0.4 + rng.exponential(0.5)))
    grain = generate_fractal_noise(rng, side, side, rng.uniform(0.5, 1.7))
    strength = rng.uniform(0.1, 0.75) ** 2 * (1 + rng.normal(0, 0.12, 3))
    pixels = np.asarray(image) * np.exp(grain[..., None] * strength.astype(np.float32))
    return pixels.clip(0, 255).astype(np.uint8)


def draw_random_colour(rng: np.random.Generator) -> np.ndarray:
    """An RGB colour in 0…1. As among real things, warm hues and near-greys are common."""
    hue = rng.normal(0.08, 0.08) % 1 if rng.random() < 0.4 else rng.random()
    saturation = rng.uniform(0, 0.2) if rng.random() < 0.25 else rng.uniform(0.2, 0.95)
    return np.array(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.02, 1) ** 0.5))


def generate_fractal_noise(rng: np.random.Generator, width: int, height: int, roughness: float) -> np.ndarray:
    """Noise (height, width) of unit variance; each octave is `roughness` times as strong as the last."""
    total = np.zeros((height, width), np.float32)
    stretch = np.exp(rng.normal(0, 0.5))
    for octave in range(6):
        cells = 3 * 2**octave
        grid = rng.standard_normal((int(cells * stretch) + 2, int(cells / stretch) + 2), np.float32)
        smooth = Image.fromarray(grid).resize((width, height), Image.Resampling.BILINEAR)
        total += np.float32(roughness**octave) * np.asarray(smooth)
    return (total - total.mean()) / total.std()


def draw_shape(
    draw: ImageDraw.ImageDraw,
    rng: np.random.Generator,
    colour: np.ndarray,
    radius: float,
    width: int,
    height: int,
) -> None:
    centre = rng.uniform((0, 0), (width, height))
    radii = radius * np.exp(rng.normal(0, 0.4, 2))
    corners, fill, kind = [*(centre - radii), *(centre + radii)], to_rgb_bytes(colour), rng.random()
    if kind < 0.35:
        draw.ellipse(corners, fill)
    elif kind < 0.55:
        draw.rectangle(corners, fill)
    else:
        points = (centre + radii * rng.normal(0, 1, (rng.integers(3, 7), 2))).ravel().tolist()
        if kind < 0.85:
            draw.polygon(points, fill)
        else:
            draw.line(points, fill, int(rng.integers(1, 4)))


def to_rgb_bytes(colour: np.ndarray) -> tuple[int, ...]:
    return tuple(min(255, max(0, int(255 * channel))) for channel in colour)
